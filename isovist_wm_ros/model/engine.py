"""Inference for a static world: from a spatial memory and target poses to forecast images."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from isovist_wm_ros.errors import ExecutionError
from isovist_wm_ros.isovist.frames import Forecast
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.model.alignment import DriftAligner
from isovist_wm_ros.model.backends import create_backend, move_arguments
from isovist_wm_ros.model.candidates import CandidateQuery
from isovist_wm_ros.model.checkpoint import compute_weights_checksum
from isovist_wm_ros.model.encoder_input import build_encoder_input
from isovist_wm_ros.model.keyframes import MemoryFrame
from isovist_wm_ros.model.map_features import get_map_level, get_window_center, to_planar_poses
from isovist_wm_ros.model.memory import SpatialMemory
from isovist_wm_ros.model.network import Encoding, Network
from isovist_wm_ros.model.pose_features import (
    POSE_FEATURE_COUNT,
    encode_history_poses,
    encode_target_poses,
)
from isovist_wm_ros.model.weights import get_weights

_MAX_PINNED_BYTES = 2**28  # page-locked results download several times as fast, but cannot swap


class _History(NamedTuple):
    """The first three fields of StepInputs, for a batch of one."""

    tokens: Tensor
    features: np.ndarray
    mask: np.ndarray


class ForecastEngine:
    """Runs a network on a device. It has no state other than caches."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self.design, self.device = network.design, device
        self.weights_checksum = compute_weights_checksum(get_weights(network))
        self.network = network.to(device).eval()
        for module in (network.map_completion, network.decoder.unet):
            module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._backend = create_backend(network, device)
        self._aligner = DriftAligner(self.design.grid)
        self._encodings: WeakKeyDictionary[MemoryFrame, Encoding] = WeakKeyDictionary()

    @torch.inference_mode()
    def encode_frame(self, frame: MemoryFrame) -> Encoding:
        """Return the frame's encoding as a batch of one. It is cached while the frame lives."""
        if frame not in self._encodings:
            encoder_input = build_encoder_input(
                self.design.grid.params, frame.depth, *self.design.coarse_shape
            )
            self._encodings[frame] = Encoding._make(
                map(torch.clone, self._backend.encode(encoder_input[None]))
            )
        return self._encodings[frame]

    @torch.inference_mode()
    def compute_latent(self, memory: SpatialMemory) -> np.ndarray:
        """Return the (2 D,) temporal latent of the current path."""
        history = self._encode_history(memory.frames.get_context_frames())
        temporal = move_arguments(self.network.temporal, self.device)
        _, latent = temporal(*history, np.zeros((1, POSE_FEATURE_COUNT), np.float32))
        return latent[0].cpu().numpy()

    @torch.inference_mode()
    def forecast_paths(
        self, memory: SpatialMemory, memory_from_targets: Pose, recall: bool, use_latent_map: bool
    ) -> Forecast:
        """Return (B, K, rows, cols) arrays for B paths of K poses.

        Each forecast is a candidate for the next pose of its path. `recall` also reprojects
        keyframes of earlier paths.
        """
        path_count, pose_count = memory_from_targets.shape[:2]
        history = self._encode_history(memory.frames.get_context_frames())
        shape = pose_count, path_count, 3, *self.design.grid.shape
        is_pinned = self.device.type == "cuda" and 4 * math.prod(shape) <= _MAX_PINNED_BYTES
        images = torch.empty(shape, pin_memory=is_pinned)
        newest = memory.frames.recent_frames[0].memory_from_isovist
        memory_from_previous = np.insert(memory_from_targets[:, :-1], 0, newest, axis=1)
        segments = np.stack([memory_from_previous, memory_from_targets], axis=2)
        try:
            for batch in _split_batches(path_count, self._backend.max_batch_size):
                medians = None
                for step in range(pose_count):
                    quantiles = self._forecast_step(
                        memory, history, segments[batch, step], medians, recall, use_latent_map
                    )
                    images[step, batch].copy_(quantiles, non_blocking=is_pinned)
                    medians = quantiles[:, 0]
        except torch.cuda.OutOfMemoryError as error:
            raise ExecutionError(
                f"{self.device} is out of memory while forecasting {path_count} paths. "
                "Forecast fewer paths at once, free GPU memory, or use the device 'cpu'"
            ) from error
        if is_pinned:
            torch.cuda.current_stream(self.device).synchronize()
        return Forecast(*images.numpy().swapaxes(0, 2))

    def _forecast_step(
        self,
        memory: SpatialMemory,
        history: _History,
        segments: Pose,
        previous_images: Tensor | None,
        recall: bool,
        use_latent_map: bool,
    ) -> Tensor:
        """Return (B, 3, rows, cols) quantiles. `segments` (B, 2, 4, 4) go to the targets."""
        store, previous_poses, targets = memory.frames, segments[:, 0], segments[:, 1]
        queries = []
        for previous_pose, target in segments:
            sources = store.select_sources(target, recall)
            corrected_poses = self._aligner.correct_poses(store.history, sources.visits)
            queries.append(
                CandidateQuery.from_sources(sources, target, previous_pose, corrected_poses)
            )
        candidates = self._backend.builder.build_candidates(queries, previous_images)

        centers = get_window_center(targets)
        read_window = cache(
            lambda x, y, level: memory.latent_map.read_window(np.array([x, y]), level)
        )
        windows = torch.cat(
            [
                read_window(*center, get_map_level(target))
                for center, target in zip(centers, targets, strict=True)
            ]
        )
        offsets = targets[:, :3, 3] - store.recent_frames[0].memory_from_isovist[:3, 3]
        return self._backend.predict_quantiles(
            np.linalg.norm(offsets, axis=1).astype(np.float32),
            history.tokens.expand(len(targets), -1, -1),
            history.features.repeat(len(targets), axis=0),
            history.mask.repeat(len(targets), axis=0),
            encode_target_poses(store.recent_frames, previous_poses, targets),
            windows if use_latent_map else windows.zero_(),
            to_planar_poses(centers[:, None], segments),
            *candidates,
        )

    def _encode_history(self, frames: Sequence[MemoryFrame]) -> _History:
        length = self.design.history
        tokens = torch.stack([self.encode_frame(frame).tokens for frame in frames], dim=1)
        return _History(
            F.pad(tokens, (0, 0, 0, length - len(frames))),
            encode_history_poses(frames, length)[None],
            np.arange(length)[None] < len(frames),
        )


def _split_batches(count: int, max_size: int) -> Iterator[slice]:
    """Yield slices that cover `count` items. Each size, a power of two, needs a CUDA graph."""
    start = 0
    while start < count:
        size = min(max_size, 2 ** int(math.log2(count - start)))
        yield slice(start, start + size)
        start += size
