"""Muon for the hidden layers, which lowers the error of a short run, and AdamW for the rest.

Torch's own Muon accepts no convolution kernels, and the oldest supported versions lack it.
"""

from typing import Any

import torch
from torch import Tensor

from isovist_wm_ros.model.network import Network

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315  # Jordan et al. (2024), "Muon"
_ADAM_UPDATE_RMS = 0.2  # of a typical AdamW update, so that one learning rate suits both
_MIN_MATRIX_SIDE = 8


def build_optimizers(network: Network, weight_decay: float) -> list[torch.optim.Optimizer]:
    """Return Muon and AdamW, which together hold each parameter once."""
    layers = set(network.modules()).difference(network.output_layers)
    matrices = {
        layer.weight
        for layer in layers
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv1d | torch.nn.Conv2d)
        and min(layer.weight.shape[:2]) >= _MIN_MATRIX_SIDE
    }
    hidden = [parameter for parameter in network.parameters() if parameter in matrices]
    others = [parameter for parameter in network.parameters() if parameter not in matrices]
    return [
        Muon(hidden, {"lr": 0.0, "weight_decay": weight_decay}),
        torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.0),
    ]


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, nearly orthogonalized so that all directions of a layer are updated."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        by_shape: dict[tuple[int, int], list[Tensor]] = {}  # batched, for far fewer GPU launches
        for weight in group["params"]:
            by_shape.setdefault((len(weight), weight[0].numel()), []).append(weight)
        for shape, weights in by_shape.items():
            updates = _orthogonalize(
                torch.stack([self._update_momentum(weight) for weight in weights])
            )
            step_size = group["lr"] * _ADAM_UPDATE_RMS * max(shape) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=step_size)

    def _update_momentum(self, weight: Tensor) -> Tensor:
        """Accumulate the gradient of `weight`, and return its Nesterov direction as a matrix."""
        assert weight.grad is not None
        gradient, state = weight.grad.flatten(1), self.state[weight]
        if "momentum" not in state:
            state["momentum"] = torch.zeros_like(gradient)
        return gradient.lerp(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)


def _orthogonalize(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x
