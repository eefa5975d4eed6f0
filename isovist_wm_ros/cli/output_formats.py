"""The formats that each command writes, and how their files are recognized by content.

A command replaces an existing file only if it matches here, so a false match loses data.
"""

import mmap
import re
import struct
from functools import partial
from pathlib import Path

from isovist_wm_ros.cli.outputs import OutputFormat
from isovist_wm_ros.export import TAG

_MARGIN_BYTES = 2**16  # how much of the start or the end of a file is searched
_IMAGE_SIGNATURES = b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"%PDF", b"<?xml"


def _read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MARGIN_BYTES)


def _read_tail(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _MARGIN_BYTES, 0))
        return file.read()


def _make_json_format(command: str, *key_sets: set[str]) -> OutputFormat:
    """Return the format of an indented JSON object that has all keys of one of `key_sets`."""

    def has_keys(path: Path) -> bool:
        if not _read_head(path).startswith(b'{\n  "'):
            return False
        # Searched and not parsed, since the file may be a city that does not fit in memory.
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            keys = {key.decode("latin-1") for key in re.findall(rb'\n  "([^"\n]*)":', text)}
        return any(key_set <= keys for key_set in key_sets)

    return OutputFormat(f"a JSON result of `isovist-wm {command}`", has_keys)


def _is_report(title_prefix: str, path: Path) -> bool:
    head = _read_head(path).decode("latin-1")
    start = f'<!DOCTYPE html>\n<html lang="en"><meta charset="utf-8"><title>{title_prefix}'
    return head.startswith(start) and "</title><style>\nbody { font: 15px/1.5 system-ui" in head


def _make_report_format(command: str, title_prefix: str) -> OutputFormat:
    description = f"an HTML report of `isovist-wm {command}`"
    return OutputFormat(description, partial(_is_report, title_prefix))


def _make_archive_format(name: str) -> OutputFormat:
    def has_format_name(path: Path) -> bool:
        from isovist_wm_ros.archive import read_format_name

        return read_format_name(path) == f"isovist-{name}"

    return OutputFormat(f"a {name}", has_format_name)


def _is_tagged_image(command: str, path: Path) -> bool:
    """Return whether the image's metadata names `command`."""
    head = _read_head(path)
    metadata = _read_tail(path) if head.startswith(b"%PDF") else head.partition(b"</metadata>")[0]
    return head.startswith(_IMAGE_SIGNATURES) and f"isovist-wm {command}".encode() in metadata


def _is_demo_animation(path: Path) -> bool:
    # Version 0.1 wrote no tag, and only these two image sizes.
    untagged_headers = tuple(b"GIF89a" + struct.pack("<HH", width, 444) for width in (1202, 1208))
    return _is_tagged_image("demo", path) or _read_head(path).startswith(untagged_headers)


def _is_measure_output(path: Path) -> bool:
    from isovist_wm_ros.evaluation.measures.export import OPTIONAL_COLUMNS, REQUIRED_COLUMNS

    if _is_report("Isovists of ", path) or _is_tagged_image("measure", path):
        return True
    return _read_column_names(path) - OPTIONAL_COLUMNS == REQUIRED_COLUMNS


def _read_column_names(path: Path) -> set[str]:
    """Return the columns of a CSV file, or of a GIS file whose only layer is "isovists"."""
    head = _read_head(path).decode("latin-1")
    if head.startswith("SQLite format 3"):
        import pyogrio
        from pyogrio.errors import DataLayerError, DataSourceError

        try:
            is_only_layer = [name for name, _ in pyogrio.list_layers(path)] == ["isovists"]
            return set(pyogrio.read_info(path)["fields"]) if is_only_layer else set()
        except (DataLayerError, DataSourceError):
            return set()
    if head.startswith('{\n"type": "FeatureCollection",\n"name": "isovists",'):
        first_feature = head.partition('"Feature", "properties":')[2]
        return set(re.findall(r'"([^"]*)":', first_feature.partition("}")[0]))
    return set(head.partition("\n")[0].split(","))


def _is_export_output(path: Path) -> bool:
    """Return whether `path` starts with the tagged header of an MCAP, PLY, PGM, PCD or YAML."""
    prefixes = (
        rb"\x89MCAP0\r\n\x01.{12}ros2.{4}",
        rb"ply\nformat binary_little_endian 1\.0\ncomment ",
        rb"(P5\n)?# ",
    )
    return any(re.match(prefix + TAG.encode(), _read_head(path), re.DOTALL) for prefix in prefixes)


def _is_training_curves(path: Path) -> bool:
    return _read_head(path).startswith(b"step,training_loss,loss,plan,")


def _is_overpass_reply(path: Path) -> bool:
    """Return whether `path` is OpenStreetMap JSON or XML that names no generator but Overpass."""
    head = _read_head(path)
    generator = re.search(rb"""generator"?\s*[:=]\s*["']([^"']*)""", head[:1024])
    is_osm = re.match(rb'\s*(\{[^\[]*"elements"\s*:\s*\[|(<\?xml[^>]*>\s*)?<osm[\s>])', head)
    return bool(is_osm) and (not generator or generator[1].startswith(b"Overpass"))


INFO_JSON = _make_json_format(
    "info",
    {"x (m)", "y (m)", "z (m)", "triangles", "streets"},
    {"path", "topic", "scans", "points in the first scan"},
    {"grid", "sources", "train", "validation", "test", "attribution"},
)
INFO_IMAGE = OutputFormat("an image of `isovist-wm info`", partial(_is_tagged_image, "info"))
EVALUATE_JSON = _make_json_format(
    "evaluate",
    {"checkpoint", "horizons", "copy_last", "walk_mae"},
    {"checkpoint", "horizons", "copy_last", "protocol"},
    {"checkpoint", "horizons", "ray_tracing", "protocol"},
)
EVALUATE_REPORT = _make_report_format("evaluate", "Forecasts ")
NAVIGATE_JSON = _make_json_format("navigate", {"checkpoint", "seed", "planners", "episodes"})
NAVIGATE_REPORT = _make_report_format("navigate", "Navigation in ")
PROBE_JSON = _make_json_format("probe", {"checkpoint", "latent", "single_frame", "walks_per_city"})
PROBE_REPORT = _make_report_format("probe", "The cross-city signature")
MEASURE_OUTPUT = OutputFormat("an unmodified output of `isovist-wm measure`", _is_measure_output)
EXPORT_OUTPUT = OutputFormat("an output of `isovist-wm export`", _is_export_output)
DEMO_ANIMATION = OutputFormat("an animation of `isovist-wm demo`", _is_demo_animation)
OVERPASS_REPLY = OutputFormat("an OpenStreetMap download", _is_overpass_reply)
CHECKPOINT = _make_archive_format("checkpoint")
TRAINING_STATE = _make_archive_format("training state")
TRAINING_CURVES = OutputFormat("a table of training curves", _is_training_curves)
