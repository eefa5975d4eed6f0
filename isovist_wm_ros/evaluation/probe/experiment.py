"""The probe experiment: city classification from the frozen model's latent, with controls."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from isovist_wm_ros.evaluation.bootstrap import divide_or_nan, summarize_estimates
from isovist_wm_ros.evaluation.probe.features import (
    SINGLE_FRAME_FEATURES,
    Features,
    list_probed_frame_counts,
)
from isovist_wm_ros.evaluation.probe.linear import compute_balanced_accuracy, predict_out_of_fold
from isovist_wm_ros.evaluation.probe.walks import ProbeDataset, classify_street_types
from isovist_wm_ros.visualization.report import ProgressDisplay


@dataclass(frozen=True)
class ProbeResults:
    scores: dict[str, Any]
    probabilities: np.ndarray  # (N, cities) out-of-fold predictions from the latent


def run_probe(
    dataset: ProbeDataset, features: Features, seed: int, show_progress: ProgressDisplay = iter
) -> ProbeResults:
    """Cross-validate one linear classifier for each feature set and control."""
    labels, uniform_weights = dataset.labels, np.ones(len(dataset.labels))
    trials = {name: (values, labels, uniform_weights) for name, values in features.items()}
    permuted_labels = np.random.default_rng(seed).permutation(labels)
    trials["permuted"] = features["latent"], permuted_labels, uniform_weights
    if (weights := _compute_street_type_weights(dataset)) is not None:
        for name in ("latent", *SINGLE_FRAME_FEATURES):
            trials[f"equal_streets/{name}"] = features[name], labels, weights

    probabilities, accuracies = {}, {}
    with threadpool_limits(1):  # the matrices are too small to gain from threads
        for name in show_progress(list(trials)):
            probabilities[name] = predict_out_of_fold(
                *trials[name], dataset.train_masks, dataset.test_masks
            )
            accuracies[name] = compute_balanced_accuracy(
                probabilities[name], *trials[name][1:], dataset.districts
            )

    def summarize_trial(name: str) -> dict[str, Any]:
        return summarize_estimates(accuracy=accuracies[name])

    def compare_with_single_frame(prefix: str) -> dict[str, Any] | None:
        if f"{prefix}latent" not in accuracies:
            return None
        best = max(SINGLE_FRAME_FEATURES, key=lambda name: accuracies[prefix + name][0])
        error_ratio = divide_or_nan(
            1 - accuracies[f"{prefix}latent"], 1 - accuracies[prefix + best]
        )
        return {
            "latent": summarize_trial(f"{prefix}latent"),
            "single_frame": summarize_trial(prefix + best) | {"name": best},
            **summarize_estimates(errors=error_ratio),
        }

    city_count = len(dataset.city_names)
    frame_counts = list_probed_frame_counts(len(dataset.clips[0].poses))
    displacements = np.diff([clip.poses[:, :3, 3] for clip in dataset.clips], axis=1)
    distances = np.r_[0, np.cumsum(np.linalg.norm(displacements, axis=2).mean(axis=0))]
    predictions = probabilities["latent"].argmax(axis=1)
    confusion = np.bincount(labels * city_count + predictions, minlength=city_count**2)
    scores = (compare_with_single_frame("") or {}) | {
        "cities": dataset.city_names,
        "walks_per_city": len(labels) // city_count,
        "gaps": dataset.separations_m,
        "chance": 1 / city_count,
        "baselines": {name: summarize_trial(name) for name in SINGLE_FRAME_FEATURES},
        "over_history": {
            name: summarize_trial(f"history/{name}") for name in SINGLE_FRAME_FEATURES
        },
        "controls": {name: summarize_trial(name) for name in ("untrained", "shuffled", "permuted")},
        "one_height": compare_with_single_frame("one_height/"),
        "equal_streets": compare_with_single_frame("equal_streets/"),
        "by_distance": [
            {"distance": distances[count - 1]}
            | summarize_trial("latent" if count == frame_counts[-1] else f"latent/{count}")
            for count in frame_counts
        ],
        "confusion": confusion.reshape(city_count, city_count),
    }
    return ProbeResults(scores, probabilities["latent"])


def _compute_street_type_weights(dataset: ProbeDataset) -> np.ndarray | None:
    """Return (N,) sample weights that give all cities the same distribution of street types.

    Returns None if street types are unknown, or if a fold would have no weight for some city.
    """
    if (street_types := classify_street_types(dataset.clips)) is None:
        return None
    labels, type_indices = dataset.labels, np.unique(street_types, return_inverse=True)[1]
    counts = np.zeros((len(dataset.city_names), type_indices.max() + 1))
    np.add.at(counts, (labels, type_indices), 1)
    weights = counts.min(axis=0)[type_indices] / counts[labels, type_indices]
    can_train = all(np.bincount(labels, weights * mask).all() for mask in dataset.train_masks)
    return weights if can_train else None
