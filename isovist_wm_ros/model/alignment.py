"""Estimation of the odometry drift since an earlier visit, from walls that both visits observed."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.model.encoder_input import (
    EYE_BAND_HEIGHT_M,
    EYE_BAND_SLOPE,
    WALL_HEIGHT,
    WALL_RANGE,
    build_encoder_input,
)
from isovist_wm_ros.model.keyframes import MemoryFrame

_REFERENCE_FRAME_COUNT = 6
_MIN_BEARING_COUNT = 128  # per frame; up to twice as many are used
_MAX_CURVATURE_M = 0.05  # distance of a wall point from the line between its neighbors
_METERS_PER_RADIAN = 12.0  # weight of the angle between two normals in matching
_ROBUST_SCALES_M = (3.0, 2.0, 1.0, 0.5, 0.25, 0.1)  # per iteration; larger residuals count little
_MAX_POINT_SPACING_M = 1.5  # between two points of one wall
# Regularizes the directions that no wall constrains, such as along a straight street.
_PRIOR_INFORMATION = np.diag([0.1, 0.1, 3000.0])
_MIN_INLIER_GAIN = 8.0  # in points; with less, the odometry is kept
_CACHED_FRAME_COUNT, _CACHED_DRIFT_COUNT = 64, 32


class Walls(NamedTuple):
    points: np.ndarray  # (N, 2)
    normals: np.ndarray  # (N, 2)


class DriftAligner:
    """Its only state is caches, so results depend on the arguments alone."""

    def __init__(self, grid: Grid) -> None:
        get_walls = lru_cache(_CACHED_FRAME_COUNT)(partial(_extract_walls, grid))
        self._estimate_drift = lru_cache(_CACHED_DRIFT_COUNT)(partial(_estimate_drift, get_walls))

    def correct_poses(
        self, history: Sequence[MemoryFrame], visits: Sequence[Sequence[MemoryFrame]]
    ) -> dict[MemoryFrame, Pose]:
        """Return `memory_from_isovist` for the frames of each visit whose walls are displaced."""
        poses: dict[MemoryFrame, Pose] = {}
        for visit in visits:
            if (
                drift := self._estimate_drift(tuple(history)[:_REFERENCE_FRAME_COUNT], tuple(visit))
            ) is not None:
                poses |= {frame: drift @ frame.memory_from_isovist for frame in visit}
        return poses


def _extract_walls(grid: Grid, frame: MemoryFrame) -> Walls:
    """Return points on straight walls at eye level, with their normals, in the memory frame."""
    columns = np.s_[:: max(grid.cols // _MIN_BEARING_COUNT, 1)]
    ranges, heights = build_encoder_input(grid.params, frame.depth, 1, grid.cols)[1:][
        [WALL_RANGE, WALL_HEIGHT], columns
    ]
    is_vertical = heights > EYE_BAND_HEIGHT_M + EYE_BAND_SLOPE * ranges  # excludes slopes
    bearings = np.exp(1j * grid.azimuths[columns]) * complex(*frame.memory_from_isovist[:2, 0])
    points = np.where(is_vertical, ranges * bearings, np.nan) + complex(
        *frame.memory_from_isovist[:2, 3]
    )
    before, after = np.roll(points, 1), np.roll(points, -1)
    normals = 1j * np.exp(1j * np.angle(before - after))
    is_straight = np.abs(((points - before) * normals.conj()).real) < _MAX_CURVATURE_M
    return Walls(*(part[is_straight].view(float).reshape(-1, 2) for part in (points, normals)))


def _estimate_drift(
    get_walls: Callable[[MemoryFrame], Walls],
    reference: Sequence[MemoryFrame],
    earlier: Sequence[MemoryFrame],
) -> Pose | None:
    """Return `reference_from_earlier` by planar point-to-line ICP, or None if it fits no better."""
    fixed, fixed_normals = map(np.concatenate, zip(*map(get_walls, reference), strict=True))
    moving, normals = map(np.concatenate, zip(*map(get_walls, earlier), strict=True))
    x, y = reference[0].memory_from_isovist[:2, 3]
    fixed, moving = fixed - (x, y), moving - (x, y)
    tree = KDTree(np.hstack([fixed, _METERS_PER_RADIAN * fixed_normals]))

    def match_points(
        correction: np.ndarray, scale_m: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each match's residual, its weight, and its Jacobian in x, y and heading."""
        points = moving @ make_level_pose(0, 0, 0, correction[2])[:2, :2].T + correction[:2]
        queries = np.hstack([points, _METERS_PER_RADIAN * normals])
        distances, nearest = tree.query(
            queries, distance_upper_bound=scale_m + _MAX_POINT_SPACING_M
        )
        points, nearest = points[distances < np.inf], nearest[distances < np.inf]
        matched_normals = fixed_normals[nearest]
        residuals = ((points - fixed[nearest]) * matched_normals).sum(axis=1)
        moment_arms = points[:, 0] * matched_normals[:, 1] - points[:, 1] * matched_normals[:, 0]
        return (
            residuals,
            (1 + (residuals / scale_m) ** 2) ** -2,
            np.column_stack([matched_normals, moment_arms]),
        )

    correction = np.zeros(3)
    for scale_m in _ROBUST_SCALES_M:
        residuals, weights, jacobian = match_points(correction, scale_m)
        weighted = jacobian.T * weights
        gradient = weighted @ residuals + _PRIOR_INFORMATION @ correction
        correction -= np.linalg.solve(weighted @ jacobian + _PRIOR_INFORMATION, gradient)
    before, after = (
        match_points(candidate, _ROBUST_SCALES_M[-1])[1].sum()
        for candidate in (np.zeros(3), correction)
    )
    if after - before < _MIN_INLIER_GAIN:
        return None
    return make_level_pose(
        x + correction[0], y + correction[1], 0, correction[2]
    ) @ make_level_pose(-x, -y, 0)
