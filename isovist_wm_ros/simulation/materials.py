"""Procedural LiDAR materials for an untextured mesh: varying reflectivity, and windows in walls.

Every property is a function of position, so a wall is consistent between poses.
"""

import math

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.simulation.primitives import hash_to_unit_interval

_FACADE_LENGTH_M = 17.0  # length of wall with one window layout


@compile_kernel
def shade_mesh_hits(
    center: np.ndarray,
    offsets: np.ndarray,
    directions: np.ndarray,
    normals: np.ndarray,
    ranges: np.ndarray,
    window_fraction: float,
    ground_height_m: float,
    seed: int,
) -> np.ndarray:
    """Return each ray's (N,) return intensity, and extend the `ranges` of rays through a window.

    `window_fraction` of the walls have windows, in stories that start at `ground_height_m`.
    """
    intensities = np.zeros(len(ranges), np.float32)
    ground_reflectivity = 0.08 + 0.25 * hash_to_unit_interval(seed, 0, 0)
    for ray in range(len(ranges)):
        if not math.isfinite(ranges[ray]):
            continue
        dx, dy, dz = directions[ray, 0], directions[ray, 1], directions[ray, 2]
        nx, ny, nz = normals[ray, 0], normals[ray, 1], normals[ray, 2]
        x = center[0] + offsets[ray, 0] + ranges[ray] * dx
        y = center[1] + offsets[ray, 1] + ranges[ray] * dy
        z = center[2] + offsets[ray, 2] + ranges[ray] * dz - ground_height_m
        incidence = max(abs(nx * dx + ny * dy + nz * dz), 1e-3)
        if abs(nz) > 0.3:
            variation = hash_to_unit_interval(math.floor(x / 7), math.floor(y / 7), seed)
            intensities[ray] = ground_reflectivity * (0.6 + 1.2 * variation**2) * incidence
            continue

        along = nx * y - ny * x
        plane_seed = math.floor((nx * x + ny * y) / 1.37 + 0.31) + 997 * math.floor(9.1 * nx + 0.37)
        wall_seed = int(
            1e6 * hash_to_unit_interval(plane_seed, math.floor(along / _FACADE_LENGTH_M), seed)
        )
        reflectivity = 0.12 + 0.6 * hash_to_unit_interval(wall_seed, 0, 0)
        if hash_to_unit_interval(wall_seed, 1, 0) < window_fraction:
            extra_range, attenuation = _intersect_window(
                wall_seed, along, z, nx * dy - ny * dx, dz, incidence
            )
            ranges[ray] += extra_range
            reflectivity *= attenuation
        intensities[ray] = reflectivity * incidence
    return intensities


@compile_inline
def _intersect_window(
    wall_seed: int,
    along: float,
    height: float,
    direction_along: float,
    direction_up: float,
    direction_inward: float,
) -> tuple[float, float]:
    """Return the added range in m and the intensity factor of a ray at this point of a wall."""
    bay_width = 1.8 + 2.7 * hash_to_unit_interval(wall_seed, 2, 0)
    story_height = 2.9 + 0.9 * hash_to_unit_interval(wall_seed, 3, 0)
    column, floor = math.floor(along / bay_width), math.floor(height / story_height)
    offset_along = along - (column + 0.5) * bay_width
    offset_up = height - (floor + 0.55) * story_height
    is_shop = floor == 0 and hash_to_unit_interval(wall_seed, 4, 0) < 0.4
    half_width = bay_width * (
        0.44 if is_shop else 0.15 + 0.28 * hash_to_unit_interval(wall_seed, 5, 0)
    )
    half_height = story_height * (
        0.38 if is_shop else 0.18 + 0.16 * hash_to_unit_interval(wall_seed, 6, 0)
    )
    if floor < 0 or abs(offset_along) > half_width or abs(offset_up) > half_height:
        return 0.0, 1.0

    recess = 0.08 + 0.3 * hash_to_unit_interval(wall_seed, 7, 0)
    jamb_range = _compute_exit_distance(offset_along, direction_along, half_width)
    frame_range = min(jamb_range, _compute_exit_distance(offset_up, direction_up, half_height))
    if frame_range < recess / direction_inward:
        return frame_range, 1.0
    interior_variate = 0.5 * (
        hash_to_unit_interval(wall_seed, column, floor + 8)
        + hash_to_unit_interval(wall_seed, 8, -1)
    )
    if interior_variate < 0.45:  # a window blind
        return recess / direction_inward, 0.6
    if interior_variate > 0.68 or direction_inward < 0.35:  # specular reflection off the glass
        return 0.0, 0.0
    back_wall_range = (
        1.0 + 6.0 * hash_to_unit_interval(wall_seed, column, -floor - 2)
    ) / direction_inward
    side_wall_range = min(
        _compute_exit_distance(offset_along, direction_along, bay_width),
        _compute_exit_distance(offset_up, direction_up, story_height / 2),
    )
    return min(back_wall_range, side_wall_range), 0.35


@compile_inline
def _compute_exit_distance(position: float, direction: float, half_size: float) -> float:
    return (half_size - (position if direction > 0 else -position)) / max(abs(direction), 1e-6)
