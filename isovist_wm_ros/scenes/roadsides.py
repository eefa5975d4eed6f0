"""Poses for objects along the streets of a scene, found by ray casting from the center lines."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from isovist_wm_ros.scenes.free_space import UP, label_components
from isovist_wm_ros.scenes.scene import Scene, Streets

# Distance from the center line to the curb, parking included. Other street types carry no cars.
HALF_WIDTHS_M = {
    "motorway": 11.0,
    "trunk": 11.0,
    "primary": 9.5,
    "secondary": 7.5,
    "tertiary": 6.0,
    "unclassified": 4.5,
    "residential": 4.5,
    "living_street": 3.5,
    "service": 3.0,
}
PATH_HALF_WIDTH_M = 1.8


def get_half_widths(street_types: np.ndarray) -> np.ndarray:
    """Return the half width in meters for each street type."""
    return np.array(
        [HALF_WIDTHS_M.get(street_type, PATH_HALF_WIDTH_M) for street_type in street_types]
    )


@dataclass(frozen=True)
class RoadsidePoses:
    positions: np.ndarray  # (N, 3) positions on the ground
    yaw: np.ndarray  # (N,) radians: the direction of traffic on that roadside
    roadside_indices: np.ndarray  # (N,) roadside indices


class Roadsides:
    """The two sides of each street segment. Array attributes have one row per roadside.

    Random values are shared along one side of a street from one junction to the next.
    """

    def __init__(self, scene: Scene, streets: Streets, rng: np.random.Generator) -> None:
        self._scene, self._rng = scene, rng
        self._density = rng.uniform(0.3, 1.1) ** 1.6
        street_labels = _label_streets(streets)
        self._street_side_labels = np.concatenate([2 * street_labels, 2 * street_labels + 1])

        starts, ends = streets.nodes[np.vstack([streets.edges, streets.edges[:, ::-1]]).T]
        self.midpoints, self._vectors = (starts + ends) / 2, ends - starts
        self.length = np.hypot(self._vectors[:, 0], self._vectors[:, 1]).clip(1e-3)
        self.slope = self._vectors[:, 2] / self.length
        self.yaw = np.arctan2(self._vectors[:, 1], self._vectors[:, 0])
        self.outward_normals = np.cross(self._vectors, UP) / self.length[:, None]

        self.wall_distances = scene.cast(self.midpoints + 2.5 * UP, self.outward_normals)
        nominal_widths = np.tile(get_half_widths(streets.street_types), 2)
        self.is_road = nominal_widths > PATH_HALF_WIDTH_M
        self.curb_offsets = np.minimum(
            nominal_widths * self.sample_per_street(0.8, 1.1), (self.wall_distances - 1.5).clip(1.0)
        )

        sample_fractions = np.array([-3, -1, 1, 3])[:, None, None] / 8
        self._center_line_tree = KDTree(
            (self.midpoints + sample_fractions * self._vectors).reshape(-1, 3)[:, :2]
        )
        self._min_curb_offsets = np.tile(
            self.curb_offsets.reshape(2, -1).min(axis=0), 2 * len(sample_fractions)
        )

    def sample_per_street(self, low: float = 0.0, high: float = 1.0) -> np.ndarray:
        """Return a uniform random value per roadside, constant along one side of a street."""
        labels = self._street_side_labels
        return self._rng.uniform(low, high, labels.max(initial=0) + 1)[labels]

    def select_streets(self, fraction: float) -> np.ndarray:
        """Return a mask of whole street sides: about `fraction`, scaled by the scene's density."""
        return self.sample_per_street() < fraction * self._density

    def measure_curb_distance(self, xy: np.ndarray) -> np.ndarray:
        """Return the meters from each of (N, 2) `xy` to the nearest curb; negative on a road."""
        if not len(self.midpoints):
            return np.full(len(xy), np.inf)
        distance, nearest = self._center_line_tree.query(xy)
        return distance - self._min_curb_offsets[nearest]

    def sample_poses(
        self,
        mask: np.ndarray,
        spacing: float | np.ndarray,
        setback: float | np.ndarray,
        scatter: float = 0.0,
    ) -> RoadsidePoses:
        """Return poses about `spacing` meters apart on the roadsides selected by `mask`.

        Each is `setback` meters behind the curb, plus a random distance of up to `scatter`.
        """
        expected_counts = mask * self.length / spacing
        cumulative_counts = np.floor(np.cumsum(expected_counts) + self._rng.random()).astype(int)
        counts = np.diff(cumulative_counts, prepend=0)
        indices = np.repeat(np.arange(len(counts)), counts)
        ranks = np.arange(len(indices)) - np.repeat(cumulative_counts - counts, counts)
        fractions = (ranks + self._rng.uniform(0.4, 0.6, len(indices))) / counts[indices] - 0.5
        extra_setback = scatter * self._rng.random(len(indices))
        return self._make_ground_poses(
            indices, fractions, np.broadcast_to(setback, counts.shape)[indices] + extra_setback
        )

    def get_segment_poses(self, mask: np.ndarray, setback: float | np.ndarray) -> RoadsidePoses:
        """Return a pose at the midpoint of each selected roadside, for full-length objects."""
        indices = np.flatnonzero(mask)
        return self._make_ground_poses(
            indices, np.zeros(len(indices)), np.broadcast_to(setback, mask.shape)[indices]
        )

    def _make_ground_poses(
        self, indices: np.ndarray, fractions: np.ndarray, setback: np.ndarray
    ) -> RoadsidePoses:
        """Return the valid ground poses at `fractions` of the segment length from each midpoint."""
        offset = self.curb_offsets[indices] + setback
        positions = self.midpoints[indices] + fractions[:, None] * self._vectors[indices]
        positions += offset[:, None] * self.outward_normals[indices]
        ray_height = 2.0 + 0.3 * setback.clip(0)
        positions[:, 2] += ray_height - self._scene.cast(positions + ray_height[:, None] * UP, -UP)
        # Reject positions indoors, beyond the edge of a bridge, or on another street.
        is_valid = offset < self.wall_distances[indices]
        is_valid &= np.abs(positions[:, 2] - self.midpoints[indices, 2]) < ray_height
        is_valid &= self.measure_curb_distance(positions[:, :2]) > np.minimum(setback, 0) - 0.3
        return RoadsidePoses(positions[is_valid], self.yaw[indices[is_valid]], indices[is_valid])


def _label_streets(streets: Streets) -> np.ndarray:
    """Return a label for each edge, shared by all edges between two junctions."""
    edge_count = len(streets.edges)
    degree = np.bincount(streets.edges.ravel(), minlength=len(streets.nodes))
    segment, end = np.nonzero(degree[streets.edges] == 2)
    links = np.column_stack([segment, edge_count + streets.edges[segment, end]])
    return label_components(edge_count + len(streets.nodes), links)[:edge_count]
