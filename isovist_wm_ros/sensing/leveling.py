"""Detection of an odometry frame whose z axis is not vertical.

LiDAR odometry takes the first pose of a sensor as its fixed frame, which then has the tilt of that
sensor's mount. On level ground, the base's z axis then has the same coordinates in the odometry
frame as in the sensor's frame, whatever the robot's position and heading.
"""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.sensing.messages import invert_pose

_MIN_TILT_RAD = math.radians(3)  # the map treats a smaller tilt as a slope
_MAX_MISMATCH_RAD = math.radians(8)
_MAX_RELATIVE_MISMATCH = 0.3  # of the tilt
_MIN_VOTE_LEAD = 10  # scans


class LevelFrame(NamedTuple):
    """A static transform from a tilted odometry frame `parent` to a level frame `child`."""

    parent: str
    child: str
    parent_from_child: Pose


class LevelFrameEstimator:
    """Selects the mount that defines the odometry frame, if any, by a vote over all scans.

    A slope can imitate a tilted frame or hide one, so the first scan's decision can be outvoted.
    """

    def __init__(self) -> None:
        self.level_frame: LevelFrame | None = None
        self._votes: Counter[str] = Counter()  # by mount frame; "" is a level odometry frame
        self._selection: str | None = None

    def update(self, odom_frame: str, odom_from_base: Pose, mounts: Mapping[str, Pose]) -> None:
        """Update `level_frame` from one pose. `mounts` holds `base_from_frame` by frame name."""
        vote = _match_mount(odom_from_base[:3, 2], mounts)
        if vote is not None:
            self._votes[vote] += 1
        if self._selection is None:
            self._selection = vote or ""
        elif vote is None or self._votes[vote] <= 2 * self._votes[self._selection] + _MIN_VOTE_LEAD:
            return
        else:
            self._selection = vote
        # The level frame is the base's pose when the odometry started, so a restart reproduces it.
        self.level_frame = (
            LevelFrame(odom_frame, f"{odom_frame}_level", invert_pose(mounts[vote]))
            if vote
            else None
        )


def _match_mount(base_z_axis: np.ndarray, mounts: Mapping[str, Pose]) -> str | None:
    """Return the mount whose tilt explains `base_z_axis`, "" if it is vertical, else None."""
    tilt = math.acos(min(max(base_z_axis[2], -1), 1))
    if tilt <= _MIN_TILT_RAD:
        return ""
    cosines = {name: round(mounts[name][2, :3] @ base_z_axis, 9) for name in sorted(mounts)}
    best = max(cosines, key=cosines.__getitem__, default=None)
    max_mismatch = min(_MAX_RELATIVE_MISMATCH * tilt, _MAX_MISMATCH_RAD)
    return best if best and cosines[best] >= math.cos(max_mismatch) else None
