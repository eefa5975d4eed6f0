"""Time to bin points into a depth image, with a NumPy implementation as the baseline."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.harness import BenchmarkRow, measure_median_ms
from benchmarks.scans import simulate_scans
from isovist_wm_ros.isovist import Grid


def run() -> Iterator[BenchmarkRow]:
    for grid, beam_count, column_count in (
        (Grid(), 16, 900),
        (Grid.lidar(), 128, 2048),
        (Grid.lidar(), 128, 20_480),
    ):
        ((points, _),) = simulate_scans(beam_count, column_count, count=1)
        actual, expected = grid.from_points(points), bin_with_numpy(grid, points)
        assert np.isclose(actual, expected, equal_nan=True).mean() > 0.99
        measured, baseline = measure_median_ms(
            partial(grid.from_points, points), partial(bin_with_numpy, grid, points)
        )
        name = f"{len(points):,} points to {grid.rows}×{grid.cols}"
        yield BenchmarkRow(name, measured, "NumPy", baseline, target=1 / 3)


def bin_with_numpy(grid: Grid, points: np.ndarray) -> np.ndarray:
    """Return the (rows, cols) minimum range of (N, 3) `points`, NaN in empty cells."""
    x, y, z = points.T
    ranges = np.sqrt(x * x + y * y + z * z)
    elevations = np.arcsin(z / ranges)
    if grid.row_edges is None:
        rows = ((np.pi / 2 - elevations) * (grid.rows / np.pi)).astype(int)
    else:
        rows = np.searchsorted(-grid.edges, -elevations) - 1
    cols = ((np.pi - np.arctan2(y, x)) * (grid.cols / (2 * np.pi))).astype(int) % grid.cols
    is_in_grid = (rows >= 0) & (rows < grid.rows)
    depth = np.full(grid.rows * grid.cols, np.inf, np.float32)
    np.minimum.at(depth, (rows * grid.cols + cols)[is_in_grid], ranges[is_in_grid])
    return np.where(depth < np.inf, depth, np.nan).reshape(grid.shape)
