"""Clips: the walk segments that are scored, sampled from scenes and datasets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from isovist_wm_ros.datasets.dataset import Dataset, Walk, is_dataset
from isovist_wm_ros.errors import InputError
from isovist_wm_ros.files import expand_user_path
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.poses import Pose

if TYPE_CHECKING:
    from isovist_wm_ros.scenes import Scene

HISTORY_FRAME_COUNT = 8
FUTURE_FRAME_COUNT = 10  # 50 m in the city protocol


@dataclass(frozen=True, eq=False)
class Clip:
    """History frames followed by frames to forecast. Depth images are loaded on demand."""

    source_name: str
    depth_source: Scene | Walk
    poses: Pose  # (T, 4, 4) world_from_isovist
    start_index: int = 0  # of the first frame in a dataset's walk

    @property
    def history_length(self) -> int:
        return min(HISTORY_FRAME_COUNT, len(self.poses) - 1)

    @property
    def is_ideal(self) -> bool:
        return not isinstance(self.depth_source, Walk) or self.depth_source.sensor == "ideal"

    def load_depths(self, grid: Grid) -> np.ndarray:
        """Return (T, rows, cols) float32 depth in meters, read from a dataset or ray cast."""
        if isinstance(self.depth_source, Walk):
            frames = slice(self.start_index, self.start_index + len(self.poses))
            return np.array(self.depth_source.depth[frames], np.float32)
        return np.stack([self.depth_source.isovist(grid, pose) for pose in self.poses])


def open_source(name: str, box: str | None = None) -> Scene | Dataset:
    """Return a dataset, or a plain scene (as the city protocol requires) with walks in `box`."""
    if is_dataset(name):
        if box:
            raise InputError(f"--box applies only to cities, and {name} is a dataset")
        dataset = Dataset(name)
        dataset.check()
        return dataset
    # Checked before the import, so that a missing file is not reported as a missing library.
    if not any(separator in name for separator in ":+@") and not expand_user_path(name).exists():
        raise InputError(f"{name} does not exist")
    from isovist_wm_ros.scenes import load_scene

    return load_scene(f"{name}@box={box}" if box else name, plain=True)


def collect_attribution(sources: Sequence[Scene | Dataset]) -> list[str]:
    """Return the distinct attribution lines of `sources`, sorted."""
    lines: set[str] = set()
    for source in sources:
        lines.update(source.attribution if isinstance(source, Dataset) else [source.attribution])
    return sorted(filter(None, lines))


def collect_notes(sources: Sequence[Scene | Dataset]) -> list[str]:
    """Return what was guessed or skipped in `sources`. Each line starts with a source's name."""
    notes = []
    for source in sources:
        if isinstance(source, Dataset):
            notes += source.notes
        else:
            notes += [f"{source.name}: {line}" for line in source.import_report.format_warnings()]
    return list(dict.fromkeys(notes))


def select_split(dataset: Dataset) -> str:
    """Return the default split to score: test, else validation, else train."""
    return next((name for name in ("test", "validation") if dataset.get_walks(name)), "train")


def sample_clips(
    sources: Sequence[Scene | Dataset],
    grid: Grid,
    clip_count: int,
    seed: int = 0,
    split: str | None = None,
    future_frame_count: int = FUTURE_FRAME_COUNT,
) -> list[list[Clip]]:
    """Return up to `clip_count` clips, divided evenly among `sources` and grouped by walk."""
    walks, frame_count = [], HISTORY_FRAME_COUNT + future_frame_count
    for source, count in zip(sources, divide_evenly(clip_count, len(sources)), strict=True):
        if isinstance(source, Dataset):
            walks += _sample_dataset_clips(source, grid, count, seed, split, frame_count)
        else:
            from isovist_wm_ros.scenes.walks import city_walks  # datasets need no ray caster

            paths = city_walks(source, count, frame_count, seed)
            walks += [[Clip(source.name, source, poses)] for poses in paths]
    return walks


def divide_evenly(sample_count: int, source_count: int) -> list[int]:
    """Return the number of samples for each source."""
    if sample_count < source_count:
        raise InputError(
            f"the number of walks or episodes ({sample_count}) must be at least the number of "
            f"sources ({source_count})"
        )
    return [len(part) for part in np.array_split(np.arange(sample_count), source_count)]


def _sample_dataset_clips(
    dataset: Dataset, grid: Grid, clip_count: int, seed: int, split: str | None, frame_count: int
) -> list[list[Clip]]:
    if dataset.grid != grid:
        raise InputError(
            f"{dataset.path} is on {dataset.grid} but the model is on {grid}. "
            "Choose another with --model"
        )
    split = split or select_split(dataset)
    candidates = [
        (walk, start_index)
        for walk in dataset.get_walks(split)
        if len(walk) > 1
        for start_index in range(0, max(len(walk) - frame_count, 0) + 1, frame_count)
    ]
    if not candidates:
        raise InputError(f"{dataset.path} has no walk in its {split} split. Try another --split")
    clips_by_walk: dict[Walk, list[Clip]] = {}
    for index in np.random.default_rng(seed).permutation(len(candidates))[:clip_count]:
        walk, start_index = candidates[index]
        poses = walk.poses[start_index:][:frame_count]
        clip = Clip(f"{dataset.path.name} ({split})", walk, poses, start_index)
        clips_by_walk.setdefault(walk, []).append(clip)
    return list(clips_by_walk.values())
