"""Level poses: float64 4×4 transforms whose rotation is about the z axis only."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from isovist_wm_ros.errors import PoseError

Pose = NDArray[np.float64]  # (..., 4, 4); `a_from_b` maps points from frame b to frame a

MAX_COORDINATE_M = 1e9
MAX_TILT_DEG = 10.0


def make_level_pose(x: float, y: float, z: float, heading: float = 0.0) -> Pose:
    """Return the pose at a position in m, rotated by `heading` radians about z."""
    cos, sin = np.cos(heading), np.sin(heading)
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, z], [0, 0, 0, 1]], np.float64)


def get_heading(pose: Pose) -> np.ndarray:
    """Return the angle in radians from the parent frame's x axis to that of (..., 4, 4) poses."""
    return np.arctan2(pose[..., 1, 0], pose[..., 0, 0])


def compute_relative_pose(world_from_a: Pose, world_from_b: Pose) -> Pose:
    """Return (..., 4, 4) `a_from_b` for one frame a and any number of frames b."""
    a_from_b = np.array(world_from_b, np.float64)
    a_from_b[..., :3, 3] -= world_from_a[:3, 3]  # first, so that UTM-sized positions stay exact
    a_from_b[..., :3, :] = world_from_a[:3, :3].T @ a_from_b[..., :3, :]
    return a_from_b


def validate_level_poses(poses: ArrayLike, name: str, batch_axes: str = "") -> Pose:
    """Return `poses` as float64, or raise PoseError naming the argument `name`.

    `batch_axes` has a letter for each leading axis: "BK" expects the shape (B, K, 4, 4).
    """
    array = np.asarray(poses, np.float64)
    if array.shape[len(batch_axes) :] != (4, 4):
        expected = ", ".join([*batch_axes, "4", "4"])
        raise PoseError(f"{name} must have shape ({expected}), got {array.shape}")
    if not (np.abs(array) < MAX_COORDINATE_M).all():
        raise PoseError(f"{name} must be finite and within {MAX_COORDINATE_M:g} m of the origin")
    rotations = array[..., :3, :3]
    if (np.abs(rotations @ rotations.swapaxes(-1, -2) - np.eye(3)) > 1e-3).any() or (
        np.linalg.det(rotations) < 0
    ).any():
        raise PoseError(f"{name} must be rigid, but its upper left 3×3 block is not a rotation")
    if (np.abs(array[..., 3, :] - (0, 0, 0, 1)) > 1e-6).any():
        raise PoseError(f"{name} must have the last row (0, 0, 0, 1); it may be transposed")
    if (tilt_cosine := array[..., 2, 2].min(initial=1.0)) < np.cos(np.radians(MAX_TILT_DEG)):
        raise PoseError(
            f"{name} must be level to within {MAX_TILT_DEG:g}°, with x forward and z up, "
            f"but is tilted by {np.degrees(np.arccos(max(tilt_cosine, -1))):.0f}°"
        )
    return array
