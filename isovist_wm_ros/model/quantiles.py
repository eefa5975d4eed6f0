"""From the network's mixture to a forecast. It uses quantiles, since a mean would blur edges."""

import numpy as np
import torch
from torch import Tensor

from isovist_wm_ros.model.constants import (
    BROAD_SCALE,
    BROAD_SPREAD,
    MAX_DISTANCE_SPREAD,
    SPREAD_PER_METER,
)
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.network import Mixture
from isovist_wm_ros.model.readout import TAIL_PROBABILITY, read_out_quantiles


def compute_block_parameters(
    design: Design, mixture: Mixture, distances_m: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the arguments `components` and `return_probability` of the read-out, batched.

    `distances_m` (B,) is the distance of each target from the newest frame.
    """
    weights, scales = mixture.logits.softmax(1), mixture.scales
    return_probability = torch.sigmoid(mixture.no_return_offset - mixture.no_return)
    # A Laplace component of mass m has a tail of p beyond log(m / 2p) scales from its center.
    tail_lengths = (
        (weights * (return_probability[:, None] / (2 * TAIL_PROBABILITY))).clamp_(min=1).log_()
    )
    min_spread = (
        (SPREAD_PER_METER * distances_m).clamp(max=MAX_DISTANCE_SPREAD).clamp(min=design.spread)
    )
    spread = (BROAD_SPREAD * scales / (scales + BROAD_SCALE)).clamp_(
        min=min_spread.view(-1, 1, 1, 1)
    )
    margins = spread.mul_(scales).mul_(tail_lengths).exp_().mul_(tail_lengths.sign_())
    return torch.stack([weights, mixture.factors, margins], dim=1), return_probability


def compute_quantiles(
    design: Design, ranges: Tensor, mixture: Mixture, distances_m: Tensor | None = None
) -> Tensor:
    """Return (B, 3, rows, cols) on the CPU: the median range and the bounds of its interval."""
    distances_m = mixture.logits.new_zeros(1) if distances_m is None else distances_m
    arguments = ranges, *compute_block_parameters(design, mixture, distances_m)
    images = np.empty((len(ranges), 3, *ranges.shape[2:]), np.float32)
    for sample in zip(*(tensor.cpu().numpy() for tensor in arguments), images, strict=True):
        read_out_quantiles(float(design.grid.max_range), *sample)
    return torch.from_numpy(images)
