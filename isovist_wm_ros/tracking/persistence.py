"""A world-frame record of how long each plan position has been occupied."""

import numpy as np

from isovist_wm_ros.isovist.jit import compile_kernel

_CELL_SIZE_M = 0.25
_WIDTH = 512  # cells; indices wrap around, at more than twice the range of tracking
_MIN_DURATION_S = 0.95
_MAX_GAP_S = 1.25


class PersistenceGrid:
    """Separates structure that has stayed in one position from the objects that pass close by."""

    def __init__(self) -> None:
        self._intervals = np.full((_WIDTH, _WIDTH, 2), -np.inf)  # first and last timestamp

    def add_pillars(self, pillars: np.ndarray, timestamp: float) -> None:
        """Record the positions of `pillars` as occupied at `timestamp`."""
        _extend_intervals(self._intervals, pillars, timestamp)

    def is_persistent(self, pillars: np.ndarray, timestamp: float) -> np.ndarray:
        """Return whether a cell next to each pillar has been occupied for the last second."""
        return _has_long_interval(self._intervals, pillars, timestamp)


@compile_kernel
def _extend_intervals(intervals: np.ndarray, pillars: np.ndarray, timestamp: float) -> None:
    for index in range(len(pillars)):
        row = int(np.floor(pillars[index].xy[0] / _CELL_SIZE_M)) % _WIDTH
        col = int(np.floor(pillars[index].xy[1] / _CELL_SIZE_M)) % _WIDTH
        if timestamp - intervals[row, col, 1] > _MAX_GAP_S:
            intervals[row, col, 0] = timestamp
        intervals[row, col, 1] = timestamp


@compile_kernel
def _has_long_interval(intervals: np.ndarray, pillars: np.ndarray, timestamp: float) -> np.ndarray:
    result = np.zeros(len(pillars), np.bool_)
    for index in range(len(pillars)):
        first_row = int(np.floor(pillars[index].xy[0] / _CELL_SIZE_M - 0.5))
        first_col = int(np.floor(pillars[index].xy[1] / _CELL_SIZE_M - 0.5))
        for row in (first_row % _WIDTH, (first_row + 1) % _WIDTH):
            for col in (first_col % _WIDTH, (first_col + 1) % _WIDTH):
                first, last = intervals[row, col, 0], intervals[row, col, 1]
                result[index] |= timestamp - last <= _MAX_GAP_S and last - first >= _MIN_DURATION_S
    return result
