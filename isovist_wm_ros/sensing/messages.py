"""Conversion of ROS message fields, from rclpy or a bag reader, to plain values."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from isovist_wm_ros.isovist.poses import Pose

SECOND_NS = 1_000_000_000


def to_nanoseconds(stamp: Any) -> int:
    return int(stamp.sec) * SECOND_NS + int(stamp.nanosec)


def normalize_frame_id(frame_id: str) -> str:
    """Return `frame_id` without leading slashes: in ROS 1, `/odom` and `odom` are one frame."""
    return frame_id.lstrip("/")


def to_pose_vector(position: Any, rotation: Any) -> tuple[float, ...]:
    """Return x, y, z [m] and the quaternion x, y, z, w."""
    return (position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w)


def to_pose_matrices(vectors: np.ndarray) -> Pose:
    """Return (..., 4, 4) transforms from (..., 7) pose vectors."""
    transforms = np.zeros((*vectors.shape[:-1], 4, 4))
    transforms[..., :3, :3] = Rotation.from_quat(vectors[..., 3:]).as_matrix()
    transforms[..., :3, 3] = vectors[..., :3]
    transforms[..., 3, 3] = 1
    return transforms


def from_pose_matrix(pose: Pose) -> tuple[float, ...]:
    """Return the pose vector of a (4, 4) transform."""
    return (*pose[:3, 3].tolist(), *Rotation.from_matrix(pose[:3, :3]).as_quat().tolist())


def invert_pose(a_from_b: Pose) -> Pose:
    """Return (..., 4, 4) `b_from_a`."""
    return np.asarray(np.linalg.inv(a_from_b), np.float64)
