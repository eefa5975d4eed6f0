"""Point-in-solid queries: count the faces above a point, signed by their normal's z.

A point is inside if more faces above it point up than down. Unlike a parity test, this is correct
for solids that overlap or have no underside, as buildings do.
"""

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel

_CELLS_PER_FACE = 16


class SolidIndex:
    """The non-vertical faces of a mesh, binned on a square grid in the xy plane."""

    def __init__(self, vertices: np.ndarray, triangles: np.ndarray) -> None:
        faces = np.asarray(vertices, np.float64)[triangles]
        u, v = faces[:, 1] - faces[:, 0], faces[:, 2] - faces[:, 0]
        normals = np.cross(u, v)
        is_nonvertical = np.abs(normals[:, 2]) > 1e-12
        self._faces = faces[is_nonvertical]
        self._slopes = -normals[is_nonvertical, :2] / normals[is_nonvertical, 2:]

        self._origin = vertices.min(axis=0)[:2].astype(np.float64)
        size = vertices.max(axis=0)[:2] - self._origin
        self._cell_size = max(size.max(), 1.0) / np.sqrt(_CELLS_PER_FACE * len(self._faces) + 1)
        cell_coordinates = (self._faces[..., :2] - self._origin) / self._cell_size
        self._shape = (size / self._cell_size).astype(np.int64) + 1
        self._starts, self._members = _bin_triangles(cell_coordinates, self._shape)

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return whether each of the (..., 3) points is inside a solid."""
        flat_points = np.ascontiguousarray(points.reshape(-1, 3))
        bins = self._origin, self._cell_size, self._shape, self._starts, self._members
        return _are_points_inside(flat_points, self._faces, self._slopes, *bins).reshape(
            points.shape[:-1]
        )


@compile_kernel
def _bin_triangles(triangles: np.ndarray, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (starts, members): cell c overlaps the triangles members[starts[c]:starts[c + 1]].

    `triangles` is (T, 3, 2) in units of cells.
    """
    starts, members = np.zeros(shape[0] * shape[1] + 1, np.int64), np.empty(0, np.int32)
    for is_filling in (False, True):  # the first pass only counts
        for index, corners in enumerate(triangles):
            for i in range(int(corners[:, 0].min()), int(corners[:, 0].max()) + 1):
                minimum, maximum = _compute_cell_range(corners, i)
                for cell in range(
                    i * shape[1] + minimum, i * shape[1] + min(maximum + 1, shape[1])
                ):
                    starts[cell] += -1 if is_filling else 1
                    if is_filling:
                        members[starts[cell]] = index
        if not is_filling:
            starts = np.cumsum(starts)
            members = np.empty(starts[-1], np.int32)
    return starts, members


@compile_inline
def _compute_cell_range(corners: np.ndarray, strip: int) -> tuple[int, int]:
    """Return the first and last cell along y that a triangle overlaps in column `strip`."""
    minimum, maximum = corners[:, 1].max(), corners[:, 1].min()
    for corner in range(3):
        (ax, ay), (bx, by) = corners[corner - 1], corners[corner]
        if min(ax, bx) <= strip + 1 and max(ax, bx) >= strip and ax != bx:
            for boundary_x in (strip, strip + 1):
                y = ay + (by - ay) * min(max((boundary_x - ax) / (bx - ax), 0.0), 1.0)
                minimum, maximum = min(minimum, y), max(maximum, y)
    return int(minimum - 1e-6), int(maximum + 1e-6)


@compile_inline
def _compute_winding(faces: np.ndarray, face: int, x: float, y: float) -> int:
    """Return +1 below an upward face, -1 below a downward face, else 0. Shared edges count once."""
    winding = 0
    for corner in range(3):
        ax, ay = faces[face, corner - 1, 0], faces[face, corner - 1, 1]
        bx, by = faces[face, corner, 0], faces[face, corner, 1]
        if (ay <= y) != (by <= y):
            sign = 1
            if by < ay:  # order the ends, so that both adjacent faces round identically
                ax, ay, bx, by, sign = bx, by, ax, ay, -1
            if (bx - ax) * (y - ay) > (x - ax) * (by - ay):
                winding += sign
    return winding


@compile_kernel
def _are_points_inside(
    points: np.ndarray,
    faces: np.ndarray,
    slopes: np.ndarray,
    origin: np.ndarray,
    cell_size: float,
    shape: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
) -> np.ndarray:
    is_inside = np.zeros(len(points), np.bool_)
    for point in range(len(points)):
        x, y, z = points[point, 0], points[point, 1], points[point, 2]
        i, j = (x - origin[0]) / cell_size, (y - origin[1]) / cell_size
        if not (0 <= i < shape[0] and 0 <= j < shape[1]):
            continue
        cell = int(i) * shape[1] + int(j)
        winding = 0
        for member in range(starts[cell], starts[cell + 1]):
            face = members[member]
            dx, dy = x - faces[face, 0, 0], y - faces[face, 0, 1]
            if faces[face, 0, 2] + slopes[face, 0] * dx + slopes[face, 1] * dy > z:
                winding += _compute_winding(faces, face, x, y)
        is_inside[point] = winding > 0
    return is_inside
