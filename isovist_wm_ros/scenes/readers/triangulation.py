"""Triangulation of planar faces in 3D, which may be concave or have holes."""

from collections.abc import Sequence

import numpy as np
from mapbox_earcut import triangulate_float64

Ring = Sequence[int] | np.ndarray  # vertex indices


def triangulate_rings(vertices: np.ndarray, rings: Sequence[Ring]) -> np.ndarray:
    """Return the (T, 3) vertex indices of one face; none if it is degenerate.

    The first ring is the outline, whose orientation the triangles keep. The others are holes.
    """
    indices = np.array([index for ring in rings for index in ring], np.int64)
    if not rings or len(rings[0]) < 3 or not 0 <= min(indices) <= max(indices) < len(vertices):
        return np.empty((0, 3), np.int64)
    points = vertices[indices] - vertices[indices[0]]
    outline = points[: len(rings[0])]
    moments = outline[:-1].T @ outline[1:]
    normal = (moments - moments.T)[(1, 2, 0), (2, 0, 1)]  # Newell's method
    axis = np.abs(normal).argmax()
    plane_axes = [(axis + 1) % 3, (axis + 2) % 3][:: 1 if normal[axis] > 0 else -1]
    ring_ends = np.cumsum([len(ring) for ring in rings if len(ring)], dtype=np.uint32)
    planar_points = np.ascontiguousarray(points[:, plane_axes], np.float64)
    return indices[triangulate_float64(planar_points, ring_ends)].reshape(-1, 3)


def triangulate_faces(vertices: np.ndarray, indices: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the (T, 3) vertex indices of faces with any number of corners.

    `indices` has the corners of all faces end to end, and `sizes` the corner count of each face.
    """
    if sizes.sum() != len(indices):
        raise ValueError(f"the faces need {sizes.sum()} vertex indices, got {len(indices)}")
    if not ((indices >= 0) & (indices < len(vertices))).all():
        raise ValueError(f"a vertex index is out of range for {len(vertices)} vertices")
    starts = np.cumsum(sizes) - sizes
    triangles = [indices[starts[sizes == 3, None] + np.arange(3)]]
    for size in np.unique(sizes[sizes > 3]):
        corners = indices[starts[sizes == size, None] + np.arange(size)]
        fans = corners[:, [(0, index, index + 1) for index in range(1, size - 1)]]
        first, second, third = np.moveaxis(vertices[fans], 2, 0)
        normals = np.cross(second - first, third - first)
        # A fan stays within its outline if none of its triangles is inverted.
        is_valid = ((normals * normals.sum(axis=1, keepdims=True)).sum(axis=2) >= 0).all(axis=1)
        triangles.append(fans[is_valid].reshape(-1, 3))
        triangles += [triangulate_rings(vertices, [face]) for face in corners[~is_valid]]
    return np.vstack(triangles)
