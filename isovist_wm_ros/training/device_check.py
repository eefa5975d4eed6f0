"""Selection of the training kernels: CUDA's only if they reproduce the CPU kernels' loss."""

import math
import warnings
from dataclasses import replace

import torch
from torch.utils.data import default_collate

from isovist_wm_ros.model.backends import has_cuda_kernels
from isovist_wm_ros.model.network import Network
from isovist_wm_ros.training.losses import TrainingLoss
from isovist_wm_ros.training.samples import TrainingDataset
from isovist_wm_ros.training.settings import TrainingSettings

_RELATIVE_TOLERANCE = 0.05  # the two paths round candidate ranges differently
_SAMPLE_COUNT = 2


def create_loss(
    network: Network, settings: TrainingSettings, samples: TrainingDataset
) -> TrainingLoss:
    """Return the loss of `network`, with the CUDA kernels if they pass a test on `samples`."""
    cpu_loss = TrainingLoss(network, settings)
    if not has_cuda_kernels(cpu_loss.device):
        return cpu_loss
    expected = _compute_scores(cpu_loss, samples)
    try:
        cuda_loss = TrainingLoss(network, settings, use_cuda_kernels=True)
        actual = _compute_scores(cuda_loss, samples)
    except Exception as error:  # drivers, Numba and torch share no exception type
        problem = f"{type(error).__name__}: {error}"
    else:
        if all(
            math.isclose(actual[name], expected[name], rel_tol=_RELATIVE_TOLERANCE)
            for name in expected
        ):
            return cuda_loss
        problem = f"the scores are {actual}, and {expected} with the CPU kernels"
    warnings.warn(
        f"the CUDA self-test failed, so only the network trains on the GPU ({problem})",
        stacklevel=1,
    )
    return cpu_loss


@torch.no_grad()
def _compute_scores(loss: TrainingLoss, samples: TrainingDataset) -> dict[str, float]:
    """Return the loss and the first target's error on the first samples."""
    samples = replace(samples, pack_frames=loss.reprojector is not None)
    batch = default_collate([samples[index] for index in range(_SAMPLE_COUNT)])
    scores = loss(batch, progress=0.0).scores
    return {name: float(scores[name]) for name in ("loss", "mae")}
