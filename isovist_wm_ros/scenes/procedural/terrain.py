"""Non-planar surfaces of procedural scenes: terrain, ramps and decks."""

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial import KDTree

from isovist_wm_ros.scenes.extrusion import Mesh
from isovist_wm_ros.scenes.roadsides import get_half_widths
from isovist_wm_ros.scenes.routes import compute_left_normals
from isovist_wm_ros.scenes.scene import Streets

_CELL_SIZE_M = 2.5


class Terrain:
    """A height field with hills, road camber, and embankments and bumps beside the roads."""

    def __init__(self, rng: Generator, streets: Streets, extent: float, bank_height: float) -> None:
        self._extent = extent
        axis = np.arange(-extent, extent + _CELL_SIZE_M, _CELL_SIZE_M)
        self._xy = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1)

        starts, ends = streets.nodes[streets.edges.T, :2]
        fractions = np.linspace(0, 1, 9)[:, None, None]
        center_line_tree = KDTree((starts + fractions * (ends - starts)).reshape(-1, 2))
        distance, nearest = center_line_tree.query(self._xy)
        curb_offsets = get_half_widths(streets.street_types)[nearest % len(starts)]
        off_road = np.clip((distance - curb_offsets - 2.5) / rng.uniform(4, 10), 0, 1)
        off_road = gaussian_filter(off_road, 0.6)

        def sample_noise(scale: float) -> np.ndarray:
            spectrum = np.fft.rfft2(rng.normal(size=distance.shape))
            rows, cols = (
                np.fft.fftfreq(len(axis), _CELL_SIZE_M),
                np.fft.rfftfreq(len(axis), _CELL_SIZE_M),
            )
            spectrum *= np.exp(-2 * (np.pi * scale) ** 2 * np.add.outer(rows**2, cols**2))
            field = np.fft.irfft2(spectrum, distance.shape)
            return (field - field.mean()) / field.std()

        hills = min(rng.exponential(1.6), 6.0) * sample_noise(70.0) + rng.uniform(
            0, 0.06
        ) * sample_noise(10.0)
        camber = -rng.uniform(0.003, 0.03) * gaussian_filter(
            np.minimum(distance, curb_offsets), 0.6
        )
        verges = rng.uniform(0.1, 1) * (
            bank_height * sample_noise(18.0) + (0.04 + 0.08 * bank_height) * sample_noise(2.0)
        )
        self._z = hills + camber + off_road * verges

    def get_height(self, xy: np.ndarray) -> np.ndarray:
        """Return the (N,) ground height in meters at (N, 2) `xy`."""
        return map_coordinates(
            self._z, ((xy + self._extent) / _CELL_SIZE_M).T, order=1, mode="nearest"
        )

    def build_mesh(self) -> Mesh:
        size = len(self._z)
        corner = np.arange(size * size).reshape(size, size)[:-1, :-1].ravel()
        triangles = np.column_stack(
            [corner, corner + size, corner + size + 1, corner, corner + size + 1, corner + 1]
        )
        return np.dstack([self._xy, self._z]).reshape(-1, 3), triangles.reshape(-1, 3)


def build_beam_mesh(line: np.ndarray, left: float, right: float, bottom: float, top: float) -> Mesh:
    """Return a closed beam along an (N, 3) `line`.

    `left` and `right` are leftward offsets from the line in meters; `bottom` and `top` are upward.
    """
    section = np.array([[right, bottom], [left, bottom], [left, top], [right, top]])
    vertices = line[:, None] + section[:, :1] * compute_left_normals(line)[:, None]
    vertices[..., 2] += section[:, 1]
    corner = np.arange(4 * (len(line) - 1))
    next_corner = corner - corner % 4 + (corner + 1) % 4
    side_triangles = np.column_stack(
        [corner, next_corner, next_corner + 4, corner, next_corner + 4, corner + 4]
    ).reshape(-1, 3)
    cap_triangles = np.array([[0, 1, 2], [0, 2, 3]])
    return vertices.reshape(-1, 3), np.vstack(
        [side_triangles, cap_triangles[:, ::-1], cap_triangles + len(corner)]
    )
