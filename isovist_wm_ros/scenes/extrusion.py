"""Operations on triangle meshes, and extrusion of building footprints to prisms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from mapbox_earcut import triangulate_float64

from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.scenes.scene import Building, Scene, Streets

if TYPE_CHECKING:
    from isovist_wm_ros.scenes.georeference import Georeference

Mesh = tuple[np.ndarray, np.ndarray]  # vertices (V, 3), triangles (T, 3)

GROUND_MARGIN_M = 500.0  # beyond the outermost building or street; exceeds the sensor range


def build_city_scene(
    name: str,
    buildings: Sequence[Building],
    streets: Streets | None,
    *,
    georeference: Georeference | None = None,
    attribution: str = "",
    notes: dict[str, Any] | None = None,
) -> Scene:
    """Return a scene of `buildings` on a ground plane at z = 0."""
    solids = build_prism_mesh(buildings)
    vertices, triangles = merge_meshes([solids, build_flat_ground(solids[0], streets)])
    return Scene(
        name, vertices, triangles, streets, buildings, georeference, attribution, notes or {}
    )


def merge_meshes(meshes: Sequence[Mesh]) -> Mesh:
    """Return one mesh with the vertices and triangles of all `meshes`."""
    offsets = np.cumsum([0, *(len(vertices) for vertices, _ in meshes[:-1])])
    triangles = [mesh[1] + offset for mesh, offset in zip(meshes, offsets, strict=True)]
    return np.vstack([mesh[0] for mesh in meshes]), np.vstack(triangles).astype(np.int32)


def transform_mesh(mesh: Mesh, target_from_mesh: Pose) -> Mesh:
    """Return `mesh` in the target frame. A reflection keeps its faces pointing outward."""
    vertices, triangles = np.asarray(mesh[0]), np.asarray(mesh[1]).reshape(-1, 3)
    linear = target_from_mesh[:3, :3]
    winding = -1 if np.linalg.det(linear) < 0 else 1
    return vertices @ linear.T + target_from_mesh[:3, 3], triangles[:, ::winding]


def remove_unused_vertices(vertices: np.ndarray, triangles: np.ndarray) -> Mesh:
    """Return the mesh without the vertices that no triangle uses."""
    used_indices, triangles = np.unique(triangles, return_inverse=True)
    return vertices[used_indices], triangles.reshape(-1, 3)


def build_flat_ground(vertices: np.ndarray, streets: Streets | None = None) -> Mesh:
    """Return a rectangle at z = 0 that extends GROUND_MARGIN_M beyond vertices and streets."""
    points = vertices if streets is None else np.vstack([vertices, streets.nodes])
    west, south = points.min(axis=0)[:2] - GROUND_MARGIN_M
    east, north = points.max(axis=0)[:2] + GROUND_MARGIN_M
    corners = [[west, south, 0], [east, south, 0], [east, north, 0], [west, north, 0]]
    return np.array(corners), np.array([[0, 1, 2], [0, 2, 3]])


def build_prism_mesh(buildings: Sequence[Building]) -> Mesh:
    """Return outward-facing walls and roofs, and undersides for prisms whose base is not 0."""
    if not len(buildings):
        return np.empty((0, 3)), np.empty((0, 3), np.int32)
    footprints = shapely.orient_polygons([building.footprint for building in buildings])
    base, top = np.array([(building.base, building.top) for building in buildings]).T
    # Rings are closed: each ends with its first point again.
    _, xy, (ring_starts, first_rings) = shapely.to_ragged_array(footprints, include_z=False)
    polygon_starts = ring_starts[first_rings]
    building_indices = np.repeat(np.arange(len(buildings)), np.diff(polygon_starts))
    heights = np.concatenate([base[building_indices], top[building_indices]])
    vertices = np.column_stack([np.vstack([xy, xy]), heights])
    top_offset = len(xy)  # index offset from a base vertex to the top vertex above it

    edge_starts = np.delete(np.arange(top_offset), ring_starts[1:] - 1)
    wall_offsets = np.array([0, 1, top_offset + 1, 0, top_offset + 1, top_offset])
    walls = (edge_starts[:, None] + wall_offsets).reshape(-1, 3)

    ring_offsets = np.repeat(polygon_starts[:-1], np.diff(first_rings))
    ring_ends = (ring_starts[1:] - ring_offsets).astype(np.uint32)
    cap_triangles = [
        triangulate_float64(xy[start:end], ring_ends[first_ring:end_ring]) + start
        for start, end, first_ring, end_ring in zip(
            polygon_starts, polygon_starts[1:], first_rings, first_rings[1:], strict=False
        )
    ]
    caps = np.concatenate(cap_triangles).reshape(-1, 3)  # earcut winds them counterclockwise
    undersides = caps[base[building_indices[caps[:, 0]]] != 0, ::-1]
    return vertices, np.vstack([walls, caps + top_offset, undersides]).astype(np.int32)
