"""Forecasts along arbitrary rays, with the detail that a grid cell's single range loses."""

from collections.abc import Sequence

import numpy as np

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.frames import Forecast
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.model.ray_neighbors import (
    DEGREE_GRID,
    RaySource,
    collect_points,
    find_neighbors,
    project_to_grid,
)
from isovist_wm_ros.model.ray_samples import combine_samples

_FULL_MARGIN_FRACTION = 0.3  # of the weight in cells; below it, the forecast's upper margin shrinks
_RANGE_NOISE_M = 0.03  # the limit of that shrinkage, since a few points underestimate the noise
_DEVIATION_FACTOR = 3.0  # from the samples' mean deviation above their median to the upper margin


class RayLookup:
    """(N, 3) float32 `directions` in an isovist's frame, located on `grid`."""

    def __init__(self, grid: Grid, directions: np.ndarray) -> None:
        self.grid, self._directions = grid, directions
        self._coordinates = project_to_grid(grid, directions, np.eye(4))
        if not (is_valid := self._coordinates[2] > 0).all():
            index = is_valid.argmin()
            raise InputError(
                f"directions must be finite and nonzero, but row {index} is {directions[index]}"
            )
        rows = self._coordinates[0].clip(0.5, grid.rows - 0.5, out=self._coordinates[0])
        self._cells = rows.astype(np.intp) * grid.cols + self._coordinates[1].astype(np.intp)

    def look_up(self, images: Forecast) -> Forecast:
        """Return the (N,) values of each ray's cell in (rows, cols) `images`."""
        return Forecast(*(image.take(self._cells) for image in images))

    def refine(
        self, images: Forecast, sources: Sequence[RaySource], memory_from_target: Pose
    ) -> Forecast:
        """Return the (N,) forecast from `images` and the points of `sources`, newest first.

        Where points outweigh the cells, as for a stationary sensor that repeats its rays, their
        scatter sets the upper bound. The lower bound is not raised: an object may yet appear.
        """
        max_range = np.float32(self.grid.max_range)
        _, lower, upper = np.minimum(self.look_up(images), max_range)
        points = collect_points(self.grid, sources, memory_from_target)
        rays = project_to_grid(DEGREE_GRID, self._directions, np.eye(4))
        depth, cell_fractions, deviations = combine_samples(
            1 / np.minimum(images.depth, max_range),
            np.degrees(-np.diff(self.grid.edges)).astype(np.float32),
            np.vstack([self._coordinates[:2], 1 - lower / upper, rays[:2]]),
            points,
            find_neighbors(points, rays),
        )
        margins = (upper - depth) * np.minimum(cell_fractions / _FULL_MARGIN_FRACTION, 1)
        margins = np.maximum(margins, np.minimum(upper - depth, _RANGE_NOISE_M))
        upper = depth + np.maximum(margins, _DEVIATION_FACTOR * deviations)
        forecast = np.array([depth, np.minimum(lower, depth), upper])
        return Forecast(*np.where(forecast < np.float32(0.999) * max_range, forecast, np.inf))
