"""The LiDAR protocol's scores for one scan, and the pooled-scan baseline.

Points are (N, 3) meters in the frame of the forecast isovist, so each also defines a ray.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from isovist_wm_ros.evaluation.lidar.nearest_neighbors import (
    find_nearest_ranges,
    sample_filled_depth,
)
from isovist_wm_ros.evaluation.lidar.point_tree import PointTree
from isovist_wm_ros.isovist import Grid, compute_relative_pose
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.isovist.projection import project_points
from isovist_wm_ros.sensing.deskew import transform_points

MIN_RANGE_M, MAX_RANGE_M = 2.5, 70.0  # returns outside this interval are not scored
NO_RETURN_RANGE_M = 100.0
MAX_CHAMFER_POINTS = 2**15  # the number of query points that are sampled from a larger cloud


class ScoredRays:
    """The N returns of a recorded scan on which a forecast is scored: `points[mask]`."""

    def __init__(self, grid: Grid, points: np.ndarray) -> None:
        ranges = np.sqrt(np.einsum("ij,ij->i", points, points))
        self.mask = (ranges >= MIN_RANGE_M) & (ranges <= MAX_RANGE_M)
        self.points, self.ranges = points.compress(self.mask, axis=0), ranges[self.mask]
        self.directions = self.points / self.ranges[:, None]
        self.grid, self.cells = grid, _find_nearest_cells(grid, self.directions)

    def __len__(self) -> int:
        return len(self.ranges)

    def sample_depth(self, depth: np.ndarray) -> np.ndarray:
        """Return the (N,) ranges of the nearest cells of (rows, cols) `depth` that are not NaN."""
        return np.minimum(sample_filled_depth(depth, self.cells), NO_RETURN_RANGE_M)

    def compute_pooled_ranges(
        self, frames: Iterable[IsovistFrame], world_from_target: Pose
    ) -> np.ndarray:
        """Return the (N,) ranges of the points nearest in angle, among all points of `frames`."""
        clouds = [
            transform_points(
                frame.points, compute_relative_pose(world_from_target, frame.world_from_isovist)
            )
            for frame in frames
        ]
        ranges = find_nearest_ranges(np.concatenate(clouds), self.directions)
        return np.minimum(ranges, NO_RETURN_RANGE_M)

    def score_ranges(self, ranges: np.ndarray) -> dict[str, float]:
        """Return the L1 error of (N,) `ranges` in meters ("mae") and relative to the true range."""
        error = np.abs(ranges - self.ranges)
        return {"mae": float(error.mean()), "absrel": float((error / self.ranges).mean())}

    def score_interval(self, lower: np.ndarray, upper: np.ndarray) -> dict[str, float]:
        """Return the fraction of true ranges within (N,) bounds, and their mean width in meters."""
        is_covered = (lower <= self.ranges) & (self.ranges <= upper)
        return {"coverage": float(is_covered.mean()), "width": float((upper - lower).mean())}

    def compute_chamfer_distance(self, ranges: np.ndarray) -> float:
        """Return half the sum of both mean squared nearest-neighbor distances, in m²."""
        forecast_points = self.directions * ranges[:, None]
        pairs = (PointTree(forecast_points), self.points), (self._true_tree, forecast_points)
        distances = [tree.compute_squared_distances(p[self._query_indices]) for tree, p in pairs]
        return float(np.mean(distances, dtype=float))

    @cached_property
    def _query_indices(self) -> np.ndarray:
        rng = np.random.default_rng(len(self))
        return np.sort(rng.permutation(len(self))[:MAX_CHAMFER_POINTS])

    @cached_property
    def _true_tree(self) -> PointTree:
        return PointTree(self.points)


def _find_nearest_cells(grid: Grid, directions: np.ndarray) -> np.ndarray:
    """Return `grid.cells`, with directions above or below the grid in its first or last row."""
    coordinates = np.empty((3, len(directions)), np.float32)
    project_points(
        grid.params, np.ascontiguousarray(directions, np.float32), np.eye(4), coordinates
    )
    rows, cols = coordinates[:2].astype(np.int32)
    return rows.clip(0, grid.rows - 1) * grid.cols + cols
