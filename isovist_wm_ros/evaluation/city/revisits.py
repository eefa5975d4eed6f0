"""The effect of one walk's spatial memory on the forecasts of a second walk that crosses it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from isovist_wm_ros.evaluation.bootstrap import (
    BootstrapAccumulator,
    divide_or_nan,
    summarize_estimates,
)
from isovist_wm_ros.evaluation.city.clips import HISTORY_FRAME_COUNT, divide_evenly
from isovist_wm_ros.evaluation.city.forecasts import disable_flags, observe_frames
from isovist_wm_ros.evaluation.metrics import sum_and_count
from isovist_wm_ros.isovist import get_heading, make_level_pose
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.scenes.walks import sample_crossing_walks
from isovist_wm_ros.visualization.report import ProgressDisplay

if TYPE_CHECKING:
    from isovist_wm_ros.model import Forecaster
    from isovist_wm_ros.scenes import Scene

HORIZON_FRAME_COUNT = 4  # 20 m
WALK_FRAME_COUNT = 28
MAX_TARGET_DISTANCE_M = 10.0  # from the other walk
DRIFT_RATE = 0.01  # of the distance traveled
REGRESSION_RATIO = 1.1  # a forecast counts as worse if its error grows by more than this factor
_JUNCTION_INDICES = np.array([WALK_FRAME_COUNT // 2 - 1, WALK_FRAME_COUNT // 2])
_TARGET_INDICES = np.arange(
    HISTORY_FRAME_COUNT + HORIZON_FRAME_COUNT - 1, WALK_FRAME_COUNT // 2 + 3
)
_DISABLED_FLAGS = {"latent_only": "use_keyframes", "keyframes_only": "use_latent_map"}


@dataclass(frozen=True)
class _CrossingWalk:
    poses: Pose  # (T, 4, 4) world_from_isovist
    depths: np.ndarray  # (T, rows, cols)
    target_index: int  # of a frame near the other walk
    junction_index: int  # of the frame nearest to the crossing
    world_from_junction: Pose  # the same position in both walks, with about this walk's heading
    column_shift: int  # the heading of world_from_junction relative to the first walk's


def evaluate_memory(
    forecaster: Forecaster,
    scenes: Sequence[Scene],
    crossing_count: int = 200,
    seed: int = 0,
    show_progress: ProgressDisplay = iter,
) -> dict[str, Any]:
    """Return the MAE 20 m ahead and the disagreement at a junction, with and without memory."""
    crossings = [
        (scene, paths)
        for scene, count in zip(scenes, divide_evenly(crossing_count, len(scenes)), strict=True)
        for paths in sample_crossing_walks(scene, count, WALK_FRAME_COUNT, seed)
    ]
    accumulator, rng = BootstrapAccumulator(len(crossings)), np.random.default_rng(seed)
    for index, (scene, paths) in enumerate(show_progress(crossings)):
        errors = _score_crossing(forecaster, _build_walks(forecaster, scene, paths, rng), rng)
        scores = {name: sum_and_count(np.array(values)) for name, values in errors.items()}
        accumulator.add_scores(index, (), scores)

    def compare_conditions(baseline: str, *others: str) -> dict[str, Any]:
        means = {name: accumulator.compute_means(name) for name in (baseline, *others)}
        ratios = {f"{name}_ratio": divide_or_nan(means[name], means[baseline]) for name in others}
        return summarize_estimates(**means, **ratios)

    def compute_gain(baseline: str, condition: str) -> np.ndarray:
        return accumulator.compute_means(baseline) - accumulator.compute_means(condition)

    total_gain = compute_gain("wiped", "remembered")
    return {
        "crossings": len(crossings),
        "mae": compare_conditions("wiped", "remembered", "latent_only", "keyframes_only"),
        "latent_share": summarize_estimates(
            alone=divide_or_nan(compute_gain("wiped", "latent_only"), total_gain),
            added=divide_or_nan(compute_gain("keyframes_only", "remembered"), total_gain),
        ),
        "disagreement": compare_conditions("apart", "shared", "in_turn"),
        "drift": compare_conditions("drift_wiped", "drift_remembered")
        | summarize_estimates(worse=accumulator.compute_means("drift_worse")),
    }


def add_drift(poses: Pose, direction_rad: float) -> Pose:
    """Return (T, 4, 4) `poses` offset in one direction by DRIFT_RATE of the distance traveled."""
    distances = np.r_[0, np.cumsum(np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1))]
    direction = np.cos(direction_rad), np.sin(direction_rad)
    poses = poses.copy()
    poses[:, :2, 3] += DRIFT_RATE * np.outer(distances, direction)
    return poses


def _build_walks(
    forecaster: Forecaster, scene: Scene, paths: Sequence[Pose], rng: np.random.Generator
) -> list[_CrossingWalk]:
    grid = forecaster.grid
    distances = np.linalg.norm(paths[0][:, None, :3, 3] - paths[1][None, :, :3, 3], axis=-1)
    nearest_pair = distances[np.ix_(_JUNCTION_INDICES, _JUNCTION_INDICES)].argmin()
    junction_indices = _JUNCTION_INDICES[list(np.unravel_index(nearest_pair, (2, 2)))]
    world_from_first, column_width_rad = paths[0][junction_indices[0]], 2 * np.pi / grid.cols
    walks = []
    for poses, junction_index, distances_to_other in zip(
        paths, junction_indices, (distances.min(1), distances.min(0)), strict=True
    ):
        yaw = float(get_heading(poses[junction_index]) - get_heading(world_from_first))
        shift = round(yaw / column_width_rad)
        world_from_junction = world_from_first @ make_level_pose(0, 0, 0, shift * column_width_rad)
        is_near = distances_to_other[_TARGET_INDICES] <= MAX_TARGET_DISTANCE_M
        target_index = rng.choice(_TARGET_INDICES[is_near])
        depths = np.stack([scene.isovist(grid, pose) for pose in poses])
        walks.append(
            _CrossingWalk(poses, depths, target_index, junction_index, world_from_junction, shift)
        )
    return walks


def _score_crossing(
    forecaster: Forecaster, walks: Sequence[_CrossingWalk], rng: np.random.Generator
) -> dict[str, list[float]]:
    """Return the errors in meters by condition, for both orders of the two walks."""
    errors: dict[str, list[float]] = {
        name: [] for name in ("wiped", "remembered", *_DISABLED_FLAGS)
    }
    without_memory, with_memory = [], []
    for first, second in (walks, walks[::-1]):
        forecaster.reset()
        for index in _observe_walk(forecaster, first, WALK_FRAME_COUNT):
            if index == first.target_index:
                errors["wiped"].append(_compute_target_mae(forecaster, first))
            if index == first.junction_index:
                without_memory.append(_forecast_junction(forecaster, first))
        forecaster.reset(keep_map=True)
        frame_count = max(second.target_index, second.junction_index) - HORIZON_FRAME_COUNT + 1
        for index in _observe_walk(forecaster, second, frame_count):
            if index == second.target_index:
                errors["remembered"].append(_compute_target_mae(forecaster, second))
                for name, flag in _DISABLED_FLAGS.items():
                    with disable_flags(forecaster, flag):
                        errors[name].append(_compute_target_mae(forecaster, second))
            if index == second.junction_index:
                with_memory.append(_forecast_junction(forecaster, second))

    mae_without, mae_with = _score_drift(forecaster, walks, rng.uniform(0, 2 * np.pi))
    return errors | {
        "apart": [_compute_mae(*without_memory)],
        "shared": [_compute_mae(*with_memory)],
        "in_turn": list(map(_compute_mae, without_memory, with_memory)),
        "drift_wiped": [mae_without],
        "drift_remembered": [mae_with],
        "drift_worse": [mae_with > REGRESSION_RATIO * mae_without],
    }


def _score_drift(
    forecaster: Forecaster, walks: Sequence[_CrossingWalk], direction_rad: float
) -> list[float]:
    """Return the second walk's MAE without and with the first walk's memory, under drift.

    Drift accumulates along the first walk, a straight line to the second's start, and the second.
    """
    poses = add_drift(np.concatenate([walk.poses for walk in walks]), direction_rad)
    second = replace(walks[1], poses=poses[WALK_FRAME_COUNT:])
    history_length, errors = second.target_index - HORIZON_FRAME_COUNT + 1, []
    for memory_length in (0, WALK_FRAME_COUNT):
        forecaster.reset()
        observe_frames(forecaster, walks[0].depths[:memory_length], poses[:memory_length])
        forecaster.reset(keep_map=True)
        observe_frames(forecaster, second.depths[:history_length], second.poses[:history_length])
        errors.append(_compute_target_mae(forecaster, second))
    return errors


def _observe_walk(forecaster: Forecaster, walk: _CrossingWalk, frame_count: int) -> Iterator[int]:
    """Observe the first `frame_count` frames. After each, yield the index of that 20 m ahead."""
    for index in range(frame_count):
        forecaster.observe(walk.depths[index], walk.poses[index])
        yield index + HORIZON_FRAME_COUNT


def _compute_target_mae(forecaster: Forecaster, walk: _CrossingWalk) -> float:
    path = walk.poses[: walk.target_index + 1][-HORIZON_FRAME_COUNT:]
    depths = [forecaster.forecast(path).depth[-1], walk.depths[walk.target_index]]
    return _compute_mae(*np.minimum(depths, forecaster.grid.max_range))


def _forecast_junction(forecaster: Forecaster, walk: _CrossingWalk) -> np.ndarray:
    """Return the (rows, cols) forecast at the junction, rotated to the first walk's heading."""
    approach = walk.poses[: walk.junction_index][1 - HORIZON_FRAME_COUNT :]
    path = np.concatenate([approach, walk.world_from_junction[None]])
    depth = np.minimum(forecaster.forecast(path).depth[-1], forecaster.grid.max_range)
    return np.roll(depth, -walk.column_shift, axis=1)


def _compute_mae(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first - second).mean())
