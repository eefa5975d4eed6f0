"""Kinematic checks that tell a robot's motion from a jump or reset of its odometry.

They run on every odometry message, so they use Python floats, which are faster than NumPy here.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.sensing.messages import SECOND_NS, from_pose_matrix

_MAX_SPEED_M_S = 70.0
_MAX_ACCELERATION_M_S2 = 20.0
_MAX_SPEED_GAIN_M_S = 3.0  # bounds the distance across an outage, where acceleration does not
_MAX_TURN_RATE_RAD_S = 8.0
_MAX_ANGULAR_ACCELERATION_RAD_S2 = 40.0
_JUMP_TOLERANCE_M, _JUMP_TOLERANCE_RAD = 1.5, 0.5  # wide, since a false jump clears the map
_NOISE_TOLERANCE_M, _NOISE_TOLERANCE_RAD = 0.15, 0.05
_RESET_TOLERANCE_M = 0.3
_STAMP_JITTER_S = 0.02
_VELOCITY_TIME_CONSTANT_S = 0.2
_OUTAGE_S = 1.0


class PoseSample(NamedTuple):
    """A stamped pose vector, with the smoothed velocity up to it if that is known."""

    stamp_ns: int
    pose: Sequence[float]  # x, y, z [m] and a unit quaternion x, y, z, w
    velocity: Sequence[float] | None = None  # linear [m/s] and angular [rad/s], in the fixed frame


class PoseStep:
    """The motion between two samples, compared with a constant-velocity prediction."""

    def __init__(self, start: PoseSample, end: PoseSample) -> None:
        self._start, self._end = start, end
        self._velocity = start.velocity or (0.0,) * 6
        self._speed = math.hypot(*self._velocity[:3])
        duration_s = (end.stamp_ns - start.stamp_ns) / SECOND_NS
        self._duration_s = abs(duration_s)
        self._displacement = _compute_displacement(start.pose, end.pose)
        self.residual = [  # a translation [m] and a rotation vector [rad]
            value - rate * duration_s
            for value, rate in zip(self._displacement, self._velocity, strict=True)
        ]
        self._residual_m = math.hypot(*self.residual[:3])

    @property
    def error(self) -> float:
        """The norm of the residual, with 1 rad weighted as 1 m."""
        return math.hypot(*self.residual)

    def get_end_sample(self) -> PoseSample:
        """Return the end sample with the updated velocity."""
        is_first = self._start.velocity is None
        window_s = max(self._duration_s, _STAMP_JITTER_S if is_first else _VELOCITY_TIME_CONSTANT_S)
        velocity = [v + r / window_s for v, r in zip(self._velocity, self.residual, strict=True)]
        return PoseSample(self._end.stamp_ns, self._end.pose, velocity)

    def is_jump(self) -> bool:
        """Return whether no robot could make this step, or it has the form of an odometry reset."""
        duration_s, speed = self._duration_s, self._speed
        distance, angle = math.hypot(*self._displacement[:3]), math.hypot(*self._displacement[3:])
        if angle > _MAX_TURN_RATE_RAD_S * duration_s + _JUMP_TOLERANCE_RAD or self._is_reset():
            return True
        if self._start.velocity is None:
            return distance > _MAX_SPEED_M_S * duration_s + _JUMP_TOLERANCE_M
        max_distance = (1.5 * speed + _MAX_SPEED_GAIN_M_S) * duration_s
        max_residual = (0.5 * speed + _MAX_ACCELERATION_M_S2 * duration_s) * duration_s
        return max(distance - max_distance, self._residual_m - max_residual) > _JUMP_TOLERANCE_M

    def is_beyond_noise(self) -> bool:
        """Return whether the residual is larger than noise, stamp jitter and acceleration allow."""
        if self._start.velocity is None:
            return False
        rate_factor = 0.5 * self._duration_s + _STAMP_JITTER_S
        acceleration_factor = 0.5 * self._duration_s**2
        max_distance = rate_factor * self._speed + acceleration_factor * _MAX_ACCELERATION_M_S2
        max_angle = rate_factor * math.hypot(*self._velocity[3:])
        max_angle += acceleration_factor * _MAX_ANGULAR_ACCELERATION_RAD_S2
        return (
            self._residual_m > max_distance + _NOISE_TOLERANCE_M
            or math.hypot(*self.residual[3:]) > max_angle + _NOISE_TOLERANCE_RAD
        )

    def _is_reset(self) -> bool:
        """Return whether the step ends at the origin, where the velocity does not lead.

        Odometry restarts at its origin, which is often within reach after an outage.
        """
        if self._start.velocity is None and self._duration_s < _OUTAGE_S:
            return False
        duration_s = min(self._duration_s, _OUTAGE_S)
        start_radius, end_radius = (
            math.hypot(*self._start.pose[:2]),
            math.hypot(*self._end.pose[:2]),
        )
        max_radius = _RESET_TOLERANCE_M + (self._speed + 0.5) * duration_s  # it may be moving again
        max_residual = _RESET_TOLERANCE_M + min(2 * duration_s**2, 0.7)
        max_residual += self._speed * min(0.5 * duration_s + _STAMP_JITTER_S, 0.1)
        return end_radius <= min(max_radius, start_radius - _RESET_TOLERANCE_M) and (
            self._residual_m > max_residual
        )


def is_pose_continuous(stamps_ns: Sequence[int], world_from_bases: Sequence[Pose]) -> bool:
    """Return whether the last of two or more stamped poses continues the earlier ones.

    It does not if its stamp is earlier, if it is unreachable, or if it is a return to the origin
    that the velocity between the earlier poses does not explain.
    """
    previous, *intermediate, last = (
        PoseSample(stamp_ns, from_pose_matrix(pose))
        for stamp_ns, pose in zip(stamps_ns, world_from_bases, strict=True)
    )
    for sample in intermediate:
        previous = PoseStep(previous, sample).get_end_sample()
    return last.stamp_ns >= previous.stamp_ns and not PoseStep(previous, last).is_jump()


def _compute_displacement(start: Sequence[float], end: Sequence[float]) -> tuple[float, ...]:
    """Return the translation [m] and rotation vector [rad] between two pose vectors."""
    (ax, ay, az, aw), (bx, by, bz, bw) = start[3:], end[3:]
    x = aw * bx - bw * ax - by * az + bz * ay  # the product end × start⁻¹
    y = aw * by - bw * ay - bz * ax + bx * az
    z = aw * bz - bw * az - bx * ay + by * ax
    w = aw * bw + ax * bx + ay * by + az * bz
    sine = math.hypot(x, y, z)
    scale = math.copysign(2 * math.atan2(sine, abs(w)) / sine, w) if sine else 0.0
    return end[0] - start[0], end[1] - start[1], end[2] - start[2], scale * x, scale * y, scale * z
