"""Exact nearest-neighbor searches by direction, several times faster than SciPy's."""

import numpy as np

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.isovist.projection import CHUNK_SIZE, GridParams, project_points

_BUCKET_GRID = Grid(360, 1440)
_INDEX_MASK, _MAX_KEY = 2**32 - 1, 2**63 - 1


def find_nearest_ranges(points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the range of the point nearest in angle to each of (M, 3) float32 unit `directions`.

    The (N, 3) `points` are in the same frame. The result is +inf if N is 0.
    """
    starts, sorted_points = _sort_by_cell(_BUCKET_GRID.params, points)
    if not len(sorted_points):
        return np.full(len(directions), np.inf, np.float32)
    coordinates = np.empty((3, len(directions)), np.float32)
    project_points(_BUCKET_GRID.params, directions, np.eye(4), coordinates)
    edges, cols = _BUCKET_GRID.edges, _BUCKET_GRID.cols
    return _search_buckets(starts, sorted_points, directions, coordinates, edges, cols)


@compile_kernel
def sample_filled_depth(depth: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return `fill_holes(depth)` at the (N,) flat indices `cells`, without filling the others."""
    rows, cols = depth.shape
    no_row = rows + cols
    # In each column, the offset to the nearest row that is not NaN.
    offsets = np.empty((rows + 2, cols), np.int32)
    offsets[0], offsets[rows + 1] = -no_row, no_row
    for row in range(rows):
        for col in range(cols):
            offsets[row + 1, col] = offsets[row, col] - 1 if np.isnan(depth[row, col]) else 0
    for row in range(rows, 0, -1):
        for col in range(cols):
            above, below = offsets[row, col], offsets[row + 1, col] + 1
            offsets[row, col] = below if abs(below) < -above else above
    values = np.empty(len(cells), np.float32)
    for index in range(len(cells)):
        row, col = divmod(int(cells[index]), cols)
        best, best_col, gap = offsets[row + 1, col] ** 2, col, 1
        while gap * gap <= best and gap < cols:  # of equally near cells, the leftmost is taken
            left, right = max(col - gap, 0), min(col + gap, cols - 1)
            left_squared = gap**2 + offsets[row + 1, left] ** 2
            if gap <= col and left_squared <= best:
                best, best_col = left_squared, left
            right_squared = gap**2 + offsets[row + 1, right] ** 2
            if right_squared < best:
                best, best_col = right_squared, right
            gap += 1
        best_row = row + offsets[row + 1, best_col]
        values[index] = depth[best_row, best_col] if 0 <= best_row < rows else np.inf
    return values


@compile_kernel
def _sort_by_cell(grid: GridParams, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's start index, and the counting-sorted (N, 4) unit vectors and ranges."""
    cell_count, identity = grid.rows * grid.cols, np.eye(4)
    starts, cells = np.zeros(cell_count + 3, np.uint32), np.empty(len(points), np.uint32)
    projected = np.empty((3, CHUNK_SIZE), np.float32)
    for first in range(0, len(points), CHUNK_SIZE):
        project_points(grid, points[first : first + CHUNK_SIZE], identity, projected)
        chunk = cells[first : first + CHUNK_SIZE]
        for i in range(len(chunk)):
            cell = min(int(projected[0, i]), grid.rows - 1) * grid.cols + int(projected[1, i])
            chunk[i] = cell if projected[2, i] > 0 else cell_count
    counts, cursors = starts[2:], starts[1:]
    for i in range(len(cells)):
        counts[cells[i]] += 1
    for cell in range(cell_count):
        counts[cell + 1] += counts[cell]
    sorted_points = np.empty((len(points), 4), np.float32)
    for i in range(len(cells)):
        x, y, z, slot = points[i, 0], points[i, 1], points[i, 2], cursors[cells[i]]
        distance = np.sqrt(x * x + y * y + z * z)
        sorted_points[slot, 0], sorted_points[slot, 1] = x / distance, y / distance
        sorted_points[slot, 2], sorted_points[slot, 3] = z / distance, distance
        cursors[cells[i]] = slot + 1
    return starts, sorted_points[: starts[cell_count]]


@compile_inline
def _search_points(
    points: np.ndarray, first: int, end: int, x: float, y: float, z: float, nearest: int
) -> int:
    """Return the minimum of `nearest` and the keys of `points[first:end]`, without branches.

    A key holds the bits of the squared chord to (x, y, z) above the point's index.
    """
    for index in range(np.uint32(first), np.uint32(end)):
        dx, dy, dz = points[index, 0] - x, points[index, 1] - y, points[index, 2] - z
        bits = np.float32(dx * dx + dy * dy + dz * dz).view(np.int32)
        nearest = min(nearest, int(np.int64(bits) << 32 | np.int64(index)))
    return nearest


@compile_kernel
def _search_buckets(
    starts: np.ndarray,
    points: np.ndarray,
    directions: np.ndarray,
    coordinates: np.ndarray,
    row_edges: np.ndarray,
    cols: int,
) -> np.ndarray:
    """Search rows outward from each direction, in the columns that could hold a nearer point.

    With chords c on the unit sphere, c(angle)² = c(Δelevation)² + cos e₁ cos e₂ c(Δazimuth)².
    """
    rows, column_width = len(row_edges) - 1, 2 * np.pi / cols
    min_cosines = np.minimum(np.cos(row_edges[:-1]), np.cos(row_edges[1:]))
    ranges, index = np.empty(len(directions), np.float32), 0
    for i in range(len(directions)):
        x, y, z = directions[i, 0], directions[i, 1], directions[i, 2]
        cos_elevation, position, col = np.sqrt(x * x + y * y), coordinates[0, i], coordinates[1, i]
        start_row = min(int(position), rows - 1)
        # The ray's own bucket, or else the previous ray's result, is a tight initial bound.
        cell = start_row * cols + int(col)
        nearest = _search_points(points, index, index + 1, x, y, z, _MAX_KEY)
        nearest = _search_points(points, starts[cell], starts[cell + 1], x, y, z, nearest)
        for row, step in (start_row, 1), (start_row - 1, -1):
            while 0 <= row < rows:
                elevation_gap = max(row - position, position - row - 1, 0.0) * (np.pi / rows)
                min_chord = elevation_gap - elevation_gap**3 / 24
                remaining_bound = np.int32(nearest >> 32).view(np.float32) - min_chord**2
                if remaining_bound <= 0:
                    break
                sine = np.sqrt(remaining_bound / (4 * cos_elevation * min_cosines[row]))
                # The polynomial is an upper bound of 2 asin(sine).
                half_width = 2 * sine * (1 + 0.6 * sine**2) / column_width if sine < 1 else cols / 2
                left, right = int(np.floor(col - half_width)), int(np.floor(col + half_width)) + 1
                if row != start_row or right - left > 1:
                    for wrap_offset in -cols, 0, cols:
                        first, end = max(left + wrap_offset, 0), min(right + wrap_offset, cols)
                        if first < end:
                            first, end = starts[row * cols + first], starts[row * cols + end]
                            nearest = _search_points(points, first, end, x, y, z, nearest)
                row += step
        index = nearest & _INDEX_MASK
        ranges[i] = points[index, 3]
    return ranges
