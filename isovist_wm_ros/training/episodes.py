"""Training episodes: randomly chosen and augmented parts of stored walks."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from numpy.random import Generator

from isovist_wm_ros.datasets.dataset import Walk
from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.model.keyframes import MemoryFrame

_MIRROR = np.diag([1.0, -1.0, 1.0, 1.0])
_UNTRACKED_PROBABILITY = 0.15  # of an episode with its moving objects, as without timestamps
_LONG_HORIZON_RANGE_S = 1.3, 3.0


@dataclass(frozen=True)
class Augmentation:
    """The changes that apply to every frame of an episode."""

    is_mirrored: bool = False
    memory_from_world: Pose = field(default_factory=lambda: np.eye(4))
    mask: np.ndarray | None = None  # (rows, cols) bool: cells that are made unobserved
    noise_m: float = 0.0  # standard deviation of the range


class StoredFrame(MemoryFrame):
    """A frame whose pose and depth are computed lazily, since an episode uses few of a walk's."""

    def __init__(
        self,
        stored_depth: np.ndarray,
        moving_mask: np.ndarray | None,
        pose: Pose,
        augmentation: Augmentation,
        roll: int,
        seed: int,
    ) -> None:
        self._stored_depth, self._moving_mask = stored_depth, moving_mask
        self._pose, self._augmentation, self._roll, self._seed = pose, augmentation, roll, seed

    @cached_property
    def memory_from_unrolled(self) -> Pose:
        pose = _MIRROR @ self._pose @ _MIRROR if self._augmentation.is_mirrored else self._pose
        return self._augmentation.memory_from_world @ pose

    @cached_property
    def memory_from_isovist(self) -> Pose:  # type: ignore[override]
        heading = 2 * np.pi * self._roll / self._stored_depth.shape[1]
        return self.memory_from_unrolled @ make_level_pose(0, 0, 0, heading)

    @property
    def is_masked(self) -> bool:
        return self._augmentation.mask is not None

    @cached_property
    def truth(self) -> np.ndarray:
        """The depth that a forecast is scored on. Moving objects are unobserved in it."""
        depth = self._stored_depth
        if self._moving_mask is not None:
            is_moving = np.unpackbits(self._moving_mask, axis=1, count=depth.shape[1]).view(bool)
            depth = np.where(is_moving, np.nan, depth)
        depth = depth[:, ::-1] if self._augmentation.is_mirrored else depth
        # Torch converts from float16 many times as fast as NumPy.
        return torch.from_numpy(np.roll(depth, self._roll, axis=1)).float().numpy()

    @cached_property
    def depth(self) -> np.ndarray:  # type: ignore[override]
        depth, augmentation = self.truth, self._augmentation
        if augmentation.noise_m:
            noise = np.random.default_rng(self._seed).standard_normal(depth.shape, np.float32)
            depth = np.maximum(depth + np.float32(augmentation.noise_m) * noise, np.float32(0.05))
        if augmentation.mask is not None:
            depth = np.where(augmentation.mask, np.float32(np.nan), depth)
        return depth


@dataclass(frozen=True)
class TrainingEpisode:
    earlier_path: list[StoredFrame]  # a path that crosses this one, or none
    past: list[StoredFrame]  # oldest first
    targets: list[StoredFrame]  # two, in path order
    contrastive_frame: StoredFrame  # elsewhere on the walk, for the latent to identify
    footprint_mask: np.ndarray | None  # of buildings around the second target, [forward, left]


def sample_episode(
    walk: Walk, grid: Grid, rng: Generator, augment: bool = True, long_horizon_fraction: float = 0.0
) -> TrainingEpisode:
    """Return an episode. Without `augment`, frames are as stored and there is no earlier path."""
    is_ideal = walk.sensor == "ideal"
    augmentation = _sample_augmentation(walk, grid, rng) if augment else Augmentation()
    roll_mode = rng.choice(3, p=[0.84, 0.1, 0.06]) if augment and is_ideal else 0
    shared_roll = (
        int(rng.integers(grid.cols)) if roll_mode == 1 else 0
    )  # moving sideways or backward
    is_tracked = walk.moving_masks is not None and not (
        augment and rng.random() < _UNTRACKED_PROBABILITY
    )

    def wrap_frames(source: Walk, drift: Pose | None = None) -> list[StoredFrame]:
        poses = source.poses if drift is None else drift @ source.poses
        rolls = rng.integers(grid.cols, size=len(source)) * (roll_mode == 2) + shared_roll
        masks = np.asarray(source.moving_masks) if is_tracked else [None] * len(source)
        return [
            StoredFrame(depth, mask, pose, augmentation, int(roll), int(rng.integers(2**31)))
            for depth, mask, pose, roll in zip(
                np.asarray(source.depth), masks, poses, rolls, strict=True
            )
        ]

    frames, earlier_path = wrap_frames(walk), []
    if augment and walk.partner and rng.random() < 0.2:
        earlier_path = wrap_frames(walk.partner, _sample_drift(walk, rng))
    past, first, second = _sample_indices(
        walk, rng, augment, bool(earlier_path), long_horizon_fraction
    )
    solid = walk.footprint_masks
    if solid is not None:
        solid = np.unpackbits(solid[second], axis=-1)[:, :: -1 if augmentation.is_mirrored else 1]
    distant_indices = [i for i in range(len(frames)) if not past[0] - 2 <= i <= past[-1] + 4] or [
        second
    ]
    contrastive_frame = frames[rng.choice(distant_indices)]
    return TrainingEpisode(
        earlier_path,
        [frames[i] for i in past],
        [frames[first], frames[second]],
        contrastive_frame,
        solid,
    )


def _sample_indices(
    walk: Walk, rng: Generator, augment: bool, is_crossing: bool, long_horizon_fraction: float
) -> tuple[range, int, int]:
    """Return the frame indices of the past, and of the two targets."""
    last = len(walk) - 1
    if walk.sensor == "ideal":  # mostly the next few frames, and sometimes a long move
        stride = 1 if not augment or rng.random() < 0.9 else int(rng.integers(2, 4))
        first = int(rng.choice([1, 2, 3, 5, 7, 9], p=[0.5, 0.1, 0.22, 0.08, 0.05, 0.05]))
        second, count = first + stride, 8 if rng.random() < 0.6 else int(rng.integers(1, 17))
    else:  # about a second ahead, from a sensor of 2 to 10 scans a second
        stride = int(rng.choice([1, 2, 3, 5], p=[0.7, 0.12, 0.08, 0.1]))
        period_s = np.median(np.diff(walk.times_s))
        is_low_rate = period_s > 0.15  # so a second is only a few frames
        first = int(
            rng.integers(6, 13) if rng.random() < 0.8 - 0.5 * is_low_rate else rng.integers(1, 6)
        )
        if long_horizon_fraction and rng.random() < long_horizon_fraction:
            first = math.ceil(rng.uniform(*_LONG_HORIZON_RANGE_S) / period_s)
        second, count = first + int(rng.integers(1, 6)), 32 if rng.random() < 0.85 else 3
    if augment and rng.random() < 0.02:  # stationary, or turning in place
        first = 0 if walk.sensor == "ideal" else 1
    latest = max(last - second, 0)
    current = int(rng.integers(min(3 * stride, latest) * (rng.random() < 0.9), latest + 1))
    if is_crossing:  # paired walks cross at their midpoints
        current = int(np.clip(last // 2 + rng.integers(-3, 4) - second, 0, latest))
    count = min(count, current // stride + 1)
    past = range(current - (count - 1) * stride, current + 1, stride)
    return past, min(current + first, last), min(current + second, last)


def _sample_augmentation(walk: Walk, grid: Grid, rng: Generator) -> Augmentation:
    """Return an augmentation. Masks apply to inputs only, so the network learns to fill them."""
    is_ideal, mask = walk.sensor == "ideal", None
    if rng.random() < 0.1:
        mask = np.zeros(grid.shape, bool)
        if rng.random() < 0.5:
            top, bottom = np.radians([rng.uniform(0, 45), rng.uniform(-45, -8)])
            mask[(grid.elevations > top) | (grid.elevations < bottom)] = True
        if rng.random() < 0.6:
            center, width = rng.uniform(-np.pi, np.pi), rng.uniform(0.1, 2.4)
            mask[:, np.cos(grid.azimuths - center) > np.cos(width)] = True
        if is_ideal and rng.random() < 0.5:
            mask |= rng.random(grid.shape) < rng.uniform(0, 0.5)
    noise_m = rng.uniform(0, 0.04) if is_ideal and rng.random() < 0.05 else 0.0
    x, y, z = rng.uniform(-10, 10, 3)
    memory_from_world = make_level_pose(x, y, z, rng.uniform(-np.pi, np.pi))
    return Augmentation(rng.random() < 0.5, memory_from_world, mask, noise_m)


def _sample_drift(walk: Walk, rng: Generator) -> Pose | None:
    """Return an odometry error for the earlier path that rotates about the crossing, or None."""
    if rng.random() < 0.65:
        return None
    x, y = rng.normal(0, rng.choice([0.1, 0.5, 1.5, 2.5]), 2)
    crossing = make_level_pose(*walk.poses[len(walk) // 2, :3, 3])
    error = make_level_pose(x, y, rng.normal(0, 0.05), rng.normal(0, 0.01) * (rng.random() < 0.5))
    return crossing @ error @ np.linalg.inv(crossing)
