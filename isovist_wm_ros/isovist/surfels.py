"""Surfels: one small oriented surface element for each finite cell of a depth image."""

from typing import NamedTuple

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.isovist.projection import GridParams, Vector

MAX_GAP_RAD = np.radians(3.2)  # surfels bridge unobserved gaps up to this wide, as between beams
MAX_RANGE_RATIO = np.float32(3.0)  # a surfel at a grazing angle ends at this multiple of its range
_COPLANAR_ERROR = 0.012  # relative error in inverse depth below which three cells lie on one plane
_MAX_SURFACE_STEP = 0.15  # relative step in depth below which two cells may still be one surface
_NO_FIT = np.float32(9.0)


class Surfels(NamedTuple):
    """A surfel is the part of a plane within a small rectangle of directions from the source.

    A point q of the plane has the offsets `q·horizontal / q·axis` and `q·vertical / q·axis`. They
    are 1 at the next observed cell, so the surfel's own cell ends at 0.5.
    """

    axis: np.ndarray  # (N, 3) unit direction of the cell
    horizontal: np.ndarray  # (N, 3)
    vertical: np.ndarray  # (N, 3)
    normal: np.ndarray  # (N, 3) pointing away from the source
    distance: np.ndarray  # (N,) from the source to the plane, m
    range: np.ndarray  # (N,) along `axis`, m
    extent: np.ndarray  # (N,) the offset at which the surfel ends
    corners: np.ndarray  # (4 N, 3)


@compile_inline
def dot(a: Vector, b: Vector) -> np.float32:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compile_inline
def get_vector(array: np.ndarray, i: int | np.uint32) -> Vector:
    return array[i, 0], array[i, 1], array[i, 2]


@compile_inline
def scale_vector(a: Vector, factor: np.float32) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@compile_inline
def add_vectors(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@compile_inline
def rotate_vector(rotation: np.ndarray, a: Vector) -> Vector:
    return (
        dot(get_vector(rotation, 0), a),
        dot(get_vector(rotation, 1), a),
        dot(get_vector(rotation, 2), a),
    )


@compile_inline
def _compute_cross_product(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@compile_inline
def _set_vector(array: np.ndarray, i: int, a: Vector) -> None:
    array[i, 0], array[i, 1], array[i, 2] = a


@compile_kernel
def _link_neighbors(
    depth: np.ndarray, angles: np.ndarray, is_circular: bool, links: np.ndarray, spans: np.ndarray
) -> None:
    """Along one row or column, link each cell to a neighbor on the same surface.

    Fills `links` (N, 2) with that neighbor's index (or -1) and whether both neighbors are coplanar,
    and `spans` (N,) with the angle in radians to the farther of the two observed neighbors.
    """
    size = len(depth)
    observed = np.flatnonzero(~np.isnan(depth))
    count = len(observed)
    # Pad by two, so that every cell has two neighbors on each side.
    cell = np.full(count + 4, -1)
    angle = np.full(count + 4, np.nan, np.float32)
    inverse = np.zeros(count + 4, np.float32)
    for k in range(-2, count + 2):
        if 0 <= k < count or (is_circular and count > 2):
            wrap_count = (k >= count) - (k < 0)
            cell[k + 2] = observed[k - wrap_count * count]
            angle[k + 2] = angles[cell[k + 2]] - wrap_count * 2 * np.pi
            inverse[k + 2] = 1 / depth[cell[k + 2]]
    for k in range(2, count + 2):
        index = cell[k]
        pitch = angles[min(index, size - 2)] - angles[min(index, size - 2) + 1]
        best_error, link, span, coplanar_count = _NO_FIT, -1, pitch, 0
        for side in (-1, 1):
            gap = abs(angle[k + side] - angle[k])
            if not gap <= max(MAX_GAP_RAD, 1.2 * pitch):
                continue
            span = max(span, gap)
            if inverse[k] == 0 or inverse[k + side] == 0:
                continue
            # On a plane, inverse depth is nearly linear in angle.
            slope = (inverse[k + side] - inverse[k]) / (angle[k + side] - angle[k])
            forward_error = (
                inverse[k] + slope * (angle[k + 2 * side] - angle[k]) - inverse[k + 2 * side]
            )
            backward_error = inverse[k] + slope * (angle[k - side] - angle[k]) - inverse[k - side]
            step = abs(inverse[k + side] / inverse[k] - 1)
            error = _COPLANAR_ERROR + step if step < _MAX_SURFACE_STEP else _NO_FIT
            if inverse[k - side] > 0 and abs(backward_error) < _COPLANAR_ERROR * inverse[k]:
                error = abs(backward_error) / inverse[k]
            if (
                inverse[k + 2 * side] > 0
                and abs(forward_error) < min(_COPLANAR_ERROR, error) * inverse[k]
            ):
                error = abs(forward_error) / inverse[k]
            coplanar_count += int(error < _COPLANAR_ERROR)
            if error < best_error:
                best_error, link = error, cell[k + side]
        links[index, 0], links[index, 1], spans[index] = link, coplanar_count == 2, span


@compile_kernel
def fit_surfels(grid: GridParams, depth: np.ndarray, boundary_extent: float) -> Surfels:
    """Return surfels in the source frame. Those at an edge or crease get `boundary_extent`."""
    rows, cols, directions = grid.rows, grid.cols, grid.directions
    azimuths = (np.pi - (np.arange(cols) + 0.5) * (2 * np.pi / cols)).astype(np.float32)
    row_links, col_links = np.empty((rows, cols, 2), np.int32), np.empty((cols, rows, 2), np.int32)
    widths, heights = np.empty((rows, cols), np.float32), np.empty((cols, rows), np.float32)
    for row in range(rows):
        _link_neighbors(depth[row], azimuths, True, row_links[row], widths[row])
    for col in range(cols):
        _link_neighbors(depth[:, col].copy(), grid.elevations, False, col_links[col], heights[col])

    count = np.isfinite(depth).sum()
    vectors, scalars = np.empty((4, count, 3), np.float32), np.empty((3, count), np.float32)
    axes, horizontals, verticals, normals = vectors[0], vectors[1], vectors[2], vectors[3]
    corners = np.empty((4 * count, 3), np.float32)
    rays = directions.reshape(-1, 3)
    zero, one = np.float32(0), np.float32(1)
    i = 0
    for row in range(rows):
        cos_elevation = np.cos(grid.elevations[row])
        for col in range(cols):
            distance = depth[row, col]
            if not np.isfinite(distance):
                continue
            axis = get_vector(rays, row * cols + col)
            left = (-axis[1] / cos_elevation, axis[0] / cos_elevation, zero)
            up = _compute_cross_product(axis, left)
            negated_point = scale_vector(axis, -distance)
            # A surfel with no linked neighbor is vertical and faces the source.
            row_tangent, col_tangent = left, (zero, zero, one) if cos_elevation > 0.5 else up
            other_col, other_row = row_links[row, col, 0], col_links[col, row, 0]
            if other_col >= 0:
                ray = get_vector(rays, row * cols + other_col)
                row_tangent = add_vectors(scale_vector(ray, depth[row, other_col]), negated_point)
            if other_row >= 0:
                ray = get_vector(rays, other_row * cols + col)
                col_tangent = add_vectors(scale_vector(ray, depth[other_row, col]), negated_point)
            normal = _compute_cross_product(row_tangent, col_tangent)
            length = np.sqrt(dot(normal, normal))
            normal = scale_vector(normal, np.copysign(one / length, dot(normal, axis)))
            plane_distance = dot(normal, axis) * distance
            is_interior = row_links[row, col, 1] and col_links[col, row, 1]
            extent = np.float32(0.53 if is_interior else boundary_extent)
            width, height = widths[row, col] * cos_elevation, heights[col, row]
            # Near a pole, one end of a cell is much wider than its center.
            width += widths[row, col] * abs(axis[2]) * height * np.float32(0.5)
            for corner in range(4):
                horizontal_offset = scale_vector(
                    left, extent * width * np.float32(2 * (corner & 1) - 1)
                )
                vertical_offset = scale_vector(up, extent * height * np.float32((corner & 2) - 1))
                ray = add_vectors(axis, add_vectors(horizontal_offset, vertical_offset))
                incidence = max(dot(normal, ray), plane_distance / (distance * MAX_RANGE_RATIO))
                _set_vector(corners, 4 * i + corner, scale_vector(ray, plane_distance / incidence))
            _set_vector(axes, i, axis)
            _set_vector(horizontals, i, scale_vector(left, one / width))
            _set_vector(verticals, i, scale_vector(up, one / height))
            _set_vector(normals, i, normal)
            scalars[0, i], scalars[1, i], scalars[2, i] = plane_distance, distance, extent
            i += 1
    return Surfels(
        axes, horizontals, verticals, normals, scalars[0], scalars[1], scalars[2], corners
    )
