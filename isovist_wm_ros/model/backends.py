"""The device-specific parts of inference, behind one interface."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from isovist_wm_ros.model.candidates import CandidateBuilder, create_candidate_builder
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.network import Encoding, Network, StepInputs
from isovist_wm_ros.model.quantiles import compute_quantiles

Result = TypeVar("Result")

# Paths in one forward pass, which bounds the working memory. Both are powers of two.
_CPU_BATCH_SIZE, _CUDA_BATCH_SIZE = 4, 16


class Backend(NamedTuple):
    """The functions accept tensors and NumPy arrays. Their next call may overwrite a result."""

    builder: CandidateBuilder
    encode: Callable[[np.ndarray], Encoding]
    # From the (B,) distances to the targets and the fields of StepInputs, to (B, 3, rows, cols).
    predict_quantiles: Callable[..., Tensor]
    max_batch_size: int


def create_backend(network: Network, device: torch.device) -> Backend:
    """Return the back end for a network that is already on `device`."""
    if has_cuda_kernels(device):
        return _create_cuda_backend(network, device)
    return Backend(
        create_candidate_builder(network.design),
        move_arguments(network.encoder, device),
        move_arguments(partial(_predict_quantiles, network, compute_quantiles), device),
        _CPU_BATCH_SIZE,
    )


def has_cuda_kernels(device: torch.device) -> bool:
    """Return whether `device` is a GPU with the `cuda` extra. Warn if only the extra is missing."""
    if device.type == "cuda" and not find_spec("numba_cuda"):
        warnings.warn(
            "numba-cuda is not installed, so only the network runs on the GPU. "
            "In the isovist_wm_ros checkout, run: pip install '.[cuda]'",
            stacklevel=1,
        )
        return False
    return device.type == "cuda"


def can_reproject_on_cuda(design: Design) -> bool:
    return design.geometry == "points" and design.reprojection  # surfels have no CUDA kernels


def move_arguments(function: Callable[..., Result], device: torch.device) -> Callable[..., Result]:
    """Return `function` with its arguments converted to tensors on `device`."""
    return lambda *arguments: function(*(torch.as_tensor(a, device=device) for a in arguments))


def _create_cuda_backend(network: Network, device: torch.device) -> Backend:
    from isovist_wm_ros.model.cuda.graphs import GraphedFunction
    from isovist_wm_ros.model.cuda.launchers import (
        CudaPointCandidateBuilder,
        compute_cuda_quantiles,
    )

    design, builder = network.design, create_candidate_builder(network.design)
    if can_reproject_on_cuda(design):
        builder = CudaPointCandidateBuilder(
            design, device, _CUDA_BATCH_SIZE, partial(GraphedFunction, device=device)
        )
    return Backend(
        builder,
        GraphedFunction(network.encoder, device),
        GraphedFunction(partial(_predict_quantiles, network, compute_cuda_quantiles), device),
        _CUDA_BATCH_SIZE,
    )


def _predict_quantiles(
    network: Network, read_out: Callable[..., Tensor], distances_m: Tensor, *tensors: Tensor
) -> Tensor:
    inputs = StepInputs(*tensors)
    return read_out(network.design, inputs.candidate_ranges, network(inputs).mixture, distances_m)
