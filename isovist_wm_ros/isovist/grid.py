"""The directions in which an isovist measures depth."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from isovist_wm_ros.errors import InputError, PoseError
from isovist_wm_ros.isovist import projection

MAX_CELLS = 2**22
_MAX_FLOAT32_COORDINATE_M = 1000.0  # float32 resolves 0.1 mm here, but 0.5 m at UTM northings


@dataclass(frozen=True)
class Grid:
    """Rows of elevation, highest first, by columns of azimuth, decreasing from +π.

    A depth image on it is float32: meters to the nearest surface, +inf where there is none within
    `max_range`, and NaN where nothing was observed. By default the rows divide the whole sphere
    evenly; `row_edges` gives `rows + 1` decreasing elevations in radians instead.
    """

    rows: int = 64
    cols: int = 128
    max_range: float = 100.0
    row_edges: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if self.rows < 2 or self.cols < 4 or self.rows * self.cols > MAX_CELLS:
            raise InputError(
                f"rows×cols must be from 2×4 to {MAX_CELLS} cells, got {self.rows}×{self.cols}"
            )
        if not 0 < self.max_range < np.inf:
            raise InputError(f"max_range must be positive and finite, got {self.max_range}")
        if self.row_edges is None:
            return
        edges = np.asarray(self.row_edges, float)
        is_valid = (np.diff(edges) < 0).all() and (np.abs(edges) <= np.pi / 2 + 1e-6).all()
        if edges.shape != (self.rows + 1,) or not is_valid:
            raise InputError(f"row_edges must be {self.rows + 1} decreasing elevations in ±π/2")
        object.__setattr__(self, "row_edges", tuple(edges.tolist()))

    def __repr__(self) -> str:
        top, bottom = np.degrees(self.edges[[0, -1]])
        return f"Grid({self.rows}×{self.cols}, {bottom:.0f}° to {top:.0f}°, {self.max_range:g} m)"

    @classmethod
    def lidar(cls) -> "Grid":
        """Return 128×1024 cells over ±54°. Rows are finest, 0.25°, at the horizon."""
        edges = np.radians(54.0) * np.sinh(np.linspace(3.0, -3.0, 129)) / np.sinh(3.0)
        # Rounded, so that every platform's sinh gives the same grid.
        return cls(128, 1024, 100.0, tuple(edges.round(6)))

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Grid":
        return cls(**fields)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.cols

    @cached_property
    def edges(self) -> np.ndarray:
        """(rows + 1,) elevations that bound the rows."""
        if self.row_edges is None:
            return np.linspace(np.pi / 2, -np.pi / 2, self.rows + 1)
        return np.array(self.row_edges)

    @cached_property
    def elevations(self) -> np.ndarray:
        return (self.edges[:-1] + self.edges[1:]) / 2

    @cached_property
    def azimuths(self) -> np.ndarray:
        return np.pi - (np.arange(self.cols) + 0.5) * (2 * np.pi / self.cols)

    @cached_property
    def directions(self) -> np.ndarray:
        """(rows, cols, 3) unit vectors through the cell centers."""
        azimuth, elevation = np.meshgrid(self.azimuths, self.elevations)
        horizontal = np.cos(elevation)
        vectors = [horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.sin(elevation)]
        return np.stack(vectors, axis=-1).astype(np.float32)

    @cached_property
    def solid_angles(self) -> np.ndarray:
        """(rows, cols) steradians."""
        bands = -np.diff(np.sin(self.edges)) * (2 * np.pi / self.cols)
        return np.repeat(bands[:, None], self.cols, axis=1)

    @cached_property
    def params(self) -> projection.GridParams:
        """This grid in the form that compiled kernels accept."""
        fractions = np.arange(projection.ROW_TABLE_STEPS + 2) / projection.ROW_TABLE_STEPS
        elevation = (fractions - 0.5) * np.pi
        inside = np.interp(elevation, self.edges[::-1], np.arange(self.rows, -1, -1))
        above = np.maximum(elevation.clip(max=np.pi / 2) - self.edges[0], 0)
        below = np.maximum(self.edges[-1] - elevation, 0)
        row_heights = -np.diff(self.edges)
        row_table = (
            inside.clip(max=self.rows - 1e-4) - above / row_heights[0] + below / row_heights[-1]
        )
        return projection.GridParams(
            int(self.rows),
            int(self.cols),
            float(self.max_range),
            row_table.astype(np.float32),
            self.elevations.astype(np.float32),
            self.directions,
        )

    def from_points(
        self, xyz: np.ndarray, isovist_from_points: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the depth image of (N, 3) points: each cell's nearest range, or NaN if empty."""
        transform = (
            np.eye(4) if isovist_from_points is None else np.array(isovist_from_points, float)
        )
        if transform.shape != (4, 4) or not np.abs(transform[3] - (0, 0, 0, 1)).max() < 1e-6:
            raise PoseError(
                "isovist_from_points must be 4×4 with the last row (0, 0, 0, 1); "
                "it may be transposed"
            )
        if np.abs(transform[:3, 3]).max() > _MAX_FLOAT32_COORDINATE_M:
            xyz = _as_points(xyz, np.float64) + np.linalg.solve(transform[:3, :3], transform[:3, 3])
            transform[:3, 3] = 0
        return projection.bin_points(self.params, _as_points(xyz), np.ascontiguousarray(transform))

    def to_points(self, depth: np.ndarray) -> np.ndarray:
        """Return the (N, 3) points of the finite cells in the isovist frame, row by row."""
        return projection.unproject_depth(self.params, self.as_depth(depth))

    def cells(self, xyz: np.ndarray) -> np.ndarray:
        """Return the (N,) flat index of each point's cell; -1 above or below the rows."""
        return projection.compute_cell_indices(self.params, _as_points(xyz))

    def as_depth(self, depth: np.ndarray) -> np.ndarray:
        """Return `depth` as contiguous float32, or raise InputError if its shape differs."""
        if np.shape(depth) != self.shape:
            raise InputError(f"a depth image of shape {np.shape(depth)} does not fit {self}")
        return np.ascontiguousarray(depth, np.float32)


def _as_points(xyz: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    points: np.ndarray = np.ascontiguousarray(xyz, dtype)
    if points.ndim != 2 or points.shape[1] != 3:
        raise InputError(f"points must have shape (N, 3), got {points.shape}")
    return points
