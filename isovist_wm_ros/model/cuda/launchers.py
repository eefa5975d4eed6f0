"""Candidate building and read-out on torch tensors, through the CUDA kernels.

In Numba's CUDA simulator they accept CPU tensors, so they can be tested without a GPU.
"""

import math
import warnings
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numba import cuda
from torch import Tensor

from isovist_wm_ros.model.candidates import CandidateQuery, Candidates
from isovist_wm_ros.model.candidates.gap_filling import count_extra_passes
from isovist_wm_ros.model.candidates.packing import count_pool_slots, pack_queries
from isovist_wm_ros.model.candidates.points import PointCandidateBuilder
from isovist_wm_ros.model.cuda import kernels
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.keyframes import MemoryFrame
from isovist_wm_ros.model.network import Mixture
from isovist_wm_ros.model.quantiles import compute_block_parameters

_THREADS_PER_BLOCK = 128


class PointReprojector:
    """The reprojection of PointCandidateBuilder, for frames that are on a device."""

    def __init__(self, design: Design, device: torch.device) -> None:
        self.design, params = design, design.grid.params
        self._directions = torch.tensor(params.directions, device=device)
        self._row_table = torch.tensor(params.row_table, device=device)
        self._sines = torch.tensor(np.sin(params.elevations), device=device)
        self._extra_passes = torch.tensor(count_extra_passes(params), device=device)

    def reproject_frames(
        self, frame_pool: Tensor, packed: Sequence[Tensor], previous_images: Tensor
    ) -> Candidates:
        """Return the candidates for the fields of PackedQueries, and (slots, rows, cols) frames."""
        slots, ages, target_from_frames, column_shifts, ground_ranges = packed
        grid, layout, count = self.design.grid, PointCandidateBuilder.layout, len(slots)
        cells = count, *grid.shape
        sparse = frame_pool.new_full((count, kernels.IMAGE_COUNT, *grid.shape), math.inf)
        sparse[:, kernels.FARTHEST_IMAGE] = 0
        sources = frame_pool, slots, ages, target_from_frames
        projection = self._directions, self._row_table, np.float32(grid.max_range)
        _launch(kernels.splat_frames, cells, *sources, *projection, sparse.view(torch.int32))
        filled, gaps = (
            images.view(sparse.shape) for images in self.fill_gaps(sparse.flatten(0, 1))
        )
        source_columns = slots.new_empty(count, grid.cols)
        _launch(kernels.find_source_columns, (count, 1, grid.cols), filled, source_columns)

        ranges = sparse.new_empty(count, layout.candidate_count, *grid.shape)
        evidence = gaps.new_empty(count, layout.channel_count, *grid.shape)
        layers = filled, gaps, source_columns, ground_ranges, self._sines
        newest_images = frame_pool.index_select(0, slots[:, 0])
        rotated = previous_images.clamp(max=grid.max_range), newest_images, column_shifts
        _launch(kernels.write_candidates, cells, *layers, *rotated, ranges, evidence)
        width = self.design.block[1]
        sums = evidence.unflatten(3, (-1, width)).sum(4, dtype=torch.int16)
        return Candidates(ranges, (sums / width).to(torch.int8))

    def fill_gaps(self, sparse: Tensor) -> tuple[Tensor, Tensor]:
        """Return (N, rows, cols) images with their gaps filled, and the gap codes."""
        count, rows, cols = sparse.shape
        lines, filled = torch.empty_like(sparse), torch.empty_like(sparse)
        gaps = torch.empty_like(sparse, dtype=torch.int8)
        one_block = min(cols, _THREADS_PER_BLOCK)
        _launch(
            kernels.fill_rows, (count, rows, one_block), sparse, self._extra_passes, lines, filled
        )
        _launch(kernels.fill_columns, (count, 1, cols), sparse, lines, self._sines, filled, gaps)
        return filled, gaps


class CudaPointCandidateBuilder:
    """PointCandidateBuilder on a device, where it keeps the most recently used frames."""

    layout = PointCandidateBuilder.layout

    def __init__(
        self,
        design: Design,
        device: torch.device,
        max_batch_size: int,
        wrap_function: Callable[[Callable[..., Candidates]], Callable[..., Candidates]],
    ) -> None:
        """`wrap_function` makes a function of device tensors accept NumPy arrays."""
        self.design, self._reprojector = design, PointReprojector(design, device)
        slot_count = count_pool_slots(design, max_batch_size)
        self._frame_pool = torch.zeros(slot_count, *design.grid.shape, device=device)
        self._slots: OrderedDict[MemoryFrame, int] = OrderedDict()  # least recently used first
        self._build_first_step = wrap_function(self._reproject_first_step)
        self._build_next_step = wrap_function(self._reproject_next_step)

    def build_candidates(
        self, queries: Sequence[CandidateQuery], previous_images: Tensor | None = None
    ) -> Candidates:
        packed = pack_queries(self.design, queries, self._upload_frame)
        if previous_images is None:
            return self._build_first_step(*packed)
        return self._build_next_step(previous_images, *packed)

    def _upload_frame(self, frame: MemoryFrame) -> int:
        """Return the frame's slot in the pool, evicting the least recently used if it has none."""
        if frame not in self._slots:
            is_full = len(self._slots) == len(self._frame_pool)
            slot = self._slots.popitem(last=False)[1] if is_full else len(self._slots)
            self._frame_pool[slot].copy_(torch.from_numpy(frame.depth), non_blocking=True)
            self._slots[frame] = slot
        self._slots.move_to_end(frame)
        return self._slots[frame]

    def _reproject_first_step(self, slots: Tensor, *other_fields: Tensor) -> Candidates:
        newest, _ = self._reprojector.fill_gaps(self._frame_pool.index_select(0, slots[0, :1]))
        return self._reproject_next_step(newest.repeat(len(slots), 1, 1), slots, *other_fields)

    def _reproject_next_step(self, previous_images: Tensor, *packed: Tensor) -> Candidates:
        return self._reprojector.reproject_frames(self._frame_pool, packed, previous_images)


def compute_cuda_quantiles(
    design: Design, ranges: Tensor, mixture: Mixture, distances_m: Tensor
) -> Tensor:
    """Return the result of `compute_quantiles` on the device of the arguments."""
    count, _, rows, cols = ranges.shape
    quantiles = ranges.new_empty(count, 3, rows, cols)
    arguments = (
        np.float32(design.grid.max_range),
        ranges,
        *compute_block_parameters(design, mixture, distances_m),
    )
    _launch(kernels.read_out_quantiles, (count, rows, cols), *arguments, quantiles)
    return quantiles


def _launch(kernel: Any, shape: tuple[int, int, int], *arguments: Tensor | np.float32) -> None:
    """Launch a thread for each index of `shape` (z, y, x), on torch's current stream."""
    thread_count = min(shape[2], _THREADS_PER_BLOCK)
    configuration = (math.ceil(shape[2] / thread_count), shape[1], shape[0]), thread_count
    if not any(isinstance(argument, Tensor) and argument.is_cuda for argument in arguments):
        kernel[configuration](*(np.asarray(argument)[()] for argument in arguments))
        return
    with cuda.gpus[torch.cuda.current_device()], warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*under-utilization")  # per-column kernels are small
        stream = cuda.external_stream(torch.cuda.current_stream().cuda_stream)
        arrays = [
            cuda.as_cuda_array(a, sync=False) if isinstance(a, Tensor) else a for a in arguments
        ]
        kernel[(*configuration, stream)](*arrays)
