"""The state of every hypothesis that the tracker holds, tentative or confirmed, and its filter."""

import numpy as np

from isovist_wm_ros.isovist.jit import compile_kernel

ORIGIN_SAMPLE_COUNT = 8
_INITIAL_COVARIANCE = np.diag([0.1, 0.1, 8.0, 8.0]) ** 2  # m and m/s
_NOISE_M, _NOISE_PER_M = 0.03, 0.003  # of a fully constrained registration

# The position is implicit in the track's shape, which registration keeps on the measurements.
STATE_DTYPE = np.dtype(
    [
        ("id", "i8"),  # -1 until it is confirmed
        ("residual", "f8", 2),  # the shape's position minus the filtered position, m
        ("velocity", "f8", 2),
        ("covariance", "f8", (4, 4)),  # of position, then velocity
        ("yaw", "f8"),  # of the velocity, when that was last significant
        ("range", "f8"),  # horizontal, from the sensor
        ("hit_count", "i8"),
        ("seen_at", "f8"),  # timestamp of the last hit
        ("moved_at", "f8"),  # of the last scan that verified its motion, or of its creation
        ("confirmed_at", "f8"),
        ("measured_velocity", "f8", 2),  # between the last two scans
        ("verified_count", "i8"),  # consecutive scans that verified its motion
        ("travel", "f8", 2),  # measured displacement, decaying over time, m
        ("evidence", "f8"),  # running mean fraction of samples that contradict a static object
        ("support", "f8"),  # total number of pillars that do
        ("origin_samples", "f8", (ORIGIN_SAMPLE_COUNT, 3)),  # earlier returns, in the world frame
        ("sampled_at", "f8"),
    ]
)


def create_states(ranges: np.ndarray, timestamp: float) -> np.ndarray:
    """Return tentative states of unknown velocity, for clusters at (N,) `ranges`."""
    states = np.zeros(len(ranges), STATE_DTYPE)
    states["id"], states["hit_count"], states["range"] = -1, 1, ranges
    states["covariance"], states["sampled_at"] = _INITIAL_COVARIANCE, -np.inf
    states["seen_at"] = states["moved_at"] = timestamp
    return states


@compile_kernel
def correct_states(states: np.ndarray, curvatures: np.ndarray) -> None:
    """Apply the Kalman update for each state's `residual`, weighted by its (2, 2) curvature."""
    gain = np.empty(4)
    for index in range(len(states)):
        state, curvature = states[index], curvatures[index]
        if curvature[0, 0] == 0:
            continue
        # The measurements along the curvature's two eigenvectors are independent.
        angle = np.arctan2(2 * curvature[0, 1], curvature[0, 0] - curvature[1, 1]) / 2
        for x, y in ((np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))):
            weight = x * x * curvature[0, 0] + 2 * x * y * curvature[0, 1] + y * y * curvature[1, 1]
            for row in range(4):
                gain[row] = x * state.covariance[row, 0] + y * state.covariance[row, 1]
            noise = (_NOISE_M + _NOISE_PER_M * state.range) ** 2 / weight
            variance = x * gain[0] + y * gain[1] + noise
            innovation = x * state.residual[0] + y * state.residual[1]
            for axis in range(2):
                state.residual[axis] -= gain[axis] * innovation / variance
                state.velocity[axis] += gain[2 + axis] * innovation / variance
            for row in range(4):
                for col in range(4):
                    state.covariance[row, col] -= gain[row] * gain[col] / variance
