"""The process group that `torchrun` sets up. Without it, a process is rank 0 of 1."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import distributed, nn

from isovist_wm_ros.model.weights import select_device


@dataclass(frozen=True)
class DistributedContext:
    rank: int
    world_size: int
    local_world_size: int  # processes on this machine
    device: torch.device

    def wrap_module(self, module: nn.Module) -> nn.Module:
        """Return `module`, with its gradients averaged over all processes."""
        if self.world_size == 1:
            return module
        # The warning concerns 1×1 kernels, whose two memory layouts are the same bytes.
        warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
        return nn.parallel.DistributedDataParallel(module)

    def average_value(self, value: float) -> float:
        """Return the mean over all processes, so that all of them take the same decisions."""
        if self.world_size == 1:
            return value
        total = torch.tensor(value, dtype=torch.float64, device=self.device)
        distributed.all_reduce(total)
        return float(total) / self.world_size


@contextmanager
def join_process_group(device_name: str | None) -> Iterator[DistributedContext]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext(0, 1, 1, select_device(device_name))
        return
    is_cuda = device_name.startswith("cuda") if device_name else torch.cuda.is_available()
    device = select_device(f"cuda:{os.environ['LOCAL_RANK']}" if is_cuda else device_name)
    if is_cuda:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if is_cuda else "gloo")
    local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    try:
        yield DistributedContext(
            distributed.get_rank(), distributed.get_world_size(), local_world_size, device
        )
    finally:
        distributed.destroy_process_group()
