"""The cross-validated logistic regression that is applied to every feature set."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from isovist_wm_ros.evaluation.bootstrap import BootstrapAccumulator

_INVERSE_PENALTIES = (0.003, 0.03, 0.3, 3.0, 30.0)
_INNER_FOLD_COUNT = 3
# Without a lower limit, scaling would amplify the ground plane's rounding errors, which differ
# between scenes and so leak the label.
_MIN_SCALE = 1e-3


def predict_out_of_fold(
    features: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    train_masks: np.ndarray,
    test_masks: np.ndarray,
) -> np.ndarray:
    """Return (N, classes) probabilities, each from the fold whose (folds, N) test mask has the row.

    Scaling, penalty and coefficients are fitted to the fold's training rows only. Rows must be in
    spatial order, so that the inner folds, which select the penalty, are spatial blocks too.
    """
    probabilities = np.empty((len(labels), labels.max() + 1))
    with warnings.catch_warnings():
        # Only the weakest penalties fail to converge, and only on uninformative features.
        warnings.simplefilter("ignore", ConvergenceWarning)
        for is_train, is_test in zip(train_masks, test_masks, strict=True):
            scaled = standardize_features(features, is_train)
            train_set = scaled[is_train], labels[is_train], weights[is_train]
            classifier = LogisticRegression(C=_select_inverse_penalty(*train_set), max_iter=300)
            _fit_balanced(classifier, *train_set)
            probabilities[is_test] = classifier.predict_proba(scaled[is_test])
    return probabilities


def standardize_features(
    features: np.ndarray, rows: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Return `features` scaled by the mean and standard deviation of `rows`, with NaN set to 0."""
    with np.errstate(invalid="ignore"):
        scaler = StandardScaler().fit(features[rows])
    return np.nan_to_num((features - scaler.mean_) / np.maximum(scaler.scale_, _MIN_SCALE))


def compute_balanced_accuracy(
    probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray, districts: np.ndarray
) -> np.ndarray:
    """Return the mean per-class accuracy, then its value in each resample of the districts."""
    accumulator = BootstrapAccumulator(districts.max() + 1)
    correct_weights = weights * (probabilities.argmax(axis=1) == labels)
    scores = zip(correct_weights, weights, strict=True)
    for district, label, score in zip(districts, labels, scores, strict=True):
        accumulator.add_scores(district, (label,), {"accuracy": score})
    accuracies = [accumulator.compute_means(label, "accuracy") for label in np.unique(labels)]
    return np.mean(accuracies, axis=0)


def _select_inverse_penalty(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    scores, balanced_weights = np.zeros(len(_INVERSE_PENALTIES)), _balance_weights(labels, weights)
    for train, validation in StratifiedKFold(_INNER_FOLD_COUNT).split(features, labels):
        classifier = LogisticRegression(warm_start=True, tol=1e-3)
        for index, inverse_penalty in enumerate(_INVERSE_PENALTIES):
            classifier.C = inverse_penalty
            _fit_balanced(classifier, features[train], labels[train], weights[train])
            is_correct = classifier.predict(features[validation]) == labels[validation]
            scores[index] += balanced_weights[validation] @ is_correct
    return _INVERSE_PENALTIES[scores.argmax()]


def _fit_balanced(
    classifier: LogisticRegression, features: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> None:
    classifier.fit(features, labels, sample_weight=_balance_weights(labels, weights))


def _balance_weights(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `weights` rescaled to the same sum in each class and a mean of one."""
    class_sums = np.bincount(labels, weights)
    return weights / np.maximum(class_sums[labels], 1e-12) * len(labels) / len(class_sums)
