"""The interface between reprojection back ends and the code that trains or forecasts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from isovist_wm_ros.isovist import compute_relative_pose
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.model.keyframes import MemoryFrame, SourceFrames


class CandidateLayout(NamedTuple):
    """The channels that a builder produces."""

    layer_count: int  # reprojected range layers
    reprojection_channel_count: int  # evidence channels that describe those layers
    encoded_layer_count: int  # leading layers whose range and height are evidence channels too
    gap_channels: slice | None  # evidence channels with the angle to the nearest measured cell
    storage_dtype: torch.dtype  # precise enough for the ranges of a training sample

    @property
    def candidate_count(self) -> int:
        """The layers, then the ground plane, then the previous image."""
        return self.layer_count + 2

    @property
    def channel_count(self) -> int:
        """The reprojection's channels, then the encoded layers, then the newest frame's state."""
        return self.reprojection_channel_count + 2 * self.encoded_layer_count + 1


class CandidateQuery(NamedTuple):
    """The frames to reproject to one target."""

    frames: list[MemoryFrame]  # recent frames, newest first; then recalled frames
    recent_count: int
    target_from_frames: Pose  # (len(frames), 4, 4)
    target_from_previous: Pose  # of the image that precedes the target on its path

    @classmethod
    def from_sources(
        cls,
        sources: SourceFrames,
        memory_from_target: Pose,
        memory_from_previous: Pose,
        corrected_poses: Mapping[MemoryFrame, Pose],
    ) -> "CandidateQuery":
        """Return the query. `corrected_poses` replaces the poses of frames with odometry drift."""
        frames = [*sources.recent, *sources.recalled]
        poses = [corrected_poses.get(frame, frame.memory_from_isovist) for frame in frames]
        relative = compute_relative_pose(
            memory_from_target, np.array([*poses, memory_from_previous])
        )
        return cls(frames, len(sources.recent), relative[:-1], relative[-1])


class Candidates(NamedTuple):
    ranges: Tensor  # (B, candidate_count, rows, cols) float32, m; 0 where a candidate is absent
    evidence: Tensor  # (B, channel_count, rows, cols of blocks) int8


class CandidateBuilder(Protocol):
    @property
    def layout(self) -> CandidateLayout: ...

    def build_candidates(
        self, queries: Sequence[CandidateQuery], previous_images: Tensor | None = None
    ) -> Candidates:
        """Return the candidates for B queries that have the same newest frame.

        `previous_images` (B, rows, cols) are the preceding forecasts. At the first pose of a path
        there are none, and the newest frame is used.
        """
