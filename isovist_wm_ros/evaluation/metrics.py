"""Scores of one forecast against one ground-truth isovist.

Each score is a (sum, count) pair, so that frames can be pooled exactly. Depths are in meters and
clamped to the maximum range, which also stands for no return. Cells with NaN truth are excluded.
"""

from collections.abc import Iterable

import numpy as np
from scipy.ndimage import uniform_filter

from isovist_wm_ros.isovist import Grid

SumAndCount = tuple[float | np.ndarray, float]

EDGE_THRESHOLD_M = 3.0
FALSE_FREE_MARGIN_M = 1.0
FLATNESS_TOLERANCE_M = 0.1
WINKLER_PENALTY = 20.0  # 2 / alpha, for a 90% interval
BAND_HALF_WIDTHS_M = np.r_[0.0, np.geomspace(1e-3, 100.0, 255)]


def sum_and_count(values: np.ndarray) -> SumAndCount:
    return float(values.sum(dtype=np.float64)), values.size


def compute_error_scores(
    forecast: np.ndarray, truth: np.ndarray, mask: np.ndarray
) -> dict[str, SumAndCount]:
    """Return the per-cell errors within `mask`. RMSE is the square root of the pooled "mse"."""
    error = forecast[mask] - truth[mask]
    return {
        "mae": sum_and_count(np.abs(error)),
        "mse": sum_and_count(error**2),
        "absrel": sum_and_count(np.abs(error) / np.maximum(truth[mask], 0.1)),
        "false_free": sum_and_count(error > FALSE_FREE_MARGIN_M),
    }


def compute_image_scores(
    grid: Grid, forecast: np.ndarray, truth: np.ndarray
) -> dict[str, SumAndCount]:
    """Return the per-cell errors, edge F1, SSIM and wall flatness of a (rows, cols) forecast."""
    is_known = ~np.isnan(truth)
    forecast = np.where(is_known, forecast, np.nan)
    forecast_edges, true_edges = find_edges(forecast), find_edges(truth)
    edge_count = forecast_edges.sum() + true_edges.sum()
    deviations = compute_wall_deviations(grid, forecast)
    is_wall = compute_wall_deviations(grid, truth) < FLATNESS_TOLERANCE_M / 10
    is_wall &= ~np.isnan(deviations)
    return compute_error_scores(forecast, truth, is_known) | {
        "edge_f1": (2.0 * np.sum(forecast_edges & true_edges), edge_count),
        "ssim": sum_and_count(compute_ssim(forecast, truth, grid.max_range)[is_known]),
        "wall_flatness": sum_and_count(deviations[is_wall] < FLATNESS_TOLERANCE_M),
    }


def compute_interval_scores(
    forecast: np.ndarray, lower: np.ndarray, upper: np.ndarray, truth: np.ndarray
) -> dict[str, SumAndCount]:
    """Return the scores of the 90% interval, for (N,) arrays of cells.

    "bands" holds the Winkler score of a fixed band around the forecast, for each half-width in
    BAND_HALF_WIDTHS_M.
    """
    violation = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    errors = np.sort(np.abs(forecast - truth)).astype(np.float64)
    covered_counts = np.searchsorted(errors, BAND_HALF_WIDTHS_M)
    uncovered_sums = errors.sum() - np.r_[0, np.cumsum(errors)][covered_counts]
    band_violations = uncovered_sums - BAND_HALF_WIDTHS_M * (len(errors) - covered_counts)
    band_sums = 2 * BAND_HALF_WIDTHS_M * len(errors) + WINKLER_PENALTY * band_violations
    return {
        "coverage": sum_and_count(violation == 0),
        "width": sum_and_count(upper - lower),
        "winkler": sum_and_count(upper - lower + WINKLER_PENALTY * violation),
        "lower_false_free": sum_and_count(lower - truth > FALSE_FREE_MARGIN_M),
        "bands": (band_sums, len(errors)),
    }


def find_edges(depth: np.ndarray) -> np.ndarray:
    """Return the mask of cells with a depth discontinuity to the right or below. Azimuth wraps."""
    is_edge = np.abs(np.roll(depth, -1, axis=1) - depth) > EDGE_THRESHOLD_M
    is_edge[:-1] |= np.abs(np.diff(depth, axis=0)) > EDGE_THRESHOLD_M
    return is_edge


def compute_ssim(forecast: np.ndarray, truth: np.ndarray, max_range: float) -> np.ndarray:
    """Return the SSIM of the 7×7 window around each cell, excluding cells with NaN truth."""
    is_known = ~np.isnan(truth)
    a, b = (
        np.where(is_known, image, 0.0).astype(np.float64) / max_range for image in (forecast, truth)
    )
    moments = np.stack([is_known, a, b, a * a + b * b, a * b])
    sums = uniform_filter(moments, (1, 7, 7), mode=("wrap", "reflect", "wrap"))
    mean_a, mean_b, mean_squares, mean_product = sums[1:] / np.maximum(sums[0], 1e-9)
    cross_term, square_term = 2 * mean_a * mean_b, mean_a**2 + mean_b**2
    luminance = (cross_term + 0.01**2) / (square_term + 0.01**2)
    covariance_term = 2 * mean_product - cross_term + 0.03**2
    return luminance * covariance_term / (mean_squares - square_term + 0.03**2)


def compute_wall_deviations(grid: Grid, depth: np.ndarray) -> np.ndarray:
    """Return each return's horizontal distance from the line through its left and right neighbors.

    The result covers the rows above the horizon, in meters. It is 0 on a flat vertical wall, and
    NaN unless all three cells have a return.
    """
    is_above_horizon = grid.elevations > 0
    ranges = np.where(depth < grid.max_range, depth, np.nan)[is_above_horizon]
    xy = ranges * np.cos(grid.elevations[is_above_horizon, None]) * np.exp(1j * grid.azimuths)
    left, right = np.roll(xy, 1, axis=1), np.roll(xy, -1, axis=1)
    chord = right - left
    return np.abs(((xy - left) * chord.conj()).imag) / np.maximum(np.abs(chord), 1e-9)


def compute_roc_auc(
    scores: np.ndarray, labels: np.ndarray, sample_weights: Iterable[np.ndarray]
) -> np.ndarray:
    """Return the ROC AUC of (N,) `scores` and boolean `labels` for each array of sample weights."""
    ranks = np.unique(scores, return_inverse=True)[1]
    areas = []
    for weights in sample_weights:
        positives = np.bincount(ranks, weights * labels)
        negatives = np.bincount(ranks, weights * ~labels)
        pair_weight = positives.sum() * negatives.sum()
        concordant_weight = np.sum(positives * (np.cumsum(negatives) - negatives / 2))
        areas.append(concordant_weight / pair_weight if pair_weight else np.nan)
    return np.array(areas)
