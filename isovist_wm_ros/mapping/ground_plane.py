"""The plane of the ground around the sensor, where segmentation starts in every direction.

A plane is (height, x slope, y slope) in the isovist's frame.
"""

import math

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel

_SAMPLED_COLUMN_COUNT = 64
_SAMPLES_PER_COLUMN = 4
_SAMPLE_SPACING_M = 0.5
_HYPOTHESIS_COUNT = 24
_MIN_INLIER_FRACTION = 0.4  # for a fitted plane to replace the level one
_MIN_BASE_FRACTION = 0.1  # of samples at the base's height, for the base to be on the ground


@compile_kernel
def sample_low_returns(depth: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return (N, 3) of the lowest returns in each direction, spread out in distance."""
    rows, cols = depth.shape
    sector_size = max(cols // _SAMPLED_COLUMN_COUNT, 1)
    samples, count = np.empty((cols * _SAMPLES_PER_COLUMN, 3)), 0
    for sector_start in range(0, cols, sector_size):
        first_index = count
        for col in range(sector_start, min(sector_start + min(sector_size, 4), cols)):
            min_range, previous_row = 0.0, -1
            for row in range(rows - 1, -1, -1):
                if directions[row, 0, 2] >= 0 or count == first_index + _SAMPLES_PER_COLUMN:
                    break
                if not 0 < depth[row, col] < np.inf:
                    continue
                if previous_row >= 0 and depth[previous_row, col] > min_range:
                    previous_range = depth[previous_row, col]
                    for axis in range(3):
                        samples[count, axis] = directions[previous_row, col, axis] * previous_range
                    rise = directions[row, col, 2] * depth[row, col] - samples[count, 2]
                    if rise < abs(depth[row, col] - previous_range):  # it is not on a wall
                        min_range, count = previous_range + _SAMPLE_SPACING_M, count + 1
                previous_row = row
            if count > first_index:
                break
    return samples[:count]


@compile_kernel
def estimate_ground_height(samples: np.ndarray, base_z: float, max_slope: float) -> float:
    """Return the height of the ground under the sensor, at most `base_z`, or NaN if unobserved.

    The base frame may be above the ground, as on an axle. It is taken to be on the ground even if
    few samples agree, because most of the view from a platform's edge is of the level below.
    """
    (height, x_slope, y_slope), inlier_count = _fit_plane(samples, np.nan, max_slope)
    base_count = max(
        _count_inliers(samples, base_z, 0.0, 0.0), _count_inliers(samples, base_z, x_slope, y_slope)
    )
    if base_count > _MIN_BASE_FRACTION * len(samples):
        return base_z
    is_valid = inlier_count > _MIN_INLIER_FRACTION * len(samples) and height < base_z
    return height if is_valid else np.nan


@compile_kernel
def estimate_ground_slope(
    samples: np.ndarray, ground_z: float, max_slope: float
) -> tuple[float, float]:
    """Return the x and y slopes of the ground plane through (0, 0, `ground_z`)."""
    (_, x_slope, y_slope), inlier_count = _fit_plane(samples, ground_z, max_slope)
    if inlier_count > _MIN_INLIER_FRACTION * len(samples):
        return x_slope, y_slope
    return 0.0, 0.0


@compile_kernel
def _fit_plane(
    samples: np.ndarray, height: float, max_slope: float
) -> tuple[tuple[float, float, float], int]:
    """Return the best plane by deterministic RANSAC, and its inlier count. `height` may be NaN."""
    count, is_anchored = len(samples), not math.isnan(height)
    best_plane, best_count = (height, 0.0, 0.0), _count_inliers(samples, height, 0.0, 0.0)
    for hypothesis in range(_HYPOTHESIS_COUNT if count >= 3 else 0):
        first = hypothesis * count // _HYPOTHESIS_COUNT
        stride = count // (3 + hypothesis % 3 * 2) + 1
        third = samples[(first + 2 * stride) % count]
        x, y, z = (0.0, 0.0, height) if is_anchored else (third[0], third[1], third[2])
        a, b = samples[first], samples[(first + stride) % count]
        ax, ay, az, bx, by, bz = a[0] - x, a[1] - y, a[2] - z, b[0] - x, b[1] - y, b[2] - z
        determinant = ax * by - ay * bx
        x_slope, y_slope = (az * by - ay * bz) / determinant, (ax * bz - az * bx) / determinant
        if math.hypot(x_slope, y_slope) <= max_slope:
            plane = (z - x_slope * x - y_slope * y, x_slope, y_slope)
            inlier_count = _count_inliers(samples, plane[0], x_slope, y_slope)
            if inlier_count > 1.05 * best_count:
                best_plane, best_count = plane, inlier_count
    return best_plane, best_count


@compile_inline
def _count_inliers(samples: np.ndarray, height: float, x_slope: float, y_slope: float) -> int:
    count = 0
    for index in range(len(samples)):
        x, y, z = samples[index, 0], samples[index, 1], samples[index, 2]
        tolerance = 0.025 + 0.006 * math.sqrt(x * x + y * y)
        count += abs(z - height - x_slope * x - y_slope * y) < tolerance
    return count
