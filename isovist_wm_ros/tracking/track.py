"""A tracked object, and the constant-velocity motion model that all tracks share."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

ACCELERATION_DENSITY = 0.5  # m²/s³ of white-noise acceleration, per horizontal axis


@dataclass(frozen=True, eq=False)
class Track:
    """A moving object as an upright box, in the world frame of the observed poses."""

    id: int
    position: np.ndarray  # (3,) center of the box, m
    velocity: np.ndarray  # (3,) m/s
    size: np.ndarray  # (3,) length, width and height, m
    yaw: float  # direction of the length, rad
    covariance: np.ndarray  # (6, 6) of position, then velocity
    # (K, 2, 3) lower and upper corners of the boxes that outline it in more detail. They are
    # relative to `position`, along the axes of `size`.
    segments: np.ndarray

    def predict(self, horizon_s: float) -> Track:
        """Return this track `horizon_s` later, at constant velocity and with grown covariance."""
        position = self.position + horizon_s * self.velocity
        return replace(
            self, position=position, covariance=predict_covariances(self.covariance, horizon_s)
        )


def predict_covariances(covariances: np.ndarray, horizon_s: float) -> np.ndarray:
    """Return (..., 2 D, 2 D) covariances of position and velocity, `horizon_s` later."""
    dimension, duration = covariances.shape[-1] // 2, abs(horizon_s)
    transition, noise = np.eye(2 * dimension), np.zeros((2 * dimension, 2 * dimension))
    for position in range(dimension):
        velocity = position + dimension
        transition[position, velocity] = horizon_s
        if position < 2:
            noise[position, position], noise[velocity, velocity] = duration**3 / 3, duration
            noise[position, velocity] = noise[velocity, position] = horizon_s * duration / 2
    # One product with the Kronecker square replaces two for each matrix of the batch.
    kronecker = np.einsum("ij,kl->jlik", transition, transition).reshape(noise.size, noise.size)
    predicted = covariances.reshape(-1, noise.size) @ kronecker
    return predicted.reshape(covariances.shape) + ACCELERATION_DENSITY * noise
