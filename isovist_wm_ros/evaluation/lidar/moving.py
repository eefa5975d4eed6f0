"""Scores on the rays that end on a moving object, and the constant-velocity baseline."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from isovist_wm_ros.evaluation.lidar.boxes import get_world_points, is_in_box
from isovist_wm_ros.evaluation.metrics import FALSE_FREE_MARGIN_M, SumAndCount, sum_and_count
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.sensing.messages import SECOND_NS
from isovist_wm_ros.tracking import Track

MOVING_METHODS = ("model", "static", "constant_velocity")
POINT_RADIUS_M = 0.2  # a ray that passes this near to an extrapolated point hits it


def score_moving_rays(
    true_ranges: np.ndarray,
    ranges: np.ndarray,
    lower: np.ndarray | None = None,
    upper: np.ndarray | None = None,
) -> dict[str, SumAndCount]:
    """Return the miss rate, the L1 error and, given bounds, the coverage, for (N,) meters."""
    error = ranges - true_ranges
    scores = {"miss_rate": error > FALSE_FREE_MARGIN_M, "mae": np.abs(error)}
    if lower is not None and upper is not None:
        scores["coverage"] = (lower <= true_ranges) & (true_ranges <= upper)
    return {name: sum_and_count(values) for name, values in scores.items()}


def extrapolate_tracks(
    frame: IsovistFrame,
    tracks: Sequence[Track],
    target: IsovistFrame,
    directions: np.ndarray,
    static_ranges: np.ndarray,
) -> np.ndarray:
    """Return (N,) `static_ranges` with the points of each track moved at its constant velocity.

    `directions` are (N, 3) unit vectors in `target`, of which only the pose and stamp are used. A
    moved point replaces a static range that is farther or that ends on a track's previous box.
    """
    horizon_s = (target.stamp_ns - frame.stamp_ns) / SECOND_NS
    world_from_target = target.world_from_isovist
    origin, world_directions = world_from_target[:3, 3], directions @ world_from_target[:3, :3].T
    points, static_points = (
        get_world_points(frame),
        origin + world_directions * static_ranges[:, None],
    )
    object_ranges, is_stale = np.full(len(directions), np.inf), np.zeros(len(directions), bool)
    for track in tracks:
        box = track.position, track.size, track.yaw
        is_stale |= is_in_box(static_points, *box)
        offsets = points[is_in_box(points, *box)] + horizon_s * track.velocity - origin
        if len(offsets):
            ranges = np.linalg.norm(offsets, axis=1).clip(min=POINT_RADIUS_M)
            chords, indices = KDTree(offsets / ranges[:, None]).query(
                world_directions, distance_upper_bound=POINT_RADIUS_M / np.median(ranges)
            )
            is_hit = np.isfinite(chords)
            object_ranges[is_hit] = np.minimum(object_ranges[is_hit], ranges[indices[is_hit]])
    is_replaced = np.isfinite(object_ranges) & (is_stale | (object_ranges < static_ranges))
    return np.where(is_replaced, object_ranges, static_ranges)
