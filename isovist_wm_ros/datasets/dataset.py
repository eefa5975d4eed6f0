"""Reading a finished dataset: a manifest, and shards of NumPy arrays. See docs/datasets.md."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from isovist_wm_ros.datasets.manifest import MANIFEST_NAME, SPLITS, read_manifest
from isovist_wm_ros.datasets.shards import SHARDS_DIRECTORY_NAME, Shard
from isovist_wm_ros.errors import FileFormatError, InputError
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.parallel import map_stream

STAGING_DIRECTORY_NAME = "unfinished-dataset"

FOOTPRINT_CELL_COUNT = 64
FOOTPRINT_CELL_SIZE_M = 1.5


@dataclass(eq=False)
class Walk:
    """T consecutive frames of one shard."""

    shard: Shard = field(repr=False)
    start_index: int
    frame_count: int
    source: str
    split: str
    sensor: str  # "ideal", the name of a LiDAR model, or "recorded"
    partner: Walk | None = field(default=None, repr=False)  # the walk that crosses this one

    def __len__(self) -> int:
        return self.frame_count

    @property
    def depth(self) -> np.ndarray:
        """(T, rows, cols) ranges in m, memory-mapped: float32 if ideal, float16 from a sensor."""
        return self._map_rows("depth")

    @property
    def poses(self) -> Pose:
        """(T, 4, 4) `world_from_isovist`."""
        return np.array(self._map_rows("poses"))

    @property
    def actions(self) -> np.ndarray:
        """(T, 4) forward, left, up (m) and turn (rad) to the next frame. The last row is zero."""
        return np.array(self._map_rows("actions"))

    @property
    def times_s(self) -> np.ndarray:
        """(T,) seconds since the first frame."""
        return np.array(self._map_rows("times"))

    @property
    def footprint_masks(self) -> np.ndarray | None:
        """(T, 64, 8) bit-packed footprint masks at the sensor's height; None for a recording."""
        return self._map_rows("solid") if self.shard.entry.solid else None

    @property
    def moving_masks(self) -> np.ndarray | None:
        """(T, rows, ceil(cols / 8)) bit-packed masks of the cells on a track; None if ideal."""
        return self._map_rows("moving") if self.shard.entry.moving else None

    def _map_rows(self, name: str) -> np.ndarray:
        return self.shard.map_array(name)[self.start_index : self.start_index + self.frame_count]


class Dataset:
    """A finished dataset. Only its manifest is held in memory."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not (self.path / MANIFEST_NAME).is_file():
            raise FileFormatError(
                f"{self.path} is unfinished. Run its `dataset` command again to resume"
                if is_dataset(self.path)
                else f"{self.path} has no {MANIFEST_NAME}. Make a dataset with `isovist-wm dataset`"
            )
        self.manifest = read_manifest(self.path / MANIFEST_NAME)
        self.grid = self.manifest.grid
        self._shards: list[Shard] = []
        self._walks: list[Walk] = []
        for source in self.manifest.sources:
            for entry in source.shards:
                self._shards.append(Shard(self.path / SHARDS_DIRECTORY_NAME / entry.name, entry))
                self._walks += _list_walks(self._shards[-1], source.name)

    @property
    def settings(self) -> dict[str, Any]:
        """The settings as `dataset.json` stores them, without the grid."""
        return self.manifest.settings

    @property
    def attribution(self) -> list[str]:
        """The credits that the sources' licenses require."""
        return self.manifest.attribution

    @property
    def notes(self) -> list[str]:
        """What was guessed, estimated or skipped. Each line starts with its source's name."""
        return self.manifest.notes

    @cached_property
    def checksum(self) -> str:
        """A digest of the grid, the walks and the arrays, whether or not checksums are stored."""
        shards = [
            [shard.checksums, [walk.model_dump() for walk in shard.entry.walks]]
            for shard in self._shards
        ]
        content = json.dumps([self.grid.to_dict(), shards], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def get_walks(self, split: str | None = None) -> list[Walk]:
        """Return the walks of `split`, or of all splits, in the manifest's order."""
        if split not in (None, *SPLITS):
            raise InputError(f"split must be one of {', '.join(SPLITS)}, got {split!r}")
        return [walk for walk in self._walks if split in (None, walk.split)]

    def check(self) -> None:
        """Raise FileFormatError if any shard is missing or damaged. This reads every file once."""
        list(map_stream(Shard.check, self._shards))

    def summarize(self) -> dict[str, Any]:
        """Return the grid, the size of each split, the attribution and the notes, for display."""
        sources = self.manifest.sources
        summary = {
            "grid": f"{self.grid.rows}×{self.grid.cols}, to {self.grid.max_range:g} m",
            "sources": len(sources),
        }
        for split in SPLITS:
            walks = self.get_walks(split)
            summary[split] = f"{sum(map(len, walks)):,} frames in {len(walks):,} walks"
        summary["attribution"] = "; ".join(self.attribution) or "none stated"
        return summary | {
            source.name: "; ".join(source.notes) for source in sources if source.notes
        }


def is_dataset(path: str | Path) -> bool:
    """Return whether `path` is the directory of a finished or unfinished dataset."""
    return (Path(path) / MANIFEST_NAME).is_file() or (Path(path) / STAGING_DIRECTORY_NAME).is_dir()


def _list_walks(shard: Shard, source_name: str) -> list[Walk]:
    walks, start_index = [], 0
    for entry in shard.entry.walks:
        walks.append(Walk(shard, start_index, entry.frames, source_name, entry.split, entry.sensor))
        start_index += entry.frames
    for walk, entry in zip(walks, shard.entry.walks, strict=True):
        walk.partner = None if entry.partner is None else walks[entry.partner]
    return walks
