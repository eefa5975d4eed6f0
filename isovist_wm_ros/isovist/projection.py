"""Projection of points to depth image coordinates, on which all geometry kernels build."""

import math
from typing import NamedTuple

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel

Vector = tuple[np.float32, np.float32, np.float32]
TransformRow = tuple[np.float32, np.float32, np.float32, np.float32]

ROW_TABLE_STEPS = 4096
CHUNK_SIZE = 2048  # points projected at a time, so that the buffer stays in the L1 cache
_PI = np.float32(np.pi)
_EPSILON = np.float32(1e-30)
# Coefficients of an odd minimax polynomial for atan on [0, 1], accurate to about 2e-7 rad.
_ATAN_COEFFICIENTS = tuple(
    np.array(
        [0.9999994, -0.3332986, 0.1994654, -0.1390853, 0.09642, -0.0559099, 0.0218612, -0.0040541],
        np.float32,
    )
)


class GridParams(NamedTuple):
    """The fields of a Grid in a form that compiled kernels accept."""

    rows: int
    cols: int
    max_range: float  # m
    row_table: np.ndarray  # the row coordinate at even steps of elevation, from -π/2 to π/2
    elevations: np.ndarray  # (rows,) rad
    directions: np.ndarray  # (rows, cols, 3) unit vectors


@compile_inline
def atan2(y: np.float32, x: np.float32) -> np.float32:
    """Return a polynomial approximation of atan2, which unlike `math.atan2` vectorizes."""
    t = min(abs(x), abs(y)) / max(abs(x), abs(y), _EPSILON)
    s = t * t
    c = _ATAN_COEFFICIENTS
    high_order = c[4] + s * (c[5] + s * (c[6] + s * c[7]))
    angle = t * (c[0] + s * (c[1] + s * (c[2] + s * (c[3] + s * high_order))))
    angle = _PI * np.float32(0.5) - angle if abs(y) > abs(x) else angle
    angle = _PI - angle if x < 0 else angle
    return -angle if y < 0 else angle


@compile_inline
def project_point(
    point: Vector, x_row: TransformRow, y_row: TransformRow, z_row: TransformRow, cols: int
) -> Vector:
    """Return a transformed point's position in the row table, its column and its range.

    All three are 0 if the point is not finite.
    """
    x = x_row[0] * point[0] + x_row[1] * point[1] + x_row[2] * point[2] + x_row[3]
    y = y_row[0] * point[0] + y_row[1] * point[1] + y_row[2] * point[2] + y_row[3]
    z = z_row[0] * point[0] + z_row[1] * point[1] + z_row[2] * point[2] + z_row[3]
    zero, distance = np.float32(0), np.float32(math.sqrt(x * x + y * y + z * z))
    elevation = atan2(z, np.float32(math.sqrt(x * x + y * y)))
    position = (elevation / _PI + np.float32(0.5)) * np.float32(ROW_TABLE_STEPS)
    col = (_PI - atan2(y, x)) * np.float32(cols / (2 * np.pi))
    is_finite = distance < np.float32(np.inf)
    return (
        max(position, zero) if is_finite else zero,
        min(max(col, zero), np.float32(cols * (1 - 1e-6))) if is_finite else zero,
        distance if is_finite else zero,
    )


@compile_inline
def look_up_row(row_table: np.ndarray, position: np.float32) -> np.float32:
    """Return the row coordinate at a fractional position in the row table."""
    index = np.uint32(position)
    low = row_table[index]
    return low + (position - np.float32(index)) * (row_table[index + np.uint32(1)] - low)


@compile_inline
def get_transform_row(matrix: np.ndarray, row: int) -> TransformRow:
    return matrix[row, 0], matrix[row, 1], matrix[row, 2], matrix[row, 3]


@compile_kernel
def project_points(
    grid: GridParams, points: np.ndarray, image_from_points: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out[:, :N]` with the row, column and range of float32 `points` (N, 3).

    Cell (r, c) spans [r, r + 1) × [c, c + 1). A point that is not finite, or lies at the origin,
    gets range 0.
    """
    matrix = image_from_points.astype(np.float32)
    x_row, y_row = get_transform_row(matrix, 0), get_transform_row(matrix, 1)
    z_row = get_transform_row(matrix, 2)
    flat, row_table, col_count = points.reshape(-1), grid.row_table, grid.cols
    rows, cols, ranges = out[0], out[1], out[2]
    for i in range(len(points)):
        point = flat[3 * i], flat[3 * i + 1], flat[3 * i + 2]
        rows[i], cols[i], ranges[i] = project_point(point, x_row, y_row, z_row, col_count)
    for i in range(len(points)):  # a separate loop, since the table lookup does not vectorize
        rows[i] = look_up_row(row_table, rows[i])


@compile_kernel
def compute_cell_indices(grid: GridParams, points: np.ndarray) -> np.ndarray:
    """Return the (N,) flat index of each point's cell, or -1 if it is outside the grid."""
    projected, identity = np.empty((3, CHUNK_SIZE), np.float32), np.eye(4)
    cells = np.empty(len(points), np.int64)
    for start in range(0, len(points), CHUNK_SIZE):
        project_points(grid, points[start : start + CHUNK_SIZE], identity, projected)
        out = cells[start : start + CHUNK_SIZE]
        rows, cols, ranges = projected[0], projected[1], projected[2]
        for i in range(len(out)):
            cell = np.int32(rows[i]) * grid.cols + np.int32(cols[i])
            out[i] = cell if (ranges[i] > 0) & (rows[i] >= 0) & (rows[i] < grid.rows) else -1
    return cells


@compile_kernel
def splat_nearest(
    grid: GridParams, points: np.ndarray, image_from_points: np.ndarray, depth: np.ndarray
) -> None:
    """Lower each cell of `depth` to the range of the nearest point that projects into it."""
    projected = np.empty((3, CHUNK_SIZE), np.float32)
    for start in range(0, len(points), CHUNK_SIZE):
        chunk = points[start : start + CHUNK_SIZE]
        project_points(grid, chunk, image_from_points, projected)
        for i in range(len(chunk)):
            if projected[2, i] > 0 and 0 <= projected[0, i] < grid.rows:
                row, col = np.uint32(projected[0, i]), np.uint32(projected[1, i])
                depth[row, col] = min(depth[row, col], projected[2, i])


@compile_kernel
def bin_points(grid: GridParams, points: np.ndarray, image_from_points: np.ndarray) -> np.ndarray:
    """Return a depth image: NaN in cells with no point, +inf where all are beyond `max_range`."""
    # Padded, since rows of exactly 4 kB share one cache set and a sensor fires column by column.
    nearest = np.full((grid.rows, grid.cols + 16), np.inf, np.float32)
    splat_nearest(grid, points, image_from_points, nearest)
    depth, max_range = np.empty((grid.rows, grid.cols), np.float32), np.float32(grid.max_range)
    for row in range(grid.rows):
        ranges, out = nearest[row], depth[row]
        for col in range(len(out)):
            no_surface = np.float32(np.nan) if ranges[col] == np.inf else np.float32(np.inf)
            out[col] = ranges[col] if ranges[col] <= max_range else no_surface
    return depth


@compile_kernel
def unproject_depth(grid: GridParams, depth: np.ndarray) -> np.ndarray:
    """Return the (N, 3) points of the finite cells in the isovist frame, in row-major order."""
    ranges, directions = depth.reshape(-1), grid.directions.reshape(-1, 3)
    cells = np.empty(len(ranges) + 1, np.uint32)
    count = 0
    for i in range(len(ranges)):
        cells[count] = i  # branch-free, since finite cells are unpredictable in real scans
        count += abs(ranges[i]) < np.inf
    points = np.empty((count, 3), np.float32)
    for i in range(count):
        for axis in range(3):
            points[i, axis] = directions[cells[i], axis] * ranges[cells[i]]
    return points
