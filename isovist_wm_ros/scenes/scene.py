"""A scene's triangle mesh, with the streets and buildings that it was built from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import open3d as o3d
import shapely
from numpy.typing import ArrayLike

from isovist_wm_ros.errors import InputError, PoseError
from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.scenes.import_report import ImportReport
from isovist_wm_ros.scenes.solids import SolidIndex

if TYPE_CHECKING:
    from isovist_wm_ros.scenes.georeference import Georeference

Box = tuple[float, float, float, float]  # west, south, east, north in degrees

EYE_HEIGHT_M = 1.6  # meters above the floor
SIDEWALK_TYPES = ("sidewalk", "crossing")


@dataclass(frozen=True)
class Building:
    """A vertical prism over `footprint`, from z = `base` to z = `top`, in meters."""

    footprint: shapely.Polygon
    top: float
    base: float = 0.0


@dataclass(frozen=True, eq=False)
class Streets:
    """A graph of straight street segments."""

    nodes: np.ndarray  # (N, 3) points on the ground
    edges: np.ndarray  # (E, 2) indices of nodes
    street_types: np.ndarray  # (E,) OpenStreetMap's `highway` value, or one of SIDEWALK_TYPES

    @property
    def lengths(self) -> np.ndarray:
        """The (E,) edge lengths in meters."""
        return np.linalg.norm(self.nodes[self.edges[:, 1]] - self.nodes[self.edges[:, 0]], axis=1)

    def select(self, edge_mask: np.ndarray) -> Streets:
        """Return the edges selected by the (E,) `edge_mask`, without unused nodes."""
        used_indices, edges = np.unique(self.edges[edge_mask], return_inverse=True)
        return Streets(self.nodes[used_indices], edges.reshape(-1, 2), self.street_types[edge_mask])

    def select_center_lines(self) -> Streets:
        """Return the graph without separately mapped sidewalks and crossings."""
        return self.select(~np.isin(self.street_types, SIDEWALK_TYPES))


@dataclass(eq=False, repr=False)
class Scene:
    """Geometry in meters with z up. Triangles wind counterclockwise as seen from free space."""

    name: str
    vertices: np.ndarray  # (V, 3)
    triangles: np.ndarray  # (T, 3) indices of vertices
    streets: Streets | None = None
    buildings: Sequence[Building] = ()
    georeference: Georeference | None = None
    attribution: str = ""
    notes: dict[str, Any] = field(default_factory=dict)  # counts of read and skipped items
    thread_count: int = 0  # thread count of the ray caster; 0 is one per core
    box: Box | None = None  # restricts walks and viewpoints

    def __repr__(self) -> str:
        return f"<Scene {self.name!r} of {len(self.triangles):,} triangles>"

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields without the cached indices, which each worker process rebuilds."""
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @cached_property
    def bounds(self) -> np.ndarray:
        """The (2, 3) minimum and maximum corner. A city's ground margin is excluded."""
        corners = np.array([self.vertices.min(axis=0), self.vertices.max(axis=0)], np.float64)
        if len(self.buildings):
            footprints = [building.footprint for building in self.buildings]
            corners[:, :2] = shapely.total_bounds(footprints).reshape(2, 2)
        return corners

    @property
    def import_report(self) -> ImportReport:
        """The counts of guessed heights and skipped geometry in the whole source file."""
        return ImportReport.from_notes(self.notes)

    def summarize(self) -> dict[str, Any]:
        """Return the extent, counts and attribution by label, as `isovist-wm info` prints them."""
        axis_ranges = zip("xyz", self.bounds.T.round(1) + 0.0, strict=True)
        summary: dict[str, Any] = {
            f"{axis} (m)": f"{minimum} to {maximum}" for axis, (minimum, maximum) in axis_ranges
        }
        if self.georeference is not None:
            corners = self.to_lonlat(self.bounds[:, :2]).ravel()
            summary["west,south,east,north"] = ",".join(f"{degrees:.4f}" for degrees in corners)
        summary["triangles"] = len(self.triangles)
        summary["streets"] = "none: walks follow the free space"
        if self.streets is not None:
            summary["streets"] = f"{self.streets.select_center_lines().lengths.sum() / 1000:.1f} km"
        return (
            summary | dict(sorted(self.notes.items())) | {"attribution": self.attribution or None}
        )

    def isovist(self, grid: Grid, pose: np.ndarray) -> np.ndarray:
        """Return the noise-free (rows, cols) depth image in meters, +inf beyond `grid.max_range`.

        `pose` is the (4, 4) scene_from_isovist transform, which may be tilted.
        """
        if not np.abs(pose[3] - (0, 0, 0, 1)).max() < 1e-6:
            raise PoseError("pose must have the last row (0, 0, 0, 1); it may be transposed")
        directions = grid.directions @ pose[:3, :3].T.astype(grid.directions.dtype)
        depth = self.cast(pose[:3, 3], directions)
        depth[depth > grid.max_range] = np.inf
        return depth

    def cast(self, origins: ArrayLike, directions: ArrayLike) -> np.ndarray:
        """Return the distance in meters to the first surface along each ray, or +inf.

        `origins` and unit `directions` are (..., 3) in the scene frame, and broadcast.
        """
        return self._cast_rays(origins, directions)["t_hit"].numpy()[0]

    def cast_with_normals(
        self, origins: ArrayLike, directions: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances of `cast` and the (..., 3) unit normals of the hit triangles."""
        hits = self._cast_rays(origins, directions)
        return hits["t_hit"].numpy()[0], hits["primitive_normals"].numpy()[0]

    def is_solid(self, points: ArrayLike) -> np.ndarray:
        """Return whether each of the (..., 3) points is inside a solid or below the ground."""
        return self._solid_index.contains(np.asarray(points, np.float64))

    def crop(self, xy: np.ndarray, margin_m: float, thread_count: int = 1) -> Scene:
        """Return the triangles and streets within `margin_m` of the bounding box of (N, 2) `xy`.

        The result is cheaper to pickle and to index than the whole scene.
        """
        minimum, maximum = xy.min(axis=0) - margin_m, xy.max(axis=0) + margin_m
        triangle_minima, triangle_maxima = self._triangle_bounds
        is_near = ((triangle_maxima >= minimum) & (triangle_minima <= maximum)).all(axis=1)
        used_indices, triangles = np.unique(self.triangles[is_near], return_inverse=True)
        if streets := self.streets:
            is_inside = ((streets.nodes[:, :2] >= minimum) & (streets.nodes[:, :2] <= maximum)).all(
                axis=1
            )
            streets = streets.select(is_inside[streets.edges].all(axis=1))
        mesh = self.vertices[used_indices], triangles.reshape(-1, 3)
        return Scene(self.name, *mesh, streets, notes=self.notes, thread_count=thread_count)

    def pose_at(self, lon: float, lat: float, heading: float = 0.0) -> np.ndarray:
        """Return the level scene_from_isovist pose at eye height above a city's ground.

        `lon` and `lat` are WGS 84 degrees. `heading` is in radians, counterclockwise from east.
        """
        x, y = self._get_georeference().to_local([lon, lat])
        minimum, maximum = self._vertex_bounds
        if not (minimum[0] <= x <= maximum[0] and minimum[1] <= y <= maximum[1]):
            (west, south), (east, north) = self.to_lonlat(self.bounds[:, :2])
            raise InputError(
                f"longitude {lon}, latitude {lat} is outside {self.name}, which spans "
                f"longitudes {west:.4f} to {east:.4f} and latitudes {south:.4f} to {north:.4f}"
            )
        return make_level_pose(x, y, EYE_HEIGHT_M, heading)

    def to_lonlat(self, xy: ArrayLike) -> np.ndarray:
        """Return the (..., 2) WGS 84 longitude and latitude of (..., 2) scene coordinates."""
        return self._get_georeference().to_lonlat(xy)

    def _cast_rays(self, origins: ArrayLike, directions: ArrayLike) -> dict[str, o3d.core.Tensor]:
        caster, center = self._caster
        origins, directions = np.asarray(origins) - center, np.asarray(directions)
        shape = np.broadcast_shapes(origins.shape, directions.shape)[:-1]
        rays = np.empty((1, *shape, 6), np.float32)  # Open3D requires a batch axis
        for axis in range(3):  # copying per component is several times faster than per ray
            rays[..., axis], rays[..., 3 + axis] = origins[..., axis], directions[..., axis]
        return caster.cast_rays(o3d.core.Tensor.from_numpy(rays), self.thread_count)

    def _get_georeference(self) -> Georeference:
        if self.georeference is None:
            raise InputError(f"{self.name} has no georeference: give positions in meters")
        return self.georeference

    @cached_property
    def _vertex_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.vertices.min(axis=0), self.vertices.max(axis=0)

    @cached_property
    def _triangle_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        corners = self.vertices[self.triangles, :2]
        return corners.min(axis=1), corners.max(axis=1)

    @cached_property
    def _solid_index(self) -> SolidIndex:
        return SolidIndex(self.vertices, self.triangles)

    @cached_property
    def _caster(self) -> tuple[o3d.t.geometry.RaycastingScene, np.ndarray]:
        # The caster works in float32, which would round UTM coordinates to 0.5 m.
        center = np.round(np.mean(self._vertex_bounds, axis=0, dtype=np.float64))
        caster = o3d.t.geometry.RaycastingScene(self.thread_count)
        caster.add_triangles(
            o3d.core.Tensor.from_numpy((self.vertices - center).astype(np.float32)),
            o3d.core.Tensor.from_numpy(self.triangles.astype(np.uint32)),
        )
        return caster, center
