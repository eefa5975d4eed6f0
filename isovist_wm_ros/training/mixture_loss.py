"""The loss on the network's distribution over each cell's range."""

import torch
from torch import Tensor
from torch.nn import functional as F

from isovist_wm_ros.model.constants import HALF_RANGE_M, LEARNED_CANDIDATE_COUNT
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.network import Mixture

_LIKELIHOOD_WEIGHT = 0.02
_NO_RETURN_WEIGHTS = 15.0, 1.5  # for an ideal isovist, where an error costs 70 m, and for a sensor


def compute_mixture_loss(
    design: Design,
    ranges: Tensor,
    mixture: Mixture,
    truth: Tensor,
    is_ideal: Tensor,
    sample_weights: Tensor,
) -> Tensor:
    """Return the mean over observed cells of the losses on their range and on having a return.

    `truth` is (B, rows, cols), and `is_ideal` and `sample_weights` are (B,).
    """
    is_observed, is_hit = ~truth.isnan(), truth.isfinite()
    row_fraction = (
        truth.shape[1] / design.grid.rows
    )  # omitting rows leaves a cell's weight as it is
    cell_weights = (
        row_fraction * sample_weights / (len(truth) * sum_cells(is_observed).clamp(min=1))
    )
    hit_counts, miss_counts = (
        F.avg_pool2d(mask.float(), design.block, divisor_override=1)
        for mask in (is_hit, is_observed ^ is_hit)
    )
    cross_entropy = hit_counts * F.softplus(mixture.no_return) + miss_counts * F.softplus(
        -mixture.no_return
    )
    loss = (
        cell_weights * torch.where(is_ideal, *_NO_RETURN_WEIGHTS) * sum_cells(cross_entropy)
    ).sum()

    sample, row, col = is_hit.nonzero(as_tuple=True)  # M cells, often a small part of a fine grid
    block_rows, block_cols = mixture.no_return.shape[1:]
    block = (sample * block_rows + row // design.block[0]) * block_cols + col // design.block[1]
    logits, factors, scales = (_gather_cells(part, block) for part in mixture[:3])
    candidates = _gather_cells(ranges, (sample * truth.shape[1] + row) * truth.shape[2] + col)
    candidates, true_ranges = (
        F.pad(candidates, (0, 0, 0, LEARNED_CANDIDATE_COUNT), value=1.0),
        truth[is_hit],
    )
    values = (candidates * factors).clamp(1e-3, 1.2 * design.grid.max_range)  # (K, M)
    log_weights = torch.where(candidates > 0, logits, -1e4).log_softmax(0)
    component_nll = (values.detach() / true_ranges).log().abs() / scales + scales.log()
    nll = -(log_weights.detach() - component_nll).logsumexp(0)

    # Without this scale, a sensor's errors indoors would be negligible beside those on a road.
    range_scale = (
        HALF_RANGE_M * sum_cells(is_hit) / sum_cells(torch.where(is_hit, truth, 0)).clamp(min=1)
    )
    range_scale = torch.where(is_ideal, 1.0, range_scale.clamp(0.7, 4))
    crps = range_scale[sample] * _compute_crps(values, log_weights.exp(), true_ranges)
    return loss + (cell_weights[sample] * (crps + _LIKELIHOOD_WEIGHT * nll)).sum()


def sum_cells(images: Tensor) -> Tensor:
    """Return the (B,) sum of each sample's values."""
    return images.flatten(1).sum(1)


def _gather_cells(images: Tensor, indices: Tensor) -> Tensor:
    """Return (K, M) values of (B, K, rows, cols) images, at flat indices over (B, rows, cols)."""
    return images.transpose(0, 1).flatten(1).gather(1, indices.expand(images.shape[1], -1))


def _compute_crps(values: Tensor, weights: Tensor, truth: Tensor) -> Tensor:
    """Return the (M,) continuous ranked probability score of (K, M) weighted values.

    It is in meters, like the forecast error, and it is a proper score, so the quantiles of the
    distribution that minimizes it form a calibrated interval.
    """
    with torch.no_grad():  # each value's mean distance to the others, and its derivative
        mean_distance, slope = torch.zeros_like(values), torch.zeros_like(values)
        for value, weight in zip(values, weights, strict=True):
            difference = values - value
            mean_distance.addcmul_(difference.abs(), weight)
            slope.addcmul_(difference.sign_(), weight)
    linearized = mean_distance + slope * (values - values.detach())
    return (
        weights * ((values - truth).abs() - linearized) + (weights * mean_distance).detach() / 2
    ).sum(0)
