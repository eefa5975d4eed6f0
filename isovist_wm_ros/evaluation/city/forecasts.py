"""The city protocol: forecast scores beside the reprojection and copy-last baselines."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from isovist_wm_ros.evaluation import metrics
from isovist_wm_ros.evaluation.bootstrap import (
    BootstrapAccumulator,
    divide_or_nan,
    summarize_estimates,
)
from isovist_wm_ros.evaluation.city.clips import FUTURE_FRAME_COUNT, Clip, sample_clips
from isovist_wm_ros.isovist import (
    Grid,
    compute_relative_pose,
    compute_reprojection_baseline,
    fill_holes,
    get_heading,
    reproject,
)
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.visualization.report import ProgressDisplay

if TYPE_CHECKING:
    from isovist_wm_ros.datasets.dataset import Dataset
    from isovist_wm_ros.model import Forecaster
    from isovist_wm_ros.scenes import Scene

METHODS = ("model", "reprojection", "copy_last")
SUBSETS = ("revealed", "turns")
MIN_TURN_RAD = np.radians(20.0)
_MEAN_SCORES = ("mae", "absrel", "false_free", "edge_f1", "ssim", "wall_flatness")


@dataclass(frozen=True)
class HorizonResult:
    """Forecasts and ground truth at one horizon: (rows, cols) meters, clamped to max_range."""

    distance_m: float
    is_turn: bool
    truth: np.ndarray
    forecasts: dict[str, np.ndarray]  # by method
    lower: np.ndarray
    upper: np.ndarray
    is_revealed: np.ndarray  # surface cells onto which no point of the last frame reprojects


def evaluate_forecasts(
    forecaster: Forecaster,
    source: Scene | Dataset | Sequence[Scene | Dataset],
    walks: int = 200,
    seed: int = 0,
    split: str | None = None,
    future: int = FUTURE_FRAME_COUNT,
) -> dict[str, Any]:
    """Return the pooled scores up to `future` frames ahead. Load scenes with `plain=True`."""
    sources = source if isinstance(source, Sequence) else [source]
    clips = sample_clips(sources, forecaster.grid, walks, seed, split, future)
    return score_walks(forecaster, clips)


def score_walks(
    forecaster: Forecaster, walks: Sequence[Sequence[Clip]], show_progress: ProgressDisplay = iter
) -> dict[str, Any]:
    """Return the scores at every horizon. The first horizon's are repeated at the top level."""
    accumulator, step_count, walk_mae = BootstrapAccumulator(len(walks)), 0, []
    for walk_index, clips in enumerate(show_progress(walks)):
        for clip in clips:
            results = forecast_clip(forecaster, clip)
            for step, result in enumerate(results):
                _accumulate_scores(accumulator, walk_index, step, forecaster.grid, result)
            step_count = max(step_count, len(results))
            if clip is clips[0]:
                reported = select_report_horizon(results)
                error = np.nan_to_num(reported.forecasts["model"] - reported.truth)
                walk_mae.append(float(np.abs(error).mean()))
            for method, forecast in results[0].forecasts.items():
                error = np.abs(forecast - results[0].truth)
                mae = metrics.sum_and_count(error[~np.isnan(error)])
                accumulator.add_scores(walk_index, (clip.source_name,), {method: mae})

    def summarize_source(name: str) -> dict[str, Any]:
        return summarize_estimates(
            **{method: accumulator.compute_means(name, method) for method in METHODS}
        )

    horizons = [_summarize_horizon(accumulator, step) for step in range(step_count)]
    source_names = dict.fromkeys(clips[0].source_name for clips in walks)
    return horizons[0] | {
        "walks": len(walks),
        "horizons": horizons,
        "sources": {name: summarize_source(name) for name in source_names},
        "walk_mae": walk_mae,
    }


def forecast_clip(forecaster: Forecaster, clip: Clip) -> list[HorizonResult]:
    """Observe the clip's history with an empty map, and return a result for each later frame."""
    grid, history_length = forecaster.grid, clip.history_length
    depths = clip.load_depths(grid)
    forecaster.reset()
    observe_frames(forecaster, depths[:history_length], clip.poses[:history_length])
    last_depth, last_pose = depths[history_length - 1], clip.poses[history_length - 1]
    poses, truths = clip.poses[history_length:], depths[history_length:]
    if not clip.is_ideal:  # a LiDAR dropout does not imply free space
        truths = np.where(np.isfinite(truths), truths, np.nan)
    forecast, filled_last_depth = forecaster.forecast(poses), fill_holes(last_depth)
    displacements = np.diff(clip.poses[history_length - 1 :, :3, 3], axis=0)
    distances = np.cumsum(np.linalg.norm(displacements, axis=1))

    def clamp_depth(depth: np.ndarray) -> np.ndarray:
        return np.minimum(depth, np.float32(grid.max_range))

    return [
        HorizonResult(
            distance_m=float(distances[step]),
            is_turn=bool(abs(get_heading(compute_relative_pose(last_pose, pose))) > MIN_TURN_RAD),
            truth=clamp_depth(truth),
            forecasts={
                "model": clamp_depth(forecast.depth[step]),
                "reprojection": clamp_depth(
                    compute_reprojection_baseline(grid, last_depth, last_pose, pose)
                ),
                "copy_last": clamp_depth(filled_last_depth),
            },
            lower=clamp_depth(forecast.lower[step]),
            upper=clamp_depth(forecast.upper[step]),
            is_revealed=np.isfinite(truth) & np.isnan(reproject(grid, last_depth, last_pose, pose)),
        )
        for step, (pose, truth) in enumerate(zip(poses, truths, strict=True))
    ]


def observe_frames(
    forecaster: Forecaster, depths: Iterable[np.ndarray], poses: Iterable[Pose]
) -> None:
    for depth, pose in zip(depths, poses, strict=True):
        forecaster.observe(depth, pose)


@contextmanager
def disable_flags(forecaster: Forecaster, *names: str) -> Iterator[None]:
    """Set the forecaster's boolean attributes `names` to False within the block."""
    previous_values = {name: getattr(forecaster, name) for name in names}
    for name in names:
        setattr(forecaster, name, False)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            setattr(forecaster, name, value)


def select_report_horizon(results: Sequence[HorizonResult]) -> HorizonResult:
    """Return the result by which walks are ranked and plotted: the fourth (20 m), or the last."""
    return results[:4][-1]


def _accumulate_scores(
    accumulator: BootstrapAccumulator, walk_index: int, step: int, grid: Grid, result: HorizonResult
) -> None:
    truth = result.truth
    motion = {"distance": (result.distance_m, 1), "turn": (result.is_turn, 1)}
    accumulator.add_scores(walk_index, (step,), motion)
    for method, forecast in result.forecasts.items():
        scores = metrics.compute_image_scores(grid, forecast, truth)
        accumulator.add_scores(walk_index, (step, "all", method), scores)
        if result.is_turn:
            accumulator.add_scores(walk_index, (step, "turns", method), scores)
        revealed_scores = metrics.compute_error_scores(forecast, truth, result.is_revealed)
        accumulator.add_scores(walk_index, (step, "revealed", method), revealed_scores)
    mask = (truth < grid.max_range) & (grid.elevations[:, None] > 0)
    images = (result.forecasts["model"], result.lower, result.upper, truth)
    interval_scores = metrics.compute_interval_scores(*(image[mask] for image in images))
    accumulator.add_scores(walk_index, (step, "interval"), interval_scores)


def _summarize_horizon(accumulator: BootstrapAccumulator, step: int) -> dict[str, Any]:
    def summarize_subset(subset: str) -> dict[str, Any]:
        return {method: _summarize_method(accumulator, step, subset, method) for method in METHODS}

    names = ("coverage", "width", "winkler", "lower_false_free")
    interval = {name: accumulator.compute_means(step, "interval", name) for name in names}
    band_winkler = accumulator.compute_means(step, "interval", "bands").min(axis=1)
    winkler_ratio = divide_or_nan(interval["winkler"], band_winkler)
    return {
        "distance": float(accumulator.compute_means(step, "distance")[0]),
        "frames": accumulator.get_count(step, "distance"),
        "turn_share": float(accumulator.compute_means(step, "turn")[0]),
        **summarize_subset("all"),
        **{subset: summarize_subset(subset) for subset in SUBSETS},
        "interval": summarize_estimates(
            **interval, band_winkler=band_winkler, winkler_ratio=winkler_ratio
        ),
    }


def _summarize_method(
    accumulator: BootstrapAccumulator, step: int, subset: str, method: str
) -> dict[str, Any]:
    means = {name: accumulator.compute_means(step, subset, method, name) for name in _MEAN_SCORES}
    copy_last_mae = accumulator.compute_means(step, subset, "copy_last", "mae")
    return summarize_estimates(
        **means,
        rmse=np.sqrt(accumulator.compute_means(step, subset, method, "mse")),
        mae_ratio=divide_or_nan(means["mae"], copy_last_mae),
    )
