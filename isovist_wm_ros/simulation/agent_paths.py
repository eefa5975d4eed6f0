"""Paths that a person or vehicle of a given size can follow without touching anything static."""

from itertools import combinations

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

from isovist_wm_ros.scenes.free_space import UP, has_line_of_sight
from isovist_wm_ros.scenes.routes import compute_arc_lengths, compute_left_normals, interpolate_rows
from isovist_wm_ros.scenes.scene import Scene
from isovist_wm_ros.simulation.primitives import HALF_X, HALF_Y, X, Y, Z, find_contacts

_WALL_PROBE_HEIGHT_M = 0.18  # above a curb, and below the lowest wall
_BODY_MARGIN_M = 0.08  # covers the poses between two path points
_MAX_STEP_HEIGHT_M = 0.15  # between two path points
_MAX_OBSTACLE_CENTER_HEIGHT_M = 2.2  # higher clutter, such as a tree's crown, is overhead
_PREFERRED_WALL_GAP_M = 0.3
_REPULSION_ITERATION_COUNT = 6
_PROBE_ANGLES = np.arange(16) * np.pi / 8
_PROBE_DIRECTIONS = np.column_stack([np.cos(_PROBE_ANGLES), np.sin(_PROBE_ANGLES), np.zeros(16)])


def resample_path(path: np.ndarray, spacing_m: float) -> np.ndarray:
    """Return at least two evenly spaced points, about `spacing_m` apart, on an (N, 3) polyline."""
    arc_lengths = compute_arc_lengths(path)
    distances = np.linspace(0, arc_lengths[-1], int(arc_lengths[-1] / spacing_m) + 2)
    return interpolate_rows(distances, arc_lengths, path)


def compute_headings(path: np.ndarray) -> np.ndarray:
    """Return the (N,) unwrapped direction of travel in radians along an (N, 3) polyline."""
    dx, dy, _ = np.gradient(path, axis=0).T
    return np.unwrap(np.arctan2(dy, dx))


def offset_path(path: np.ndarray, left_offsets_m: np.ndarray) -> np.ndarray:
    """Return the (N, 3) `path` moved left by (N,) offsets, without the loops at inner corners."""
    points = path + left_offsets_m[:, None] * compute_left_normals(path)
    is_valid = KDTree(path).query(points)[0] >= 0.95 * np.abs(left_offsets_m)
    is_valid[[0, -1]] = True
    return points[is_valid]


def smooth_path(
    scene: Scene, path: np.ndarray, half_width_m: float, turn_radius_m: float, spacing_m: float
) -> np.ndarray:
    """Return `path` with rounded corners, moved away from walls and onto the ground."""
    path = resample_path(path, spacing_m)
    sigma = turn_radius_m / spacing_m
    path = gaussian_filter1d(path, sigma, axis=0, mode="nearest")
    for _ in range(_REPULSION_ITERATION_COUNT):
        ranges = scene.cast(path[:, None] + 2 * _WALL_PROBE_HEIGHT_M * UP, _PROBE_DIRECTIONS)
        penetrations = (half_width_m + _PREFERRED_WALL_GAP_M - ranges).clip(0)
        if not penetrations.any():
            break
        displacements = -0.4 * penetrations @ _PROBE_DIRECTIONS
        path += gaussian_filter1d(displacements, sigma, axis=0, mode="nearest")
    path = resample_path(path, spacing_m)
    drop = scene.cast(path + UP, -UP)
    path[:, 2] += np.where(drop < 2, 1 - drop, 0)
    return path


def is_beside_route(scene: Scene, route: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of ground `points` that no wall, however low, separates from `route`."""
    nearest = route[KDTree(route).query(points)[1]]
    probe_offset = _WALL_PROBE_HEIGHT_M * UP
    return has_line_of_sight(scene, nearest + probe_offset, points + probe_offset)


def is_clear_of_scene(scene: Scene, path: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of `path` points at which a box stands on the ground, free of walls.

    `size` is the box's length, width and height in meters. The box faces along the path.
    """
    half_length, half_width = size[:2] / 2 + _BODY_MARGIN_M
    tangents = np.gradient(path, axis=0)
    forward = half_length * tangents / np.linalg.norm(tangents, axis=1, keepdims=True).clip(1e-9)
    left = half_width * compute_left_normals(path)
    corners = path + np.array([forward + left, forward - left, -forward - left, left - forward])
    # The footprint's four sides and two diagonals. A long box needs more ground clearance.
    starts, ends = corners[np.transpose(list(combinations(range(4), 2)))]
    heights = np.linspace(_WALL_PROBE_HEIGHT_M + 0.02 * half_length, size[2], 3)
    offsets = heights[:, None, None, None] * UP
    is_clear = has_line_of_sight(scene, starts + offsets, ends + offsets).all(axis=(0, 1))
    is_supported = scene.cast(path + UP, -UP) < 1 + _MAX_STEP_HEIGHT_M
    return is_clear & is_supported & (np.abs(tangents[:, 2]) < _MAX_STEP_HEIGHT_M / 2)


def is_clear_of_clutter(primitives: np.ndarray, path: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of `path` points at which a box of `size` touches no primitive."""
    half_length, half_width = size[:2] / 2
    minimum, maximum = path.min(axis=0), path.max(axis=0)
    reach = (primitives[:, HALF_X] + primitives[:, HALF_Y] + size[0])[:, None]
    centers = primitives[:, [X, Y]]
    is_near = ((centers > minimum[:2] - reach) & (centers < maximum[:2] + reach)).all(axis=1)
    is_near &= primitives[:, Z] < maximum[2] + _MAX_OBSTACLE_CENTER_HEIGHT_M

    # Cubes of the box's width at its rear, center and front, raised above curbs and grass.
    forward = np.cross(compute_left_normals(path), UP) * max(half_length - half_width, 0)
    points = path + (half_width + 0.4) * UP + np.multiply.outer([-1, 0, 1], forward)
    _, is_blocked = find_contacts(primitives[is_near], points.reshape(-1, 3), half_width)
    return np.asarray(~is_blocked.reshape(3, -1).any(axis=0))
