"""Rasterization of the surfels of one isovist at another pose."""

from typing import NamedTuple

import numpy as np

from isovist_wm_ros.isovist.grid import Grid
from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.isovist.poses import Pose, compute_relative_pose, get_heading
from isovist_wm_ros.isovist.projection import GridParams, project_points
from isovist_wm_ros.isovist.surfels import (
    MAX_RANGE_RATIO,
    Surfels,
    add_vectors,
    dot,
    fit_surfels,
    get_vector,
    rotate_vector,
    scale_vector,
)

_CELL_EXTENT = 0.53  # slightly over half a cell, so that no cracks open between surfels
_MERGE_TOLERANCE = np.float32(0.03)  # relative difference in range within one surface
RANGE, UNCERTAINTY, OFFSET, SOURCE, NORMAL = range(5)  # a fragment's fields; the normal takes three


class Fragments(NamedTuple):
    """For each cell of the target, the distinct surfaces that its ray meets, nearest first."""

    counts: np.ndarray  # (cells,)
    fields: np.ndarray  # (slots, cells, 7)


@compile_kernel
def allocate_fragments(grid: GridParams, slot_count: int) -> Fragments:
    cell_count = grid.rows * grid.cols
    return Fragments(
        np.zeros(cell_count, np.int32), np.empty((slot_count, cell_count, 7), np.float32)
    )


@compile_inline
def _compute_bounding_box(
    projected: np.ndarray, first: int, rows: int, cols: int
) -> tuple[int, int, int, int]:
    """Return the half-open row and column bounds of a surfel's corners. Columns may wrap."""
    top = bottom = projected[0, first]
    left = right = np.float32(0)
    for corner in range(first + 1, first + 4):
        top, bottom = min(top, projected[0, corner]), max(bottom, projected[0, corner])
        shift = projected[1, corner] - projected[1, first]
        shift -= np.float32(cols) * np.rint(shift / np.float32(cols))
        left, right = min(left, shift), max(right, shift)
    width_fraction = (right - left) / np.float32(cols)
    curvature_margin = (
        np.float32(2 * rows) * width_fraction * width_fraction
    )  # edges curve toward the poles
    top, bottom = top - curvature_margin, bottom + curvature_margin
    if width_fraction > 0.4:  # the surfel covers a pole
        left, right = np.float32(0), np.float32(cols)
        top, bottom = (np.float32(0), bottom) if top + bottom < rows else (top, np.float32(rows))
    half = np.float32(0.5)
    return (
        max(int(np.ceil(top - half)), 0),
        min(int(np.floor(bottom + half)), rows),
        int(np.ceil(projected[1, first] + left - half)),
        int(np.floor(projected[1, first] + right + half)),
    )


@compile_kernel
def rasterize_surfels(
    grid: GridParams,
    surfels: Surfels,
    target_from_source: Pose,
    fragments: Fragments,
    source: int,
    uncertainty_offset: float,
) -> None:
    """Insert the surfels into `fragments`. Of two on one surface, the less uncertain is kept.

    A fragment's uncertainty is its approximate distance in m from a measured point, plus
    `uncertainty_offset`.
    """
    rows, cols, rays = grid.rows, grid.cols, grid.directions.reshape(-1, 3)
    counts, fields = fragments
    axes, horizontals, verticals, normals, plane_distances, ranges, extents, corners = surfels
    projected = np.empty((3, len(corners)), np.float32)
    project_points(grid, corners, target_from_source, projected)
    matrix = target_from_source.astype(np.float32)
    target_origin = (
        -matrix[0, 3],
        -matrix[1, 3],
        -matrix[2, 3],
    )  # relative to the source, on target axes
    pitch = np.float32(2 * np.pi / cols)
    for i in range(len(ranges)):
        top, bottom, left, right = _compute_bounding_box(projected, 4 * i, rows, cols)
        if top >= bottom or left >= right:
            continue
        normal, axis = (
            rotate_vector(matrix, get_vector(normals, i)),
            rotate_vector(matrix, get_vector(axes, i)),
        )
        horizontal, vertical = (
            rotate_vector(matrix, get_vector(horizontals, i)),
            rotate_vector(matrix, get_vector(verticals, i)),
        )
        plane_offset = plane_distances[i] - dot(normal, target_origin)
        spacing = ranges[i] * pitch * np.float32(1 if extents[i] > 0.6 else 0.2)
        for row in range(top, bottom):
            for col in range(left, right):
                cell = np.uint32(row * cols + col + cols * ((col < 0) - (col >= cols)))
                ray = get_vector(rays, cell)
                distance = plane_offset / dot(normal, ray)
                hit = add_vectors(target_origin, scale_vector(ray, distance))
                axial_distance = dot(hit, axis)
                offset = max(abs(dot(hit, horizontal)), abs(dot(hit, vertical))) / axial_distance
                is_inside = (
                    0 < axial_distance < MAX_RANGE_RATIO * ranges[i] and offset <= extents[i]
                )
                if not (is_inside and distance > 0):
                    continue
                uncertainty = offset * spacing + np.float32(uncertainty_offset)
                count, slot = counts[cell], 0
                margin = _MERGE_TOLERANCE * distance
                while slot < count and fields[slot, cell, RANGE] < distance - margin:
                    slot += 1
                if slot < count and fields[slot, cell, RANGE] < distance + margin:
                    if uncertainty >= fields[slot, cell, UNCERTAINTY]:
                        continue
                elif slot < len(fields):
                    counts[cell] = min(count + 1, len(fields))
                    for shifted_slot in range(counts[cell] - 1, slot, -1):
                        for field in range(7):
                            fields[shifted_slot, cell, field] = fields[
                                shifted_slot - 1, cell, field
                            ]
                else:
                    continue
                fields[slot, cell, RANGE], fields[slot, cell, UNCERTAINTY] = distance, uncertainty
                fields[slot, cell, OFFSET], fields[slot, cell, SOURCE] = offset, source
                for k in range(3):
                    fields[slot, cell, NORMAL + k] = normal[k]


def reproject(
    grid: Grid, depth: np.ndarray, world_from_source: Pose, world_from_target: Pose
) -> np.ndarray:
    """Return the depth image of the source's surfaces at the target; NaN where a ray hits none."""
    surfels = fit_surfels(grid.params, grid.as_depth(depth), _CELL_EXTENT)
    fragments = allocate_fragments(grid.params, 1)
    target_from_source = compute_relative_pose(world_from_target, world_from_source)
    rasterize_surfels(grid.params, surfels, target_from_source, fragments, 0, 0.0)
    nearest = np.where(fragments.counts > 0, fragments.fields[0, :, RANGE], np.float32(np.nan))
    nearest[nearest > grid.max_range] = np.inf
    return nearest.reshape(grid.shape)


def compute_column_shift(grid: Grid, target_from_source: Pose) -> int:
    """Return the offset from a target column to the source column with the same direction."""
    return round(float(get_heading(target_from_source)) * grid.cols / (2 * np.pi))


def rotate_depth_image(grid: Grid, depth: np.ndarray, target_from_source: Pose) -> np.ndarray:
    """Return the source's depth image at the target's heading, ignoring the translation."""
    return np.roll(depth, -compute_column_shift(grid, target_from_source), axis=1)


def compute_reprojection_baseline(
    grid: Grid, depth: np.ndarray, world_from_source: Pose, world_from_target: Pose
) -> np.ndarray:
    """Return the reprojected depth image with its holes filled: a forecast without learning.

    A hole in the sky or the ground takes the source's value in that direction. Any other hole
    takes the value of the nearest filled cell.
    """
    forecast = reproject(grid, depth, world_from_source, world_from_target)
    if not np.isnan(depth).any():  # in a real scan, no return does not imply open sky
        rotated = rotate_depth_image(
            grid, depth, compute_relative_pose(world_from_target, world_from_source)
        )
        is_sky_or_ground = np.isposinf(rotated) | (grid.elevations[:, None] < 0)
        np.copyto(forecast, rotated, where=np.isnan(forecast) & is_sky_or_ground)
    return fill_holes(forecast)


def fill_holes(depth: np.ndarray) -> np.ndarray:
    """Return `depth` with each NaN replaced by the nearest value; +inf if all are NaN."""
    from scipy.ndimage import distance_transform_edt  # slow to import, and nodes never need it

    holes = np.isnan(depth)
    if holes.all():
        return np.full_like(depth, np.inf)
    return depth[tuple(distance_transform_edt(holes, return_distances=False, return_indices=True))]
