"""The space that one scan proves empty, and the test of points against it."""

from typing import NamedTuple

import numpy as np

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.isovist.projection import GridParams, project_points

UNOBSERVED, OCCLUDED, ON_SURFACE, FREE = range(4)

# The widest gaps between the rays of a sparse sensor that are treated as observed.
_MAX_AZIMUTH_GAP_RAD = np.radians(2.0)
_MAX_ELEVATION_GAP_RAD = np.radians(3.0)
# The range tolerance covers noise and pose error; the latter grows with range.
_TOLERANCE_M, _TOLERANCE_PER_M = 0.15, 0.015
_LATERAL_TOLERANCE_M = 0.12  # this close to a silhouette, pose error could make a point appear free


class FreeSpace(NamedTuple):
    """For each cell, the minimum range of the rays that surround it; NaN where none do."""

    grid: Grid
    world_from_isovist: Pose
    timestamp: float
    ranges: np.ndarray  # (rows, cols) float32, m

    @classmethod
    def from_depth(
        cls, grid: Grid, depth: np.ndarray, world_from_isovist: Pose, timestamp: float
    ) -> "FreeSpace":
        max_column_gap = max(round(_MAX_AZIMUTH_GAP_RAD * grid.cols / (2 * np.pi)), 1)
        ranges = _erode_vertically(_erode_horizontally(depth, max_column_gap), grid.elevations)
        return cls(grid, world_from_isovist, timestamp, ranges)

    def classify_points(self, points: np.ndarray) -> np.ndarray:
        """Return UNOBSERVED, OCCLUDED, ON_SURFACE or FREE for (..., 3) world `points`."""
        flat = np.ascontiguousarray(points).reshape(-1, 3)
        states = _classify_points(self.grid.params, self.ranges, self.world_from_isovist, flat)
        return states.reshape(points.shape[:-1])


@compile_inline
def _keep_observed(nearest: np.ndarray, closer: np.ndarray) -> None:
    for col in range(len(nearest)):
        nearest[col] = nearest[col] if np.isnan(closer[col]) else closer[col]


@compile_inline
def _take_minimum(own: np.ndarray, before: np.ndarray, after: np.ndarray, out: np.ndarray) -> None:
    """Write the minimum of the observed values; NaN unless `own` or both neighbors are observed."""
    for col in range(len(out)):
        center, first, second = own[col], before[col], after[col]
        enclosed = np.float32(np.nan) if np.isnan(first) else (first if first < second else second)
        center = first if first < center else center
        center = second if second < center else center
        out[col] = enclosed if np.isnan(center) else center


@compile_kernel
def _erode_horizontally(depth: np.ndarray, max_gap: int) -> np.ndarray:
    cols = depth.shape[1]
    eroded, wrapped = np.empty_like(depth), np.empty(cols + 2 * max_gap, np.float32)
    left, right = np.empty(cols, np.float32), np.empty(cols, np.float32)
    for row in range(len(depth)):
        own, center = depth[row], wrapped[max_gap:]
        for col in range(cols):
            center[col], left[col], right[col] = own[col], np.nan, np.nan
        for col in range(max_gap):
            wrapped[col], center[cols + col] = own[cols - max_gap + col], own[col]
        for gap in range(max_gap, 0, -1):
            _keep_observed(left, wrapped[max_gap - gap :])
            _keep_observed(right, wrapped[max_gap + gap :])
        _take_minimum(own, left, right, eroded[row])
    return eroded


@compile_kernel
def _erode_vertically(depth: np.ndarray, elevations: np.ndarray) -> np.ndarray:
    rows, cols = depth.shape
    eroded, neighbors = np.empty_like(depth), np.empty((2, cols), np.float32)
    for row in range(rows):
        neighbors[:] = np.nan
        for side in range(2):
            step = 2 * side - 1
            for other in range(side * (rows - 1), row, -step):
                gap = abs(elevations[other] - elevations[row])
                if other == row + step or gap < _MAX_ELEVATION_GAP_RAD:
                    _keep_observed(neighbors[side], depth[other])
        _take_minimum(depth[row], neighbors[0], neighbors[1], eroded[row])
    return eroded


@compile_kernel
def _classify_points(
    params: GridParams, free_ranges: np.ndarray, world_from_isovist: Pose, points: np.ndarray
) -> np.ndarray:
    offsets = np.empty((len(points), 3), np.float32)
    for index in range(len(points)):
        for axis in range(3):  # subtracted in float64, which keeps UTM coordinates exact
            offsets[index, axis] = points[index, axis] - world_from_isovist[axis, 3]
    rotation, image = np.zeros((4, 4)), np.empty((3, len(points)), np.float32)
    for row in range(3):
        for col in range(3):
            rotation[row, col] = world_from_isovist[col, row]
    project_points(params, offsets, rotation, image)
    states = np.full(len(points), UNOBSERVED, np.uint8)
    for index in range(len(points)):
        distance = image[2, index]
        if 0 < distance < params.max_range and 0 <= image[0, index] < params.rows:
            ranges, col = free_ranges[int(image[0, index])], int(image[1, index])
            limit = distance + _TOLERANCE_M + _TOLERANCE_PER_M * distance
            if ranges[col] > limit:
                offset = int(min(_LATERAL_TOLERANCE_M / distance, 1.0) * params.cols / (2 * np.pi))
                left, right = ranges[col - offset], ranges[col + offset - params.cols]  # these wrap
                states[index] = UNOBSERVED if left < limit or right < limit else FREE
            elif ranges[col] <= limit:
                states[index] = ON_SURFACE if ranges[col] > 2 * distance - limit else OCCLUDED
    return states
