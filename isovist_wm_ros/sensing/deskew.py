"""Point transforms, with and without correction for the sensor's motion during a sweep."""

import numpy as np

from isovist_wm_ros.isovist.jit import compile_kernel
from isovist_wm_ros.isovist.poses import Pose


@compile_kernel
def transform_points(points: np.ndarray, target_from_points: Pose) -> np.ndarray:
    """Return (N, 3) float32 `points` in the target frame, without starting BLAS's thread pool."""
    m, transformed = target_from_points.astype(np.float32), np.empty_like(points)
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        for axis in range(3):
            transformed[i, axis] = m[axis, 0] * x + m[axis, 1] * y + m[axis, 2] * z + m[axis, 3]
    return transformed


@compile_kernel
def deskew(
    points: np.ndarray, times: np.ndarray, knots: np.ndarray, target_from_sensor: Pose
) -> np.ndarray:
    """Return (N, 3) float32 `points` in the target frame, each transformed at its own time.

    The (K, 4, 4) `target_from_sensor` are at K evenly spaced `knots` [s], and interpolated.
    """
    poses = target_from_sensor.astype(np.float32)
    increments = np.zeros_like(poses)
    increments[:-1] = poses[1:] - poses[:-1]
    knots_per_second = (len(knots) - 1) / (knots[-1] - knots[0])
    transformed = np.empty_like(points)
    for i in range(len(points)):
        position = min(max((times[i] - knots[0]) * knots_per_second, 0.0), len(knots) - 1.0)
        k = np.uint32(position)
        fraction = np.float32(position - k)
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        for axis in range(3):
            pose, increment = poses[k, axis], increments[k, axis]
            start = pose[0] * x + pose[1] * y + pose[2] * z + pose[3]
            shift = increment[0] * x + increment[1] * y + increment[2] * z + increment[3]
            transformed[i, axis] = start + fraction * shift
    return transformed
