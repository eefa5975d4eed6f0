"""Pooled means with cluster-bootstrap confidence intervals.

A cluster is a unit that is independent of the others, such as a walk. Cells and frames are not.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping

import numpy as np

from isovist_wm_ros.evaluation.metrics import SumAndCount

RESAMPLE_COUNT = 500


class BootstrapAccumulator:
    """Sums and counts by key and cluster. All keys share the resamples, so ratios are paired."""

    def __init__(self, cluster_count: int) -> None:
        probabilities = np.full(cluster_count, 1 / cluster_count)
        rng = np.random.default_rng(0)
        resamples = rng.multinomial(cluster_count, probabilities, RESAMPLE_COUNT)
        # (1 + RESAMPLE_COUNT, clusters): the original sample, then each resample.
        self.weights = np.vstack([np.ones(cluster_count), resamples])
        self._sums: dict[tuple[Hashable, ...], np.ndarray] = {}
        self._counts: dict[tuple[Hashable, ...], np.ndarray] = defaultdict(
            lambda: np.zeros(cluster_count)
        )

    def add_scores(
        self, cluster_index: int, prefix: tuple[Hashable, ...], scores: Mapping[str, SumAndCount]
    ) -> None:
        """Accumulate each score under the key `(*prefix, name)`."""
        for name, (total, count) in scores.items():
            key = (*prefix, name)
            if key not in self._sums:
                self._sums[key] = np.zeros((self.weights.shape[1], *np.shape(total)))
            self._sums[key][cluster_index] += total
            self._counts[key][cluster_index] += count

    def get_count(self, *key: Hashable) -> int:
        return int(self._counts[key].sum())

    def compute_means(self, *key: Hashable) -> np.ndarray:
        """Return the pooled mean, then the mean of each resample; NaN where the count is zero."""
        sums = self._sums.get(key, self._counts[key])
        return divide_or_nan((self.weights @ sums).T, self.weights @ self._counts[key]).T


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator == 0, np.nan, denominator)


def summarize_estimates(**estimates: np.ndarray) -> dict[str, float | list[float]]:
    """Return each point estimate under NAME and its 95% confidence interval under NAME_ci.

    Each argument holds the point estimate and then the resamples, as `compute_means` returns them.
    """
    summary: dict[str, float | list[float]] = {}
    for name, values in estimates.items():
        resamples = values[1:][~np.isnan(values[1:])]
        interval = np.percentile(resamples if len(resamples) else np.nan, [2.5, 97.5])
        summary |= {name: float(values[0]), f"{name}_ci": interval.tolist()}
    return summary
