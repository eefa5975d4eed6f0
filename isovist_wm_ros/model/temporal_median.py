"""For a stationary sensor, a median over time is more precise than any reprojection."""

from collections.abc import Sequence

import numpy as np

from isovist_wm_ros.isovist import get_heading
from isovist_wm_ros.isovist.frames import Forecast
from isovist_wm_ros.isovist.jit import compile_kernel
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.model.keyframes import MemoryFrame

_MAX_OFFSET_M, _MAX_TURN_RAD = 0.01, np.radians(0.1)  # between two poses that count as one
_MIN_FRAME_COUNT = 3


def apply_temporal_median(
    forecast: Forecast, recent_frames: Sequence[MemoryFrame], memory_from_targets: Pose
) -> None:
    """Update (..., rows, cols) `forecast` in place, at the poses where the sensor has stayed.

    A cell's range becomes its median over those frames, if that is a return. The interval includes
    it, and also the newest frame's return, which may be an object that has just appeared.
    """
    pose_vectors = np.array([frame.pose_vector for frame in recent_frames])
    offsets = memory_from_targets[..., None, :3, 3] - pose_vectors[:, :3]
    turns = np.asarray(get_heading(memory_from_targets))[..., None] - pose_vectors[:, 3]
    is_same = np.linalg.norm(offsets, axis=-1) < _MAX_OFFSET_M
    is_same &= np.cos(turns) > np.cos(_MAX_TURN_RAD)
    frame_counts = is_same.cumprod(axis=-1).sum(axis=-1)  # consecutive, from the newest
    for count in np.unique(frame_counts[frame_counts >= _MIN_FRAME_COUNT]):
        depths = np.stack([frame.depth for frame in list(recent_frames)[:count]])
        medians = _compute_medians(depths)
        for index in map(tuple, np.argwhere(frame_counts == count)):
            depth, lower, upper = (images[index] for images in forecast)
            _replace_ranges(medians, depths[0], depth, lower, upper)


@compile_kernel
def _compute_medians(depths: np.ndarray) -> np.ndarray:
    """Return the lower median of the observed values of (T, rows, cols) `depths`, or else +inf."""
    frame_count, rows, cols = depths.shape
    medians, balances = np.full((rows, cols), np.inf, np.float32), np.empty(cols, np.int32)
    for row in range(rows):
        out = medians[row]
        for frame in range(frame_count):
            values, balances[:] = depths[frame, row], 0
            for other in range(frame_count):
                others = depths[other, row]
                for col in range(cols):
                    balances[col] += (others[col] <= values[col]) - (others[col] > values[col])
            for col in range(cols):
                value, median = values[col], out[col]
                out[col] = value if (balances[col] >= 0) & (value < median) else median
    return medians


@compile_kernel
def _replace_ranges(
    medians: np.ndarray, newest: np.ndarray, depth: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> None:
    for row in range(len(depth)):
        for col in range(depth.shape[1]):
            value = medians[row, col] if medians[row, col] < np.inf else depth[row, col]
            nearest = newest[row, col] if newest[row, col] < value else value
            depth[row, col] = value
            lower[row, col] = min(lower[row, col], nearest)
            upper[row, col] = max(upper[row, col], value)
