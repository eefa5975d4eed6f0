"""Detection of odometry resets in a stream of isovists, also across outages and node restarts."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np
from scipy.ndimage import maximum_filter

from isovist_wm_ros.errors import SensorDataError
from isovist_wm_ros.isovist import compute_relative_pose, get_heading
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.mapping import FREE, OCCUPIED, MapWindow
from isovist_wm_ros.sensing.continuity import is_pose_continuous
from isovist_wm_ros.sensing.messages import SECOND_NS
from isovist_wm_ros.sensing.pose_history import CONFIRMATION_COUNT, TIME_JUMP_NS

# An epoch's low bits count the jumps in one run of its publisher. Its high bits identify the run.
EPOCH_COUNT_BITS = 16
OUTAGE_NS = SECOND_NS

_MAX_SPEED_AFTER_RESET_M_S = 3.0
_POSITION_TOLERANCE_M, _HEADING_TOLERANCE_RAD = 1.5, 0.3
_MATCH_DISTANCE_M = 0.4
_MIN_COMPARED_CELL_COUNT = 30
_MAX_CONFLICT_FRACTION = 0.5


class ContinuityMonitor:
    """Decides whether the poses of a new frame are comparable with those of earlier frames.

    A publisher reports the jumps that it sees through `epoch`. One that happens while it is down,
    or while nothing is published, has to be inferred from the poses and the scan.
    """

    def __init__(self) -> None:
        self._frames: deque[IsovistFrame] = deque(maxlen=2)
        self._rejected_count = 0

    def add_frame(self, frame: IsovistFrame) -> None:
        self._frames.append(frame)
        self._rejected_count = 0

    def is_continuous(
        self, frame: IsovistFrame, is_in_conflict_with_map: Callable[[IsovistFrame], bool]
    ) -> bool:
        """Return whether `frame` continues the added frames. Raise SensorDataError to drop it."""
        if not self._frames:
            return True
        previous = self._frames[-1]
        if frame.epoch >> EPOCH_COUNT_BITS != previous.epoch >> EPOCH_COUNT_BITS:
            if frame.world_frame_id != previous.world_frame_id or not is_pose_continuous(
                [item.stamp_ns for item in (*self._frames, frame)],
                [item.world_from_base for item in (*self._frames, frame)],
            ):
                return False
        elif frame.epoch != previous.epoch or not self._is_on_timeline(frame):
            return False
        elif frame.stamp_ns - previous.stamp_ns < OUTAGE_NS:
            return True
        return not (_is_reset_possible(previous, frame) and is_in_conflict_with_map(frame))

    def _is_on_timeline(self, frame: IsovistFrame) -> bool:
        """Check stamp and frame id within one epoch. A change counts once it has been repeated."""
        oldest, previous = self._frames[0], self._frames[-1]
        is_jump = frame.stamp_ns < previous.stamp_ns - TIME_JUMP_NS
        if frame.world_frame_id != previous.world_frame_id:
            problem = (
                f"isovist frame {frame.world_frame_id!r} must be the previous frame "
                f"{previous.world_frame_id!r}"
            )
            self._rejected_count += 1
        elif frame.stamp_ns > (oldest if is_jump else previous).stamp_ns:
            return True  # after a jump back, this shows that the previous stamp was the outlier
        else:
            problem = (
                f"isovist stamp {frame.stamp_ns} ns must be later than the previous stamp "
                f"{previous.stamp_ns} ns"
            )
            self._rejected_count += is_jump
        if self._rejected_count < CONFIRMATION_COUNT:
            raise SensorDataError(problem)
        return False


def _is_reset_possible(previous: IsovistFrame, frame: IsovistFrame) -> bool:
    """Return whether the odometry may have restarted at its origin between the two frames."""
    duration_s = (frame.stamp_ns - previous.stamp_ns) / SECOND_NS
    radius_m = math.hypot(*frame.world_from_base[:2, 3])
    previous_from_base = compute_relative_pose(previous.world_from_base, frame.world_from_base)
    has_moved = (
        math.hypot(*previous_from_base[:2, 3]) > _POSITION_TOLERANCE_M
        or abs(float(get_heading(previous_from_base))) > _HEADING_TOLERANCE_RAD
    )
    travel_m = _MAX_SPEED_AFTER_RESET_M_S * duration_s if has_moved else 0.0
    return radius_m < _POSITION_TOLERANCE_M + travel_m


def are_windows_in_conflict(mapped: MapWindow, scanned: MapWindow) -> bool:
    """Return whether most obstacles of `scanned`, where `mapped` is known, are free there."""
    size = 2 * round(_MATCH_DISTANCE_M / mapped.resolution) + 1
    is_obstacle = scanned.occupancy == OCCUPIED
    is_near_obstacle = maximum_filter(mapped.occupancy == OCCUPIED, size)[is_obstacle]
    conflict_count = np.sum((mapped.occupancy[is_obstacle] == FREE) & ~is_near_obstacle)
    compared_count = conflict_count + is_near_obstacle.sum()
    return bool(
        compared_count >= _MIN_COMPARED_CELL_COUNT
        and conflict_count > _MAX_CONFLICT_FRACTION * compared_count
    )
