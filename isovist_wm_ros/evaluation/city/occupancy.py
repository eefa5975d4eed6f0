"""Scores of the predicted map as a classifier of never-observed cells: solid or free."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.ndimage import distance_transform_edt

from isovist_wm_ros.evaluation.bootstrap import (
    BootstrapAccumulator,
    divide_or_nan,
    summarize_estimates,
)
from isovist_wm_ros.evaluation.city.clips import HISTORY_FRAME_COUNT, divide_evenly
from isovist_wm_ros.evaluation.city.forecasts import observe_frames
from isovist_wm_ros.evaluation.metrics import compute_roc_auc, sum_and_count
from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.mapping import FREE, UNKNOWN, MapSettings, ObservedMap
from isovist_wm_ros.scenes.scene import EYE_HEIGHT_M, Scene
from isovist_wm_ros.scenes.walks import city_walks
from isovist_wm_ros.visualization.report import ProgressDisplay

if TYPE_CHECKING:
    from isovist_wm_ros.model import Forecaster

SCORED_RADIUS_M = 40.0  # around the last pose
CALIBRATION_BIN_COUNT = 10
_MAP_SETTINGS = MapSettings(resolution=0.5, size=200.0, interpolation_range=100.0)
_CELL_STRIDE = 4  # along each axis, since adjacent cells are strongly correlated


def evaluate_occupancy(
    forecaster: Forecaster,
    scenes: Sequence[Scene],
    walk_count: int = 200,
    seed: int = 0,
    show_progress: ProgressDisplay = iter,
) -> dict[str, Any]:
    """Return the ROC AUC and calibration of `Forecaster.occupancy` after each walk's history."""
    walks = [
        (scene, poses)
        for scene, count in zip(scenes, divide_evenly(walk_count, len(scenes)), strict=True)
        for poses in city_walks(scene, count, HISTORY_FRAME_COUNT, seed)
    ]
    samples = [_sample_unobserved_cells(forecaster, *walk) for walk in show_progress(walks)]
    accumulator = BootstrapAccumulator(len(samples))
    for walk_index, (probability, _, is_solid) in enumerate(samples):
        bins = (probability * CALIBRATION_BIN_COUNT).astype(int).clip(max=CALIBRATION_BIN_COUNT - 1)
        squared_error = (probability - is_solid) ** 2
        scores = {"solid": sum_and_count(is_solid), "brier": sum_and_count(squared_error)}
        for name, weights in (("cells", None), ("predicted", probability), ("actual", is_solid)):
            scores[name] = np.bincount(bins, weights, CALIBRATION_BIN_COUNT), len(bins)
        accumulator.add_scores(walk_index, (), scores)

    probability, distance, is_solid = map(np.concatenate, zip(*samples, strict=True))
    cell_counts = [len(sample[0]) for sample in samples]
    bin_fractions, predicted, actual = map(
        accumulator.compute_means, ("cells", "predicted", "actual")
    )

    def bootstrap_auc(scores: np.ndarray) -> np.ndarray:
        sample_weights = (np.repeat(weights, cell_counts) for weights in accumulator.weights)
        return compute_roc_auc(scores, is_solid, sample_weights)

    return {
        "walks": len(samples),
        "cells": len(is_solid),
        **summarize_estimates(
            solid_share=accumulator.compute_means("solid"),
            auc=bootstrap_auc(probability),
            distance_auc=0.5 + np.abs(bootstrap_auc(distance) - 0.5),  # with the better sign
            brier=accumulator.compute_means("brier"),
            calibration_error=np.abs(predicted - actual).sum(axis=1),
        ),
        "calibration": {
            "share": bin_fractions[0].tolist(),
            "predicted": divide_or_nan(predicted[0], bin_fractions[0]).tolist(),
            "actual": divide_or_nan(actual[0], bin_fractions[0]).tolist(),
        },
    }


def _sample_unobserved_cells(
    forecaster: Forecaster, scene: Scene, poses: Pose
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (N,) predicted probabilities, distances to observed free space in cells, and truth."""
    depths = [scene.isovist(forecaster.grid, pose) for pose in poses]
    forecaster.reset()
    observe_frames(forecaster, depths, poses)
    observed_map = ObservedMap(_MAP_SETTINGS)
    for depth, pose in zip(depths, poses, strict=True):
        observed_map.update(forecaster.grid, depth, pose, pose[2, 3] - EYE_HEIGHT_M)

    x, y, z = poses[-1, :3, 3]
    window = observed_map.get_window(make_level_pose(x, y, z - EYE_HEIGHT_M))
    strided = np.s_[::_CELL_STRIDE, ::_CELL_STRIDE]
    xy = window.get_cell_centers()[strided]
    is_scored = window.occupancy[strided] == UNKNOWN
    is_scored &= np.linalg.norm(xy - (x, y), axis=-1) <= SCORED_RADIUS_M
    distance = distance_transform_edt(window.occupancy != FREE)[strided]
    is_solid = scene.is_solid(np.column_stack([xy[is_scored], np.full(is_scored.sum(), z)]))
    return forecaster.occupancy(xy[is_scored]), distance[is_scored], is_solid
