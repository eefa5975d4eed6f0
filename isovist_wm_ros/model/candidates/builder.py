"""The part of candidate building on the CPU that is the same for surfels and points."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.reprojection import rotate_depth_image
from isovist_wm_ros.model.candidates.evidence import (
    average_block_columns,
    compute_ground_ranges,
    encode_layers,
)
from isovist_wm_ros.model.candidates.interface import CandidateLayout, CandidateQuery, Candidates
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.keyframes import MemoryFrame

PreparedFrame = TypeVar("PreparedFrame")

_CACHED_FRAME_COUNT = 24


class CpuCandidateBuilder(ABC, Generic[PreparedFrame]):
    layout: ClassVar[CandidateLayout]

    def __init__(self, design: Design) -> None:
        self.design, self.grid = design, design.grid
        # The cache does not refer to `self`, so that a discarded builder is freed at once.
        self._prepare_cached = lru_cache(_CACHED_FRAME_COUNT)(
            partial(self.prepare_frame, self.grid)
        )

    @staticmethod
    @abstractmethod
    def prepare_frame(grid: Grid, frame: MemoryFrame) -> PreparedFrame:
        """Return the part of reprojecting `frame` that does not depend on the target."""

    @abstractmethod
    def reproject_frames(
        self,
        frames: list[PreparedFrame],
        query: CandidateQuery,
        ranges: np.ndarray,
        evidence: np.ndarray,
    ) -> None:
        """Fill the zeroed layers and the zeroed evidence channels of the reprojection."""

    @abstractmethod
    def to_forecast_image(self, depth: np.ndarray) -> np.ndarray:
        """Return an observed image in the form of a forecast: finite, and 0 where unknown."""

    def build_candidates(
        self, queries: Sequence[CandidateQuery], previous_images: Tensor | None = None
    ) -> Candidates:
        grid, layout, newest_depth = self.grid, self.layout, queries[0].frames[0].depth
        if previous_images is None:
            images = [self.to_forecast_image(newest_depth)] * len(queries)
        else:
            images = list(np.minimum(previous_images.cpu().numpy(), grid.max_range))
        ranges = np.zeros((len(queries), layout.candidate_count, *grid.shape), np.float32)
        evidence = np.zeros((len(queries), layout.channel_count, *grid.shape), np.int8)
        if self.design.reprojection:
            ranges[:, -2] = compute_ground_ranges(grid, newest_depth)[:, None]
        split = layout.reprojection_channel_count
        for query, image, layers, channels in zip(queries, images, ranges, evidence, strict=True):
            if self.design.reprojection:
                frames = [self._prepare_cached(frame) for frame in query.frames]
                self.reproject_frames(frames, query, layers[: layout.layer_count], channels[:split])
            layers[-1] = rotate_depth_image(grid, image, query.target_from_previous)
            newest = rotate_depth_image(grid, newest_depth, query.target_from_frames[0])
            encode_layers(
                grid.params, layers[: layout.encoded_layer_count], newest, channels[split:]
            )
        evidence = average_block_columns(evidence, self.design.block[1])
        return Candidates(torch.from_numpy(ranges), torch.from_numpy(evidence))
