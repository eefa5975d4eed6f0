"""The `README.md` that describes a dataset to people."""

import html
import re
from collections import Counter
from collections.abc import Iterable

from isovist_wm_ros.datasets.manifest import SPLITS, Manifest, SourceEntry

README_TITLE = "# Isovist dataset"
_TEMPLATE = """\
{title}

{frame_count:,} depth images on {grid}, written by `isovist-wm dataset` in format version {version}.

## Attribution

{attribution}

Keep the attribution with this data and with anything derived from it. The license of each source
applies to the frames made from it.

## Settings

The last three apply to recordings, `split` to all sources, and the others to scenes.

{settings}

## Frames

| Source | {splits} |
| --- | ---: | ---: | ---: |
{table}

## Guessed and skipped data

{notes}

## Format

`dataset.json` holds the grid and lists each source's shards and each shard's walks. The walks of a
shard are concatenated in its arrays, which `numpy.load` reads:

| File in `shards/NAME/` | A row holds |
| --- | --- |
| `depth.npy` | meters; highest row first, azimuth falling from +π; +inf no return, NaN unobserved |
| `poses.npy` | `world_from_isovist`, 4×4; x forward, y left, z up |
| `actions.npy` | forward, left, up and turn (radians) to the next frame; zero at a walk's end |
| `times.npy` | seconds since the walk's first frame |
| `solid.npy` | scenes only: a bit-packed 64×64 footprint mask, 1.5 m cells, at sensor height |
| `moving.npy` | sensors only: a mask of the cells on tracked objects, bit-packed along each row |
"""


def format_readme(manifest: Manifest) -> str:
    """Return Markdown with the attribution, settings, frame counts and notes of `manifest`."""
    frame_counts = [(source.name, _count_frames(source)) for source in manifest.sources]
    return _TEMPLATE.format(
        title=README_TITLE,
        notes=_format_list(manifest.notes) or "None.",
        frame_count=sum(counts.total() for _, counts in frame_counts),
        grid=manifest.grid,
        version=manifest.version,
        attribution=_format_list(manifest.attribution) or "None stated.",
        settings="\n".join(
            f"- `{name}`: {_escape_markdown(str(value))}"
            for name, value in manifest.settings.items()
        ),
        splits=" | ".join(SPLITS),
        table="\n".join(
            f"| {_escape_markdown(name)} | {' | '.join(f'{counts[split]:,}' for split in SPLITS)} |"
            for name, counts in frame_counts
        ),
    )


def _count_frames(source: SourceEntry) -> Counter[str]:
    """Return the number of frames in each split."""
    counts: Counter[str] = Counter()
    for shard in source.shards:
        for walk in shard.walks:
            counts[walk.split] += walk.frames
    return counts


def _format_list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_escape_markdown(line)}" for line in lines)


def _escape_markdown(text: str) -> str:
    """Return one line of Markdown that renders as `text`."""
    return re.sub(r"[\\`*_\[\]|]", r"\\\g<0>", html.escape(" ".join(text.split()), quote=False))
