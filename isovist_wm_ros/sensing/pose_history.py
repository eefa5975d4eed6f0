"""The time series of one dynamic transform. No single message can erase or restart it."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Sequence

import numpy as np

from isovist_wm_ros.errors import PoseError
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.sensing.continuity import PoseSample, PoseStep
from isovist_wm_ros.sensing.messages import (
    SECOND_NS,
    from_pose_matrix,
    invert_pose,
    to_pose_matrices,
)

TIME_JUMP_NS = SECOND_NS // 2  # a stamp that goes back further may belong to a new timeline
CONFIRMATION_COUNT = 3  # consecutive messages that confirm a jump in time or pose
_CONFIRMATION_NS = SECOND_NS * 15 // 100  # longer than the period of a competing publisher
_MAX_PENDING_COUNT = 200
_HISTORY_NS = 30 * SECOND_NS
_MAX_SAMPLE_COUNT = 50_000
_STAMP_TOLERANCE_NS = SECOND_NS // 1000  # for stamps that were rounded to a float
_MAX_GAP_NS = SECOND_NS * 3 // 2  # across a longer gap, only a constant pose is interpolated
_CONSTANT_POSE_TOLERANCE = 0.05  # m or rad
_CONFLICT_EVENT_COUNT = 4  # within _CONFLICT_WINDOW_NS
_CONFLICT_WINDOW_NS = 4 * SECOND_NS
_CONFLICT_TIMEOUT_NS = SECOND_NS * 3 // 2
_MIN_EVENT_INTERVAL_NS = SECOND_NS // 10  # so that one disturbance counts once


class PoseExpiredError(PoseError):
    """A transform that is not available, and that no later message will provide."""


class PoseHistory:
    """The poses of the frame `child` in `parent`, sorted by stamp.

    A sample that does not continue the history is pending. The next sample that does continue it
    discards the pending ones; enough of them in a row replace the history from their first stamp.
    """

    def __init__(self, parent: str, child: str) -> None:
        self.parent, self.child = parent, child
        self.samples: list[PoseSample] = []
        self.stamps_ns: list[int] = []
        self._pending: list[tuple[str, PoseSample]] = []  # each with its parent

    def add(self, parent: str, sample: PoseSample) -> None:
        if parent == self.parent and self._try_insert(sample):
            self._pending.clear()
            return
        self._pending.append((parent, sample))
        duration_ns = abs(sample.stamp_ns - self._pending[0][1].stamp_ns)
        required_count = (
            CONFIRMATION_COUNT if duration_ns >= _CONFIRMATION_NS else _MAX_PENDING_COUNT
        )
        if len(self._pending) < required_count:
            return
        first, *others = (item for item_parent, item in self._pending if item_parent == parent)
        start = bisect_left(self.stamps_ns, first.stamp_ns) if parent == self.parent else 0
        del self.samples[start:], self.stamps_ns[start:]
        self.parent, self._pending = parent, []
        self._resume_from(first)
        for other in others:
            PoseHistory.add(self, parent, other)

    def require(self, stamp_ns: int) -> None:
        """Raise PoseError unless the pose at `stamp_ns` can be interpolated."""
        index = bisect_left(self.stamps_ns, stamp_ns - _STAMP_TOLERANCE_NS)
        if index < len(self.samples) and self.stamps_ns[index] <= stamp_ns + _STAMP_TOLERANCE_NS:
            return
        if 0 < index < len(self.samples):
            self._require_interval(stamp_ns, *self.samples[index - 1 : index + 1])
            return
        first_ns, last_ns = self.stamps_ns[0], self.stamps_ns[-1]
        reason = f"its poses run from {first_ns / SECOND_NS:.3f} s to {last_ns / SECOND_NS:.3f} s"
        if not first_ns - _HISTORY_NS < stamp_ns < last_ns + _HISTORY_NS:
            reason += (
                ". These look like two clocks: make the driver stamp with ROS time (Ouster: "
                "timestamp_mode:=TIME_FROM_ROS_TIME; Hesai: use_timestamp_type: 1; RoboSense: "
                "use_lidar_clock: false), and give every node the same use_sim_time"
            )
        error_type = PoseExpiredError if index == 0 and not self._pending else PoseError
        raise error_type(self._format_error(stamp_ns, reason))

    def interpolate(self, stamps_ns: np.ndarray) -> Pose:
        """Return (N, 4, 4) `parent_from_child`, constant before and after the known samples."""
        start = max(bisect_right(self.stamps_ns, int(stamps_ns.min())) - 1, 0)
        window = slice(start, bisect_left(self.stamps_ns, int(stamps_ns.max())) + 1)
        vectors = np.array([sample.pose for sample in self.samples[window]])
        if len(vectors) == 1:
            return to_pose_matrices(vectors)
        known_ns = np.array(self.stamps_ns[window])
        indices = np.interp(
            stamps_ns - known_ns[0], known_ns - known_ns[0], np.arange(len(vectors))
        )
        before = np.minimum(indices.astype(int), len(vectors) - 2)
        fractions = (indices - before)[:, None]
        return to_pose_matrices(
            _interpolate_vectors(vectors[before], vectors[before + 1], fractions)
        )

    def _is_late(self, sample: PoseSample) -> bool:
        return bool(self.samples) and sample.stamp_ns < self.stamps_ns[-1] - TIME_JUMP_NS

    def _try_insert(self, sample: PoseSample) -> bool:
        """Return whether `sample` continues the history. As in tf2, a late one is stored too."""
        is_late = self._is_late(sample)
        self._insert(sample)
        return not is_late

    def _resume_from(self, sample: PoseSample) -> None:
        """Append the first of the confirmed pending samples."""
        self._insert(sample)

    def _insert(self, sample: PoseSample) -> None:
        stamps_ns, stamp_ns = self.stamps_ns, sample.stamp_ns
        # The second latest stamp, because the latest may be an outlier.
        horizon_ns = (stamps_ns[-2:] or [stamp_ns])[0] - _HISTORY_NS
        duplicates = slice(bisect_left(stamps_ns, stamp_ns), bisect_right(stamps_ns, stamp_ns))
        stamps_ns[duplicates], self.samples[duplicates] = [stamp_ns], [sample]
        expired_count = bisect_left(stamps_ns, horizon_ns) - 1  # keep one to interpolate from
        expired_count = max(expired_count, len(stamps_ns) - _MAX_SAMPLE_COUNT, 0)
        del stamps_ns[:expired_count], self.samples[:expired_count]

    def _require_interval(self, stamp_ns: int, before: PoseSample, after: PoseSample) -> None:
        gap_ns = after.stamp_ns - before.stamp_ns
        if gap_ns <= _MAX_GAP_NS:
            return
        if PoseStep(before._replace(velocity=None), after).error > _CONSTANT_POSE_TOLERANCE:
            reason = f"its poses have a gap of {gap_ns / SECOND_NS:.1f} s there"
            raise PoseError(self._format_error(stamp_ns, reason))

    def _format_error(self, stamp_ns: int, reason: str) -> str:
        seconds = stamp_ns / SECOND_NS
        return f"no pose of {self.child!r} in {self.parent!r} at {seconds:.3f} s: {reason}"


class OdometryHistory(PoseHistory):
    """A history of the robot's motion: outliers are discarded, and each jump starts a segment.

    With `is_inverted`, `child` is the fixed frame. The samples are then stored as the robot's poses
    in that frame, since the inverse would turn a small rotation into a large translation.
    """

    def __init__(self, history: PoseHistory, is_inverted: bool) -> None:
        super().__init__(history.parent, history.child)
        self._is_inverted = is_inverted
        self._jump_stamps_ns: deque[int] = deque(maxlen=100)
        self._event_stamps_ns: deque[int] = deque(maxlen=_CONFLICT_EVENT_COUNT)
        self._previous_residual: Sequence[float] = (0.0,) * 6
        for sample in history.samples:
            self.add(history.parent, sample)

    def add(self, parent: str, sample: PoseSample) -> None:
        if self._is_inverted:
            inverse = invert_pose(to_pose_matrices(np.array(sample.pose)))
            sample = PoseSample(sample.stamp_ns, from_pose_matrix(inverse))
        super().add(parent, sample)

    def has_conflict(self) -> bool:
        """Return whether recent samples alternate between trajectories, as from two publishers."""
        events_ns = self._event_stamps_ns
        return (
            len(events_ns) == _CONFLICT_EVENT_COUNT
            and abs(events_ns[-1] - events_ns[0]) <= _CONFLICT_WINDOW_NS
            and abs(self.stamps_ns[-1] - events_ns[-1]) <= _CONFLICT_TIMEOUT_NS
        )

    def get_segment_start(self, stamp_ns: int) -> int | None:
        """Return the stamp [ns] of the latest jump up to `stamp_ns`, or None."""
        limit_ns = stamp_ns + _STAMP_TOLERANCE_NS
        return max(
            (jump_ns for jump_ns in self._jump_stamps_ns if jump_ns <= limit_ns), default=None
        )

    def interpolate(self, stamps_ns: np.ndarray) -> Pose:
        """Return (N, 4, 4) `parent_from_child`, constant outside the segment of `stamps_ns[0]`."""
        limit_ns = int(stamps_ns[0]) + _STAMP_TOLERANCE_NS
        for jump_ns in self._jump_stamps_ns:
            if jump_ns <= limit_ns:
                stamps_ns = np.maximum(stamps_ns, jump_ns)
            elif index := bisect_left(self.stamps_ns, jump_ns):
                stamps_ns = np.minimum(stamps_ns, self.stamps_ns[index - 1])
        poses = super().interpolate(stamps_ns)
        return invert_pose(poses) if self._is_inverted else poses

    def _try_insert(self, sample: PoseSample) -> bool:
        if self._is_late(sample):
            return False
        is_reversal = False
        if index := bisect_right(self.stamps_ns, sample.stamp_ns):
            previous = self.samples[index - 1]
            step = PoseStep(previous, sample)
            if step.is_jump():
                return False
            if step.is_beyond_noise():
                if self.has_conflict():
                    return False  # follow one of the publishers
                is_reversal = np.dot(step.residual, self._previous_residual) < 0
                self._previous_residual = step.residual
            if self._is_nearer_to_pending(previous, sample, step.error):
                return False
            sample = step.get_end_sample()
        self._insert(sample)
        if is_reversal or self._pending:
            self._record_conflict_event(sample.stamp_ns)
        return True

    def _is_nearer_to_pending(self, previous: PoseSample, sample: PoseSample, error: float) -> bool:
        """Return whether `sample` continues a pending jump, which has since come within reach."""
        if not self._pending or error <= _CONSTANT_POSE_TOLERANCE:
            return False
        pending = self._pending[-1][1]._replace(velocity=previous.velocity)
        return not self._is_late(pending) and PoseStep(pending, sample).error < 0.5 * error

    def _resume_from(self, sample: PoseSample) -> None:
        while self._jump_stamps_ns and self._jump_stamps_ns[-1] >= sample.stamp_ns:
            self._jump_stamps_ns.pop()
        steps = [PoseStep(previous, sample) for previous in self.samples[-2:]]
        if len(steps) == 2 and steps[0].error < 0.5 * steps[1].error and not steps[0].is_jump():
            del steps[1], self.samples[-1], self.stamps_ns[-1]  # the outlier was the last sample
        if steps and not steps[-1].is_jump():
            self._insert(steps[-1].get_end_sample())
        else:
            self._insert(sample)
            self._jump_stamps_ns.append(sample.stamp_ns)
            self._record_conflict_event(sample.stamp_ns)

    def _record_conflict_event(self, stamp_ns: int) -> None:
        events_ns = self._event_stamps_ns
        if not events_ns or abs(stamp_ns - events_ns[-1]) >= _MIN_EVENT_INTERVAL_NS:
            events_ns.append(stamp_ns)

    def _require_interval(self, stamp_ns: int, before: PoseSample, after: PoseSample) -> None:
        if after.stamp_ns in self._jump_stamps_ns:
            raise PoseExpiredError(self._format_error(stamp_ns, "the odometry jumps there"))
        super()._require_interval(stamp_ns, before, after)


def _interpolate_vectors(start: np.ndarray, end: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return (N, 7) pose vectors: linear in position, and along the shorter arc in rotation."""
    cosine = np.sum(start[:, 3:] * end[:, 3:], axis=1, keepdims=True)
    arc = np.arccos(np.minimum(np.abs(cosine), 1)) / np.pi
    rotation = (1 - fractions) * np.sinc((1 - fractions) * arc) * start[:, 3:]
    rotation += np.copysign(fractions * np.sinc(fractions * arc), cosine) * end[:, 3:]
    return np.hstack([start[:, :3] + fractions * (end[:, :3] - start[:, :3]), rotation])
