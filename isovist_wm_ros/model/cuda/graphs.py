"""Replay of a tensor function as a CUDA graph, which removes the cost of launching each kernel."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

Result = TypeVar("Result")
Argument = np.ndarray | Tensor

_WARMUP_COUNT = 2  # calls before capture, which compile kernels and select cuDNN algorithms
_ALIGNMENT_BYTES = 256


class GraphedFunction(Generic[Result]):
    """Calls a function through one graph for each combination of argument shapes.

    The function receives device tensors, and must not synchronize with the host. Its result is
    overwritten by the next call with the same shapes.
    """

    def __init__(self, function: Callable[..., Result], device: torch.device) -> None:
        self._function, self._device = function, device
        self._graphs: dict[object, tuple[_ArgumentBuffers, torch.cuda.CUDAGraph, Result]] = {}

    def __call__(self, *arguments: Argument) -> Result:
        key = tuple((argument.shape, argument.dtype) for argument in arguments)
        with torch.cuda.device(self._device):
            if key not in self._graphs:
                self._graphs[key] = self._capture(arguments)
            buffers, graph, result = self._graphs[key]
            buffers.load(arguments)
            graph.replay()
        return result

    def _capture(
        self, arguments: Sequence[Argument]
    ) -> tuple["_ArgumentBuffers", torch.cuda.CUDAGraph, Result]:
        buffers, graph = _ArgumentBuffers(arguments, self._device), torch.cuda.CUDAGraph()
        buffers.load(arguments)
        stream = torch.cuda.Stream()  # the default stream cannot be captured
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARMUP_COUNT):
                self._function(*buffers.tensors)
        with (
            _pause_garbage_collection(),
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            return buffers, graph, self._function(*buffers.tensors)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Collecting an old graph during a capture would invalidate that capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _ArgumentBuffers:
    """Device tensors at fixed addresses. NumPy arguments share one buffer, and so one upload."""

    def __init__(self, arguments: Sequence[Argument], device: torch.device) -> None:
        sizes = [argument.nbytes * isinstance(argument, np.ndarray) for argument in arguments]
        offsets = np.cumsum([0, *(size + -size % _ALIGNMENT_BYTES for size in sizes)])
        self._host_bytes = torch.empty(offsets[-1], dtype=torch.uint8)
        self._device_bytes = torch.empty_like(self._host_bytes, device=device)
        self._host_arrays: dict[int, np.ndarray] = {}
        self.tensors: list[Tensor] = []
        for index, (argument, offset) in enumerate(zip(arguments, offsets, strict=False)):
            if isinstance(argument, Tensor):
                self.tensors.append(
                    torch.empty(argument.shape, dtype=argument.dtype, device=device)
                )
                continue
            host, tensor = (
                buffer[offset : offset + argument.nbytes]
                .view(torch.tensor(argument).dtype)
                .view(argument.shape)
                for buffer in (self._host_bytes, self._device_bytes)
            )
            self._host_arrays[index] = host.numpy()
            self.tensors.append(tensor)

    def load(self, arguments: Sequence[Argument]) -> None:
        for index, argument in enumerate(arguments):
            if isinstance(argument, Tensor):
                self.tensors[index].copy_(argument)
            else:
                self._host_arrays[index][...] = argument
        # Pageable memory is staged before this returns, so the next call may overwrite it.
        self._device_bytes.copy_(self._host_bytes, non_blocking=True)
