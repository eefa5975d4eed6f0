"""Shards: directories of NumPy arrays, each of which concatenates the frames of several walks."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from isovist_wm_ros.datasets.manifest import (
    ShardEntry,
    Split,
    WalkEntry,
    make_damage_error,
    write_model,
)
from isovist_wm_ros.files import write_atomically
from isovist_wm_ros.isovist import get_heading
from isovist_wm_ros.isovist.poses import Pose

SHARDS_DIRECTORY_NAME = "shards"
SHARD_ENTRY_NAME = "shard.json"


@dataclass(eq=False)
class Shard:
    """A stored shard. Arrays are memory-mapped on each access, so that no file stays open."""

    directory: Path
    entry: ShardEntry
    _checked_names: set[str] = field(default_factory=set, init=False)

    @property
    def array_names(self) -> list[str]:
        optional_names = ["solid"] * self.entry.solid + ["moving"] * self.entry.moving
        return ["depth", "poses", "actions", "times", *optional_names]

    @property
    def checksums(self) -> dict[str, str]:
        """The CRC-32 of each array's file, computed from the files if none is stored."""
        return self.entry.crc32 or {
            name: _compute_crc32(self._get_path(name)) for name in self.array_names
        }

    def map_array(self, name: str) -> np.ndarray:
        """Return the read-only array `name`, with one row per frame. The first call checks it."""
        path = self._get_path(name)
        try:
            if name not in self._checked_names:
                self._check_array(name)
                self._checked_names.add(name)
            return np.load(path, mmap_mode="r")
        except (FileNotFoundError, ValueError, EOFError) as error:
            raise make_damage_error(path, str(error)) from error

    def check(self) -> None:
        """Raise FileFormatError if an array is missing or damaged."""
        for name in self.array_names:
            self.map_array(name)

    def _get_path(self, name: str) -> Path:
        return self.directory / f"{name}.npy"

    def _check_array(self, name: str) -> None:
        path, expected_crc32 = self._get_path(name), self.entry.crc32.get(name)
        if expected_crc32 and _compute_crc32(path) != expected_crc32:
            raise ValueError("its checksum does not match")
        array = np.load(path, mmap_mode="r")
        frame_count = sum(walk.frames for walk in self.entry.walks)
        if len(array) != frame_count:
            raise ValueError(f"it has {len(array)} frames, and the manifest lists {frame_count}")
        # An interrupted copy leaves zeros, and no valid depth image or pose is all zero.
        if not expected_crc32 and name in ("depth", "poses") and not array.any(axis=(1, 2)).all():
            raise ValueError("a frame holds only zeros")


@dataclass(frozen=True)
class WalkArrays:
    """The T frames of one walk, as input to `write_shard`. `Walk` documents the arrays."""

    depth: np.ndarray
    world_from_isovists: Pose
    times_s: np.ndarray
    footprint_masks: np.ndarray | None
    split: Split
    sensor: str
    partner_index: int | None = None  # in the same shard
    moving_masks: np.ndarray | None = None


def format_shard_name(source_index: int, shard_index: int) -> str:
    return f"{source_index:05d}-{shard_index:05d}"


def write_shard(directory: Path, walks: Sequence[WalkArrays]) -> None:
    """Create `directory` atomically, with the arrays of `walks` and their manifest entry."""
    arrays = {
        "depth": [walk.depth for walk in walks],
        "poses": [walk.world_from_isovists for walk in walks],
        "actions": [compute_actions(walk.world_from_isovists) for walk in walks],
        "times": [walk.times_s for walk in walks],
        "solid": [walk.footprint_masks for walk in walks if walk.footprint_masks is not None],
        "moving": [walk.moving_masks for walk in walks if walk.moving_masks is not None],
    }
    walk_entries = [
        WalkEntry(
            frames=len(walk.depth), split=walk.split, sensor=walk.sensor, partner=walk.partner_index
        )
        for walk in walks
    ]
    entry = ShardEntry(
        name=directory.name,
        solid=bool(arrays["solid"]),
        moving=bool(arrays["moving"]),
        walks=walk_entries,
    )
    with write_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        for name, parts in arrays.items():
            if parts:
                _save_array(path := temporary_directory / f"{name}.npy", np.concatenate(parts))
                entry.crc32[name] = _compute_crc32(path)
        write_model(temporary_directory / SHARD_ENTRY_NAME, entry)


def compute_actions(world_from_isovists: Pose) -> np.ndarray:
    """Return (T, 4) float32 forward, left, up (m) and turn (rad) to the next pose; 0 at the end."""
    world_from_next = np.concatenate([world_from_isovists[1:], world_from_isovists[-1:]])
    current_from_next = np.linalg.solve(world_from_isovists, world_from_next)
    translations, turns = current_from_next[:, :3, 3], get_heading(current_from_next)
    return np.column_stack([translations, turns]).astype(np.float32)


def _save_array(path: Path, array: np.ndarray) -> None:
    """Write a .npy file. On a full disk, `np.save` raises an OSError that names no cause."""
    array = np.ascontiguousarray(array)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.data)


def _compute_crc32(path: Path) -> str:
    crc32 = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            crc32 = zlib.crc32(block, crc32)
    return f"{crc32:08x}"
