"""Future poses of the robot's base: along a path, or at a constant velocity."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.isovist import compute_relative_pose, get_heading, make_level_pose
from isovist_wm_ros.isovist.poses import Pose

MAX_COORDINATE_M = 1e9
# Of the passes of a self-crossing path whose distances to a point differ by less, the first wins.
PROJECTION_TOLERANCE_M = 0.5
_REVERSING_TOLERANCE_RAD = 0.1  # of a segment's direction from -x
_HEADING_STEP_RAD = 0.5  # the largest change between consecutive headings that a planner has set
_MAX_CURVATURE_PER_M, _MAX_TURN_RAD = 1.0, np.pi / 2  # of a path that is traced from a velocity


def remove_tilt(pose: Pose) -> Pose:
    """Return the level pose with the position and heading of `pose`."""
    x, y, z = pose[:3, 3]
    return make_level_pose(x, y, z, float(get_heading(pose)))


def transform_xy(xy: np.ndarray, a_from_b: Pose) -> np.ndarray:
    """Return (N, 2) points of frame b in frame a, for a level transform."""
    return xy @ a_from_b[:2, :2].T + a_from_b[:2, 3]


@dataclass(frozen=True)
class Velocity:
    """A twist in the level base frame, in m/s and rad/s."""

    forward: float = 0.0
    left: float = 0.0
    up: float = 0.0
    yaw_rate: float = 0.0

    @classmethod
    def from_poses(cls, start: Pose, end: Pose, duration_s: float) -> "Velocity":
        """Return the constant velocity that moves the base from `start` to `end`."""
        start_from_end = compute_relative_pose(remove_tilt(start), remove_tilt(end))
        angle = float(get_heading(start_from_end))
        x, y, z = start_from_end[:3, 3]
        planar = complex(x, y) / _compute_chord(angle) / duration_s
        return cls(planar.real, planar.imag, z / duration_s, angle / duration_s)

    @property
    def speed(self) -> float:
        """The horizontal speed in m/s."""
        return float(np.hypot(self.forward, self.left))

    def extrapolate(self, pose: Pose, duration_s: float) -> Pose:
        """Return the level pose that the base reaches from `pose` after `duration_s`."""
        angle = self.yaw_rate * duration_s
        planar = complex(self.forward, self.left) * duration_s * _compute_chord(angle)
        return remove_tilt(pose) @ make_level_pose(
            planar.real, planar.imag, self.up * duration_s, angle
        )

    def trace_path(self, pose: Pose, distances: np.ndarray) -> np.ndarray:
        """Return the (N, 2) world positions at `distances` along this velocity's arc from `pose`.

        The arc becomes straight after a quarter turn. `speed` must be positive.
        """
        curvature = np.clip(self.yaw_rate / self.speed, -_MAX_CURVATURE_PER_M, _MAX_CURVATURE_PER_M)
        turns = (curvature * (distances[1:] + distances[:-1]) / 2).clip(
            -_MAX_TURN_RAD, _MAX_TURN_RAD
        )
        angles = get_heading(pose) + np.arctan2(self.left, self.forward) + turns
        offsets = np.append(0, np.cumsum(np.diff(distances) * np.exp(1j * angles)))
        return pose[:2, 3] + np.column_stack([offsets.real, offsets.imag])


def _compute_chord(angle: float) -> complex:
    """Return x + iy of the end of a unit-length arc that starts along x and turns by `angle`."""
    return complex(np.sinc(angle / (2 * np.pi)) * np.exp(0.5j * angle))


class PosePath:
    """Base poses indexed by horizontal arc length: (N, 3) positions and (N,) headings."""

    def __init__(self, positions: np.ndarray, headings: np.ndarray) -> None:
        if not ((np.abs(positions) < MAX_COORDINATE_M).all() and np.isfinite(headings).all()):
            raise InputError(f"a pose of the path is not finite, or beyond {MAX_COORDINATE_M:g} m")
        self.positions = positions
        segment_lengths = np.linalg.norm(np.diff(positions[:, :2], axis=0), axis=1)
        self.arc_lengths = np.append(0.0, segment_lengths.cumsum())
        self._is_identity, self._wrapped_headings = headings == 0, headings

    @classmethod
    def from_xy(cls, xy: np.ndarray) -> "PosePath":
        """Return the path through (N, 2) points at z = 0, with unset orientations."""
        return cls(np.column_stack([xy, np.zeros(len(xy))]), np.zeros(len(xy)))

    @property
    def length(self) -> float:
        return float(self.arc_lengths[-1])

    @cached_property
    def _headings(self) -> np.ndarray:
        return np.unwrap(self._wrapped_headings)

    def fill_unset_headings(self, robot_heading: float) -> "PosePath":
        """Return this path with its tangent wherever the orientation is unset.

        Planners such as NavFn set only each goal's orientation, and leave runs of identities.
        """
        dx, dy = np.diff(self.positions[:, :2], axis=0).T
        tangents, has_length = np.arctan2(dy, dx), (dx != 0) | (dy != 0)
        is_unset = self._find_unset_headings(tangents, has_length, robot_heading)
        if not (is_unset.any() and has_length.any()):
            return self
        # Each segment has its own two end points, so the base rotates in place at a vertex.
        ends = np.flatnonzero(has_length)[:, None] + (0, 1)
        uses_tangent = is_unset[ends].any(axis=1, keepdims=True)
        headings = np.where(uses_tangent, tangents[has_length, None], self._headings[ends]).ravel()
        goal_heading = headings[-1] if is_unset[-1] else self._headings[-1]
        positions = np.vstack([self.positions[ends.ravel()], self.positions[-1]])
        return PosePath(positions, np.append(headings, goal_heading))

    def _find_unset_headings(
        self, tangents: np.ndarray, has_length: np.ndarray, robot_heading: float
    ) -> np.ndarray:
        """Return (N,) flags for the identity orientations that do not mean a heading of 0.

        They do mean it in a single pose after the first, and in a run that reverses along -x from
        and to a similar heading.
        """
        edges = np.diff(self._is_identity, prepend=False, append=False).nonzero()[0]
        starts, stops = edges[::2], edges[1::2]
        is_oblique = has_length & (np.abs(tangents) < np.pi - _REVERSING_TOLERANCE_RAD)
        oblique_counts = np.append(0, is_oblique.cumsum())
        last_indices = np.minimum(stops, len(tangents))
        padded = np.cos(np.r_[robot_heading, self._headings, 0.0])
        is_reversing = (oblique_counts[last_indices] == oblique_counts[starts]) & (
            np.minimum(padded[starts], padded[stops + 1]) > np.cos(_HEADING_STEP_RAD)
        )
        is_set = is_reversing | ((stops - starts == 1) & (starts > 0))
        is_unset = self._is_identity.copy()
        is_unset[self._is_identity] = np.repeat(~is_set, stops - starts)
        return is_unset

    def interpolate_pose(self, arc_length: float) -> Pose:
        """Return the level pose at `arc_length`, which is clamped to the path."""
        columns = (*self.positions.T, self._headings)
        return make_level_pose(*(np.interp(arc_length, self.arc_lengths, c) for c in columns))

    def interpolate_poses(self, arc_lengths: Iterable[float]) -> Pose:
        return np.array([self.interpolate_pose(arc_length) for arc_length in arc_lengths])

    def interpolate_xy(self, arc_lengths: np.ndarray) -> np.ndarray:
        """Return the (N, 2) positions at `arc_lengths`, which are clamped to the path."""
        points = self.positions[:, 0] + 1j * self.positions[:, 1]
        return np.interp(arc_lengths, self.arc_lengths, points).view(float).reshape(-1, 2)

    def project_point(self, xy: np.ndarray, start: float = 0.0) -> tuple[float, float]:
        """Return the arc length, at least `start`, nearest to `xy`, and the distance to it."""
        is_ahead = self.arc_lengths > start
        vertices = np.vstack([self.interpolate_pose(start)[:2, 3], self.positions[is_ahead, :2]])
        if len(vertices) == 1:
            return self.length, float(np.linalg.norm(vertices[0] - xy))
        segments, offsets = np.diff(vertices, axis=0), xy - vertices[:-1]
        lengths = np.linalg.norm(segments, axis=1)
        fractions = ((offsets * segments).sum(axis=1) / np.maximum(lengths, 1e-9) ** 2).clip(0, 1)
        distances = np.linalg.norm(offsets - fractions[:, None] * segments, axis=1)
        index = int(np.argmax(distances <= distances.min() + PROJECTION_TOLERANCE_M))
        while index + 1 < len(distances) and distances[index + 1] <= distances[index]:
            index += 1
        arc_length = self.arc_lengths[is_ahead][index] - (1 - fractions[index]) * lengths[index]
        return float(arc_length), float(distances[index])
