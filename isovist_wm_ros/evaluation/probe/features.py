"""The feature sets that the probe compares: the temporal latent, baselines and controls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from isovist_wm_ros.evaluation.city.clips import Clip
from isovist_wm_ros.evaluation.city.forecasts import disable_flags, observe_frames
from isovist_wm_ros.isovist import Grid, fill_holes
from isovist_wm_ros.isovist.measures import compute_measures
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.scenes import Scene, build_city_scene
from isovist_wm_ros.visualization.report import ProgressDisplay

if TYPE_CHECKING:
    from isovist_wm_ros.model import Forecaster

SINGLE_FRAME_FEATURES = ("global_statistics", "pooled_pixels", "frame_features")
UNIFORM_HEIGHT_M = 18.0
_POOLED_SHAPE = 8, 16
_PERCENTILES = 5, 25, 50, 75, 95
_MEMORY_FLAGS = "use_keyframes", "use_latent_map"  # the temporal latent depends on neither

Features = dict[str, np.ndarray]


def extract_features(
    forecaster: Forecaster, clips: Sequence[Clip], seed: int, show_progress: ProgressDisplay = iter
) -> Features:
    """Return (clips, dimensions) arrays by name.

    The "one_height/" sets are omitted unless every clip comes from a scene with buildings.
    """
    rng, untrained = np.random.default_rng(seed), forecaster.make_untrained(seed)
    sources = {clip.depth_source for clip in clips}
    uniform_scenes = {source: _build_uniform_height_scene(source) for source in sources}
    rows = defaultdict(list)
    with disable_flags(forecaster, *_MEMORY_FLAGS), disable_flags(untrained, *_MEMORY_FLAGS):
        for clip in show_progress(clips):
            depths = clip.load_depths(forecaster.grid)
            features = _extract_walk_features(forecaster, depths, clip.poses)
            features["untrained"] = _compute_latent(untrained, depths, clip.poses)
            features["shuffled"] = _compute_latent(forecaster, rng.permutation(depths), clip.poses)
            if all(uniform_scenes.values()) and (scene := uniform_scenes[clip.depth_source]):
                depths = replace(clip, depth_source=scene).load_depths(forecaster.grid)
                features["one_height/latent"] = _compute_latent(forecaster, depths, clip.poses)
                for name, values in _extract_frame_features(forecaster, depths[-1]).items():
                    features[f"one_height/{name}"] = values
            for name, values in features.items():
                rows[name].append(values)
    return {name: np.array(values, np.float64) for name, values in rows.items()}


def list_probed_frame_counts(frame_count: int) -> list[int]:
    """Return the history lengths at which the latent is probed: powers of two and `frame_count`."""
    return [2**k for k in range(frame_count.bit_length()) if 2**k < frame_count] + [frame_count]


def _extract_walk_features(forecaster: Forecaster, depths: np.ndarray, poses: Pose) -> Features:
    forecaster.reset()
    early_latents, frames = {}, []
    for frame_count, (depth, pose) in enumerate(zip(depths, poses, strict=True), 1):
        forecaster.observe(depth, pose)
        frames.append(_extract_frame_features(forecaster, depth))
        if frame_count in list_probed_frame_counts(len(poses))[:-1]:
            early_latents[f"latent/{frame_count}"] = forecaster.latent
    means = {
        f"history/{name}": np.mean([frame[name] for frame in frames], axis=0)
        for name in SINGLE_FRAME_FEATURES
    }
    return {"latent": forecaster.latent, **frames[-1], **means, **early_latents}


def _compute_latent(forecaster: Forecaster, depths: np.ndarray, poses: Pose) -> np.ndarray:
    forecaster.reset()
    observe_frames(forecaster, depths, poses)
    return forecaster.latent


def _extract_frame_features(forecaster: Forecaster, depth: np.ndarray) -> Features:
    """Return the single-frame features of `depth`, which must be the last frame observed."""
    grid = forecaster.grid
    filled_depth = fill_holes(depth) if np.isnan(depth).any() else depth
    pooled = log_depth = np.log1p(np.minimum(filled_depth, grid.max_range))
    for axis, size in enumerate(_POOLED_SHAPE):
        blocks = np.array_split(pooled, min(size, pooled.shape[axis]), axis)
        pooled = np.stack([block.mean(axis) for block in blocks], axis)
    values = _compute_statistics(grid, depth, log_depth), pooled.ravel(), forecaster.frame_features
    return dict(zip(SINGLE_FRAME_FEATURES, values, strict=True))


def _compute_statistics(grid: Grid, depth: np.ndarray, log_depth: np.ndarray) -> np.ndarray:
    # arcsinh compresses the measures that span several orders of magnitude.
    measures = np.arcsinh(list(compute_measures(grid, depth).values()))
    percentiles = np.percentile(log_depth[grid.elevations > 0], _PERCENTILES)
    return np.r_[measures, log_depth.mean(), log_depth.std(), percentiles]


def _build_uniform_height_scene(source: object) -> Scene | None:
    if not isinstance(source, Scene) or not source.buildings:
        return None
    buildings = [replace(building, top=UNIFORM_HEIGHT_M, base=0.0) for building in source.buildings]
    return build_city_scene(source.name, buildings, source.streets)
