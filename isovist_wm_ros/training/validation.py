"""Scores on held-out walks during training, and calibration of the interval after it."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from isovist_wm_ros.model.quantiles import compute_quantiles
from isovist_wm_ros.model.readout import TAIL_PROBABILITY
from isovist_wm_ros.training.losses import Batch, TrainingLoss

# With a lower spread, coverage would depend on millimeter errors on exact walls.
_SPREADS = np.geomspace(0.4, 6.4, 9)
_CALIBRATION_SAMPLE_COUNT = 96


@torch.no_grad()
def compute_validation_scores(loss: TrainingLoss, batches: Sequence[Batch]) -> dict[str, float]:
    """Return the mean of each score over the batches."""
    loss.eval()
    scores = [loss(batch).scores for batch in batches]
    loss.train()
    return {name: float(np.mean([float(score[name]) for score in scores])) for name in scores[0]}


@torch.no_grad()
def calibrate_spread(loss: TrainingLoss, batches: Sequence[Batch]) -> float:
    """Return the spread at which the interval covers 90% of the cells with a surface.

    The ground of an ideal isovist is excluded: it is always exact, and would inflate the coverage.
    """
    design, cell_count, covered_counts = loss.network.design, 0, np.zeros(len(_SPREADS))
    loss.eval()
    for batch in batches[: math.ceil(_CALIBRATION_SAMPLE_COUNT / len(batches[0]["truth"]))]:
        _, ranges, mixture = loss(batch)
        truth = batch["truth"][:, 0].float().numpy()
        is_ideal_ground = batch["is_ideal"].numpy()[:, None] & (design.grid.elevations < 0)
        is_scored = np.isfinite(truth) & ~is_ideal_ground[..., None]
        cell_count += int(is_scored.sum())
        for index, spread in enumerate(_SPREADS):
            quantiles = compute_quantiles(design.replace(spread=spread), ranges, mixture).numpy()
            is_covered = (quantiles[:, 1] <= truth) & (truth <= quantiles[:, 2])
            covered_counts[index] += np.sum(is_scored & is_covered)
    return float(np.interp((1 - 2 * TAIL_PROBABILITY) * cell_count, covered_counts, _SPREADS))
