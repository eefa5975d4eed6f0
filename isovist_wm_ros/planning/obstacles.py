"""Where a circular robot touches static obstacles, and when it touches moving ones."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from isovist_wm_ros.isovist.jit import compile_kernel
from isovist_wm_ros.mapping import OCCUPIED, MapWindow
from isovist_wm_ros.tracking import Track

SWEEP_SPACING_M = 0.15
MAX_SWEEP_LENGTH_M = 50.0
_APPROACH_TOLERANCE_M = 0.02  # the ripple of the distance along a row of cell centers


def find_obstacle_points(window: MapWindow) -> np.ndarray:
    """Return the (N, 2) world coordinates of the occupied cells' centers."""
    rows, cols = np.divmod(np.flatnonzero(window.occupancy == OCCUPIED), len(window.occupancy))
    return window.origin_xy + (np.column_stack([cols, rows]) + 0.5) * window.resolution


def build_obstacle_tree(xy: np.ndarray) -> KDTree:
    """Return an index of (N, 2) points, with the options that build it fastest."""
    return KDTree(xy, leafsize=32, balanced_tree=False, compact_nodes=False)


def find_contacts(obstacle_distances: np.ndarray, robot_radius: float) -> np.ndarray:
    """Return the (N,) mask of a path's samples at which the robot touches an obstacle.

    A robot that starts within `robot_radius` of one may move along it or away from it.
    """
    return obstacle_distances < min(robot_radius, obstacle_distances[0] - _APPROACH_TOLERANCE_M)


def compute_track_intervals(
    tracks: Sequence[Track], xy: np.ndarray, margin_m: float, growth_m_s: float = 0.0
) -> np.ndarray:
    """Return the (2, tracks, N) seconds at which each track reaches and leaves (N, 2) points.

    A track is its box at constant velocity, widened by `margin_m` and by `growth_m_s` per second.
    The first time is +inf for a point that it never covers.
    """
    boxes = np.array(
        [(*track.position[:2], *track.velocity[:2], *track.size[:2], track.yaw) for track in tracks]
    )
    points = np.ascontiguousarray(xy, np.float64)
    return _intersect_boxes(boxes.reshape(-1, 7), points, float(margin_m), float(growth_m_s))


def sample_swept_points(tracks: Sequence[Track], horizon_s: float) -> np.ndarray:
    """Return (N, 2) world points that fill the ground covered by `tracks` within `horizon_s`."""
    clouds = [np.empty((0, 2))]
    for track in tracks:
        rotation, velocity = np.exp(1j * track.yaw), complex(*track.velocity[:2])
        duration_s = min(horizon_s, MAX_SWEEP_LENGTH_M / max(abs(velocity), 1e-9))
        travel = duration_s * velocity / rotation
        along, across = (
            np.arange(min(shift, 0) - size / 2, max(shift, 0) + size / 2, SWEEP_SPACING_M)
            for shift, size in zip((travel.real, travel.imag), track.size[:2], strict=True)
        )
        offsets = rotation * np.add.outer(along, 1j * across).ravel()
        xy = track.position[:2] + np.column_stack([offsets.real, offsets.imag])
        entry_times = compute_track_intervals([track], xy, margin_m=1e-6)[0, 0]
        clouds.append(xy[entry_times <= duration_s])
    return np.vstack(clouds)


@compile_kernel
def _intersect_boxes(
    boxes: np.ndarray, xy: np.ndarray, margin_m: float, growth_m_s: float
) -> np.ndarray:
    intervals = np.empty((2, len(boxes), len(xy)))
    for box in range(len(boxes)):
        x, y, vx, vy, length, width, yaw = boxes[box]
        cos, sin = np.cos(yaw), np.sin(yaw)
        sides = (cos, sin, length), (-cos, -sin, length), (-sin, cos, width), (sin, -cos, width)
        for index in range(len(xy)):
            entry_s, exit_s = 0.0, np.inf
            for nx, ny, size in sides:  # the point is inside a side while gap <= rate × time
                gap = nx * (xy[index, 0] - x) + ny * (xy[index, 1] - y) - size / 2 - margin_m
                rate = nx * vx + ny * vy + growth_m_s
                if gap > 0:
                    entry_s = max(entry_s, gap / rate if rate > 0 else np.inf)
                elif rate < 0:
                    exit_s = min(exit_s, gap / rate)
            intervals[0, box, index] = entry_s if entry_s <= exit_s else np.inf
            intervals[1, box, index] = exit_s
    return intervals
