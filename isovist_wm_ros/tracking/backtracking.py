"""The returns of a tracked object in scans from before its confirmation."""

from collections.abc import Sequence

import numpy as np

from isovist_wm_ros.isovist.jit import compile_kernel
from isovist_wm_ros.tracking.free_space import ON_SURFACE, FreeSpace
from isovist_wm_ros.tracking.pillars import PillarScan
from isovist_wm_ros.tracking.track import Track

_MAX_AGE_S = 2.0  # of the backward extrapolation; an object that stood before is within it too
_MARGIN_M, _MARGIN_PER_M = 0.25, 0.1  # the second is per m of extrapolated travel
_OUTSIDE, _IN_SWEPT_BOX, _IN_CURRENT_BOX = range(3)


def find_past_cells(scan: PillarScan, tracks: Sequence[Track], current: FreeSpace) -> np.ndarray:
    """Return the flat indices of the cells of an earlier `scan` that show one of `tracks`.

    They lie where an object is or has been since, and `current` shows no static surface there.
    """
    boxes = np.array(
        [
            (*track.position[:2], *track.size[:2], track.yaw, np.hypot(*track.velocity[:2]))
            for track in tracks
        ]
    )
    age_s = min(current.timestamp - scan.timestamp, _MAX_AGE_S)
    regions = _locate_pillars(scan.pillars, boxes.reshape(-1, 6), age_s)
    swept = np.flatnonzero(regions == _IN_SWEPT_BOX)
    is_still_there = (current.classify_points(scan.samples[swept]) == ON_SURFACE).sum(axis=1) > 1
    regions[swept[is_still_there]] = _OUTSIDE
    return scan.get_cells(regions != _OUTSIDE) if regions.any() else scan.cells[:0]


@compile_kernel
def _locate_pillars(pillars: np.ndarray, boxes: np.ndarray, age_s: float) -> np.ndarray:
    """Return each pillar's region. A row of `boxes` is x, y, length, width, yaw and speed."""
    regions = np.full(len(pillars), _OUTSIDE, np.uint8)
    for x, y, length, width, yaw, speed in boxes:
        cos, sin, travel = np.cos(yaw), np.sin(yaw), speed * age_s
        margin = _MARGIN_M + _MARGIN_PER_M * travel
        for index in range(len(pillars)):
            dx, dy = pillars[index].xy[0] - x, pillars[index].xy[1] - y
            along, beside = cos * dx + sin * dy, abs(cos * dy - sin * dx) - width / 2
            # Within this margin, the surface that the current scan shows is the object's own.
            if beside < _MARGIN_M and abs(along) < length / 2 + _MARGIN_M:
                regions[index] = _IN_CURRENT_BOX
            elif beside < margin and abs(along + travel / 2) < (length + travel) / 2 + margin:
                regions[index] = max(regions[index], _IN_SWEPT_BOX)
    return regions
