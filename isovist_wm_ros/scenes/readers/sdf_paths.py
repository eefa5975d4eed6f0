"""Resolution of the URIs in an SDF file to local paths. Nothing is downloaded."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.scenes.readers.parsing import read_xml

_PATH_VARIABLES = (
    "GZ_SIM_RESOURCE_PATH",
    "IGN_GAZEBO_RESOURCE_PATH",
    "GAZEBO_MODEL_PATH",
    "GAZEBO_RESOURCE_PATH",
    "SDF_PATH",
)


def resolve_uri(uri: str, referrer: Path) -> Path:
    """Return the file or model directory that `uri` in the file `referrer` refers to."""
    for candidate in _iter_candidates(uri.strip(), referrer.absolute()):
        if candidate.is_file() or candidate.is_dir():
            return candidate
    raise InputError(
        f"{referrer} needs {uri.strip()}, which is not on this machine. Put it in a `models` "
        "directory beside the world, or add its directory to GZ_SIM_RESOURCE_PATH"
    )


def find_model_file(path: Path) -> Path:
    """Return `path` or, for a model directory, the newest SDF version in its model.config."""
    if not path.is_dir():
        return path
    config = path / "model.config"
    entries = read_xml(config).findall("sdf") if config.is_file() else []
    newest = max(entries, key=lambda e: (len(v := e.get("version", "")), v), default=None)
    return path / ("model.sdf" if newest is None else (newest.text or "").strip())


def _iter_candidates(uri: str, referrer: Path) -> Iterator[Path]:
    scheme, _, rest = uri.rpartition("://")
    if scheme in ("http", "https"):  # Fuel: HOST/1.0/OWNER/models/NAME[/VERSION/files/PATH]
        site, _, asset = unquote(rest).partition("/models/")
        name, inner = asset.split("/")[0], asset.partition("/files/")[2]
        for cache in (".gz", ".ignition"):
            owners = (Path.home() / cache / "fuel").glob("*/*")
            for owner in (o for o in owners if o.name == site.split("/")[-1].lower()):
                versions = (owner / "models" / name.lower()).glob("[0-9]*")
                yield from (
                    v / inner for v in sorted(versions, key=lambda v: v.name.zfill(9))[::-1]
                )
        rest = f"{name}/{inner}"
    for directory in referrer.parents:
        yield from (directory / rest, directory / "models" / rest)
    for variable in _PATH_VARIABLES:
        yield from (Path(f) / rest for f in os.environ.get(variable, "").split(os.pathsep) if f)
    yield Path.home() / ".gazebo" / "models" / rest
    if scheme == "model" and "/" in rest:  # a model whose directory has been renamed
        yield referrer.parent / rest.split("/", 1)[1]
