"""Training samples: episodes converted to network inputs by the code that inference uses."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch.utils.data import default_collate

from isovist_wm_ros.archive import add_prefix
from isovist_wm_ros.datasets.dataset import FOOTPRINT_CELL_COUNT, Walk
from isovist_wm_ros.isovist import compute_relative_pose
from isovist_wm_ros.isovist.reprojection import compute_column_shift
from isovist_wm_ros.model.candidates import CandidateQuery, get_candidate_layout
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.encoder_input import build_encoder_input
from isovist_wm_ros.model.keyframes import KeyframeStore, MemoryFrame, compute_separation
from isovist_wm_ros.model.map_features import get_map_level, get_window_center, to_planar_poses
from isovist_wm_ros.model.pose_features import encode_history_poses, encode_target_poses
from isovist_wm_ros.training.episodes import TrainingEpisode, sample_episode
from isovist_wm_ros.training.reprojection import build_sample_candidates, pack_sample_frames

_EXTRA_MAP_FRAME_COUNT = 8  # keyframes outside the history, nearest the target, that reach the map
_WINDOW_JITTER_CELLS = 5  # so that map completion cannot assume a street through the center
_RECALL_PROBABILITY = 0.85


@dataclass(eq=False)
class TrainingDataset(torch.utils.data.Dataset):
    """Sample i depends only on the seed and on i, whichever process builds it."""

    walks: Sequence[Walk]
    design: Design
    seed: int
    augment: bool
    long_horizon_fraction: float = 0.0
    map_sample_count: int = 0
    pack_frames: bool = False  # in place of candidates, for a GPU to reproject

    def __getitem__(self, index: int) -> dict[str, Any]:
        rng = np.random.default_rng([self.seed, index])
        walk = self.walks[int(rng.integers(len(self.walks)))]
        episode = self._sample_episode(walk, rng)
        store, is_ideal = _replay_episode(self.design, episode), walk.sensor == "ideal"
        return {
            "is_ideal": is_ideal,
            "sample_weights": _compute_sample_weights(episode) if is_ideal else np.ones(2, "f4"),
            "uniform": np.float32(rng.random()),  # decides the scheduled sampling
            **_build_frame_arrays(episode, store, rng),
            **_build_target_arrays(
                episode, store, rng.random() < _RECALL_PROBABILITY, self.pack_frames
            ),
            **add_prefix("map", self._build_map_samples(rng) if self.map_sample_count else {}),
        }

    @cached_property
    def _cumulative_lengths_m(self) -> np.ndarray:
        return np.cumsum([np.linalg.norm(walk.actions[:, :3], axis=1).sum() for walk in self.walks])

    def _sample_episode(self, walk: Walk, rng: Generator) -> TrainingEpisode:
        return sample_episode(walk, self.design.grid, rng, self.augment, self.long_horizon_fraction)

    def _build_map_samples(self, rng: Generator) -> dict[str, Any]:
        """Return the stacked frame arrays of more episodes, uniform over the distance traveled."""
        lengths_m, samples = self._cumulative_lengths_m, []
        for index in lengths_m.searchsorted(lengths_m[-1] * rng.random(self.map_sample_count)):
            episode = self._sample_episode(self.walks[index], rng)
            samples.append(_build_frame_arrays(episode, _replay_episode(self.design, episode), rng))
        return default_collate(samples)


def _compute_sample_weights(episode: TrainingEpisode) -> np.ndarray:
    """Return a weight for each target, so that long or masked moves do not dominate the loss."""
    newest = episode.past[-1]
    distances = np.array([compute_separation(newest, target) for target in episode.targets], "f4")
    return np.sqrt(15 / distances.clip(min=5)) * (0.3 if newest.is_masked else 1)


def _replay_episode(design: Design, episode: TrainingEpisode) -> KeyframeStore:
    """Return the store after the episode's earlier path and its past."""
    store, keyframes = KeyframeStore(design), list[MemoryFrame]()
    for path in (episode.earlier_path, episode.past):
        store.start_path()
        keyframes += filter(store.add_frame, path)
    store.set_keyframes(keyframes)
    return store


def _build_frame_arrays(
    episode: TrainingEpisode, store: KeyframeStore, rng: Generator
) -> dict[str, Any]:
    """Return the encoder and map inputs. The slots hold the history, then other map frames."""
    design, history = store.design, store.get_context_frames()
    memory_from_target = episode.targets[1].memory_from_isovist
    extra_frames = sorted(
        (frame for frame in store.keyframes if frame not in history),
        key=lambda frame: float(np.linalg.norm(frame.pose_vector[:3] - memory_from_target[:3, 3])),
    )[:_EXTRA_MAP_FRAME_COUNT]
    slots = {
        frame: slot
        for start, frames in ((0, history), (design.history, extra_frames))
        for slot, frame in enumerate(frames, start)
    }
    slot_count, center = (
        design.history + _EXTRA_MAP_FRAME_COUNT,
        get_window_center(memory_from_target),
    )
    center += rng.integers(-_WINDOW_JITTER_CELLS, _WINDOW_JITTER_CELLS + 1, 2)

    params, shape = design.grid.params, design.coarse_shape
    contrastive_input = build_encoder_input(params, episode.contrastive_frame.depth, *shape)
    encoder_inputs = np.zeros((slot_count, *contrastive_input.shape), np.float32)
    planar_poses = np.zeros((slot_count, 3), np.float32)
    for frame, slot in slots.items():
        encoder_inputs[slot] = build_encoder_input(params, frame.depth, *shape)
        planar_poses[slot] = to_planar_poses(center, frame.memory_from_isovist)

    # As at inference, each of the three layers that a window sums accumulates its frames in order.
    layers, write_order, write_counts = (
        np.zeros(slot_count, int),
        np.full(slot_count, -1),
        Counter[int](),
    )
    for frame in store.keyframes if design.latent_map else ():
        layer = get_map_level(frame.memory_from_isovist) - get_map_level(memory_from_target) + 1
        if frame in slots and 0 <= layer < 3:
            layers[slots[frame]], write_order[slots[frame]] = layer, write_counts[layer]
            write_counts[layer] += 1

    path = np.array([frame.memory_from_isovist for frame in (history[0], *episode.targets)])
    no_footprints = np.zeros((FOOTPRINT_CELL_COUNT, FOOTPRINT_CELL_COUNT), np.uint8)
    return {
        "encoder_inputs": encoder_inputs,
        "contrastive_input": contrastive_input,
        "history_mask": np.arange(design.history) < len(history),
        "history_features": encode_history_poses(history, design.history),
        "map_layers": layers,
        "map_write_order": write_order,  # -1 for a slot that is not written to the map
        "planar_poses": planar_poses,
        "path": to_planar_poses(center, path),
        "footprint_mask": no_footprints
        if episode.footprint_mask is None
        else episode.footprint_mask.copy(),
        "footprint_pose": to_planar_poses(center, episode.targets[1].memory_from_unrolled),
        "has_footprints": episode.footprint_mask is not None,
    }


def _build_target_arrays(
    episode: TrainingEpisode, store: KeyframeStore, recall: bool, pack_frames: bool
) -> dict[str, Any]:
    """Return the true images of both targets, and their candidates or source frames.

    Drift is left uncorrected, so that the network copes where alignment fails. The loss replaces
    the second target's previous image by the first forecast.
    """
    design, newest = store.design, store.recent_frames[0].memory_from_isovist
    targets = np.array([target.memory_from_isovist for target in episode.targets])
    queries = [
        CandidateQuery.from_sources(store.select_sources(target, recall), target, newest, {})
        for target in targets
    ]
    truth = torch.from_numpy(np.stack([target.truth for target in episode.targets]))
    second_from_first = compute_relative_pose(targets[1], targets[0])
    return {
        **(pack_sample_frames if pack_frames else build_sample_candidates)(design, queries),
        "truth": truth.to(get_candidate_layout(design).storage_dtype),
        "target_features": encode_target_poses(
            store.recent_frames, np.array([newest, targets[0]]), targets
        ),
        "column_shift": compute_column_shift(design.grid, second_from_first),
    }
