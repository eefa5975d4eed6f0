"""The height of the ground around the sensor, on a grid of 1 m cells in the isovist frame."""

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel

MAX_RANGE_M = 60.0  # of the returns that tracking uses
_RADIUS = int(MAX_RANGE_M) + 1  # cells
_MAX_SLOPE = 0.12
_MAX_STEP_M = 0.1
_SEED_CELL_COUNT = 64
_SEED_TOLERANCE_M = 0.2


@compile_inline
def get_ground_cell(x: np.float32, y: np.float32) -> tuple[np.uint32, np.uint32]:
    return np.uint32(x + np.float32(_RADIUS + 0.5)), np.uint32(y + np.float32(_RADIUS + 0.5))


def estimate_ground(points: np.ndarray) -> np.ndarray:
    """Return the ground's z in each cell, from (N, 3) `points` within MAX_RANGE_M.

    The ground grows outward from the sensor through each cell's lowest return, so reflections
    below it and lower levels beside it have no effect. Where no floor is visible, the lowest
    nearby returns stand in for it.
    """
    lowest = _find_lowest_returns(points)
    for radius in (4, 8, 16, _RADIUS):
        window = slice(_RADIUS - radius, _RADIUS + radius + 1)
        heights = np.sort(lowest[window, window], axis=None)
        count = np.searchsorted(heights, np.float32(np.inf))
        if count >= _SEED_CELL_COUNT:
            break
    return _grow_ground(lowest, heights[count // 4] if count else np.float32(0))


@compile_kernel
def _find_lowest_returns(points: np.ndarray) -> np.ndarray:
    lowest = np.full((2 * _RADIUS + 1, 2 * _RADIUS + 1), np.inf, np.float32)
    for index in range(len(points)):
        cell = get_ground_cell(points[index, 0], points[index, 1])
        lowest[cell] = min(lowest[cell], points[index, 2])
    return lowest


@compile_kernel
def _grow_ground(lowest: np.ndarray, seed_height: np.float32) -> np.ndarray:
    """Each cell continues the inner neighbor that is nearest to an accepted return."""
    ground, tolerances = np.full_like(lowest, seed_height), np.full_like(lowest, np.inf)
    tolerances[_RADIUS, _RADIUS] = _SEED_TOLERANCE_M
    for row_step, col_step in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
        for row in range(_RADIUS, _RADIUS + row_step * _RADIUS, row_step):
            for col in range(_RADIUS, _RADIUS + col_step * _RADIUS, col_step):
                if row == _RADIUS and col == _RADIUS:
                    continue
                inner = (row - row_step, col)
                if tolerances[row, col - col_step] < tolerances[inner]:
                    inner = (row, col - col_step)
                height, tolerance = ground[inner], tolerances[inner] + _MAX_SLOPE
                if abs(lowest[row, col] - height) < tolerance:
                    height, tolerance = lowest[row, col], _MAX_STEP_M
                ground[row, col], tolerances[row, col] = height, tolerance
    return ground
