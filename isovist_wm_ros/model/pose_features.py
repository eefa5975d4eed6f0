"""Relative poses as feature vectors. No absolute pose reaches the network."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from isovist_wm_ros.isovist import compute_relative_pose, get_heading
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.model.keyframes import MemoryFrame, compute_separation

POSE_FEATURE_COUNT = 8


def encode_history_poses(frames: Sequence[MemoryFrame], padded_length: int) -> np.ndarray:
    """Return (padded_length, POSE_FEATURE_COUNT) features of frames that are ordered newest first.

    They hold each frame's pose relative to the newest, and its distance back along the path.
    """
    distances = np.cumsum([0.0, *(compute_separation(*pair) for pair in pairwise(frames))])
    memory_from_frames = np.array([frame.memory_from_isovist for frame in frames])
    newest_from_frames = compute_relative_pose(memory_from_frames[0], memory_from_frames)
    features = np.zeros((padded_length, POSE_FEATURE_COUNT), np.float32)
    features[: len(frames)] = _encode_poses(newest_from_frames, distances, 0.0)
    return features


def encode_target_poses(
    recent_frames: Sequence[MemoryFrame], memory_from_previous: Pose, memory_from_targets: Pose
) -> np.ndarray:
    """Return (N, POSE_FEATURE_COUNT) features of N targets and the poses that precede them.

    They hold the newest frame's pose relative to the target, the length of the step to the target,
    and the length of the last observed step. The ratio of the two lengths tells the network how
    many scans ahead the target is, and so how far the traffic will have moved.
    """
    newest, before = (
        recent_frames[i].memory_from_isovist for i in (0, min(1, len(recent_frames) - 1))
    )
    last_step_m = float(np.linalg.norm(newest[:3, 3] - before[:3, 3]))
    steps_m = np.linalg.norm(memory_from_targets[:, :3, 3] - memory_from_previous[:, :3, 3], axis=1)
    return _encode_poses(np.linalg.solve(memory_from_targets, newest[None]), steps_m, last_step_m)


def _encode_poses(poses: np.ndarray, path_lengths_m: np.ndarray, last_step_m: float) -> np.ndarray:
    x, y, z = poses[:, :3, 3].T
    distance, heading = np.hypot(x, y), get_heading(poses)
    bearing = np.array([x, y]) / (distance + 0.5)
    lengths = np.log1p([distance, path_lengths_m, np.full_like(x, 4 * last_step_m)]) / 2
    return np.stack(
        [*bearing, np.tanh(z), np.cos(heading), np.sin(heading), *lengths], 1, dtype="f4"
    )
