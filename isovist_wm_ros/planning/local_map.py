"""The observed and the predicted map around the robot after one scan."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from isovist_wm_ros.mapping import OCCUPIED, UNKNOWN, MapWindow
from isovist_wm_ros.planning.obstacles import build_obstacle_tree, find_obstacle_points

PREDICTION_RESOLUTION_M = 1.0  # the latent map holds no finer detail
PRIOR_SOLID_PROBABILITY = 0.45  # a city's solid fraction; used where there is no prediction
MIN_UNOBSERVED_COST, MAX_UNOBSERVED_COST = 1, 98  # Nav2 reads 99 as inscribed

SolidPredictor = Callable[[np.ndarray], np.ndarray]  # (N, 2) world points to (N,) probabilities


def compute_solid_penalty(solid_probability: np.ndarray) -> np.ndarray:
    """Return 0 to 1. It is cubed, since a probability near 0.5 usually has a passage nearby."""
    return solid_probability**3


class LocalMap:
    """A window of the observed map, and the layers derived from it, each computed on first use."""

    def __init__(self, window: MapWindow, predict_solid: SolidPredictor) -> None:
        self.window = window
        self._predict_solid = predict_solid
        # The minimum corner of the predicted cells, which do not shift as the window moves.
        self.prediction_origin_xy = (
            np.round(window.origin_xy / PREDICTION_RESOLUTION_M) * PREDICTION_RESOLUTION_M
        )

    @cached_property
    def obstacle_xy(self) -> np.ndarray:
        """The (N, 2) world coordinates of the occupied cells' centers."""
        return find_obstacle_points(self.window)

    @cached_property
    def obstacle_tree(self) -> KDTree:
        return build_obstacle_tree(self.obstacle_xy)

    @cached_property
    def prediction_centers(self) -> np.ndarray:
        """The (rows, cols, 2) world coordinates of the predicted cells' centers."""
        size_m = len(self.window.occupancy) * self.window.resolution
        offsets = np.arange(max(1, round(size_m / PREDICTION_RESOLUTION_M))) + 0.5
        centers = np.stack(np.meshgrid(offsets, offsets), axis=-1) * PREDICTION_RESOLUTION_M
        return self.prediction_origin_xy + centers

    @cached_property
    def solid_probability(self) -> np.ndarray:
        """The (rows, cols) probability of a building or a wall in each predicted cell."""
        centers = self.prediction_centers
        return self._predict_solid(centers.reshape(-1, 2)).reshape(centers.shape[:2])

    def to_prediction_indices(self, xy: np.ndarray) -> np.ndarray:
        """Return the (N, 2) column and row of the predicted cell nearest to each world point."""
        indices = (xy - self.prediction_origin_xy) // PREDICTION_RESOLUTION_M
        return indices.clip(0, len(self.prediction_centers) - 1).astype(int)

    def resample_prediction(self, values: np.ndarray, resolution: float, count: int) -> np.ndarray:
        """Return the predicted cells' `values` on count² cells from the window's origin."""
        diagonal_xy = self.window.origin_xy + (np.arange(count)[:, None] + 0.5) * resolution
        cols, rows = self.to_prediction_indices(diagonal_xy).T
        return values.take(rows, axis=0).take(cols, axis=1)

    def compute_costs(self) -> np.ndarray:
        """Return the window as int8: 0 if free, 100 if occupied, and 1 to 98 by the prediction."""
        occupancy, span = self.window.occupancy, MAX_UNOBSERVED_COST - MIN_UNOBSERVED_COST
        costs = np.rint(MIN_UNOBSERVED_COST + span * compute_solid_penalty(self.solid_probability))
        costs = self.resample_prediction(
            costs.astype(np.int8), self.window.resolution, len(occupancy)
        )
        return np.where(occupancy == UNKNOWN, costs, occupancy)

    def compute_solid_percentages(self) -> np.ndarray:
        """Return `solid_probability` in percent, with 100 at observed obstacles.

        A thin wall fills little of a cell, so the network may give it a low probability.
        """
        percentages = np.rint(100 * self.solid_probability)
        cols, rows = self.to_prediction_indices(self.obstacle_xy).T
        percentages[rows, cols] = OCCUPIED
        return percentages
