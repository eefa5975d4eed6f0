"""The cells of a walk that a forecaster would keep out of its memory, since they move."""

import numpy as np

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.tracking import Tracker


def compute_moving_masks(
    grid: Grid, depth: np.ndarray, world_from_isovists: Pose, times_s: np.ndarray
) -> np.ndarray:
    """Return (T, rows, ceil(cols / 8)) packed bits: set where a cell of `depth` is on a track."""
    tracker, frames = Tracker(grid), zip(depth, world_from_isovists, times_s, strict=True)
    return np.stack([np.packbits(tracker.update(*frame)[0], axis=-1) for frame in frames])
