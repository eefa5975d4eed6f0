"""Removal of the points that are not returns from the scene, and detection of a blind sensor."""

import statistics
from collections import deque

import numpy as np

from isovist_wm_ros.errors import SensorDataError
from isovist_wm_ros.isovist.jit import compile_kernel
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.sensing.clouds import Cloud
from isovist_wm_ros.sensing.settings import ScanSettings

_CLAMP_TOLERANCE_M = 0.002  # allows for coordinates rounded to 1 mm
_CLAMP_NEIGHBORHOOD_M = 0.05
_MIN_CLAMPED_COUNT = 8
_MAX_ENCLOSURE_RADIUS_M = 7.0  # below the maximum range of any LiDAR
_MIN_SINE_SPREAD = 0.005  # of elevation, between different rings
_COVER_RANGE_M = 1.0  # returns from a cover or from dirt on the sensor are nearer
_MIN_FAR_FRACTION = 0.02  # of the typical return count
_MIN_RETURN_FRACTION = 0.1
_MAX_STRAY_COUNT = 100


class ReturnFilter:
    """Filters the clouds of one sensor, in its own frame."""

    def __init__(self, settings: ScanSettings) -> None:
        self.warning = ""  # about the latest cloud
        self._min_range = float(settings.min_range)
        self._self_box = np.array(settings.self_box, np.float32)
        self._clamp_range: float | None = None
        self._return_counts: deque[int] = deque(maxlen=9)

    @property
    def typical_return_count(self) -> int:
        """The median over the recent unobstructed scans; 0 before the first."""
        return statistics.median_low(self._return_counts or [0])

    def apply(self, cloud: Cloud, base_from_sensor: Pose) -> tuple[Cloud, np.ndarray]:
        """Return the cloud of returns from the scene, and the (M, 3) returns from the robot itself.

        Raise SensorDataError if the sensor is blind.
        """
        ranges, is_self = _classify_points(
            cloud.points, self._min_range, base_from_sensor.astype(np.float32), self._self_box
        )
        is_removed = is_self
        self._clamp_range = _detect_clamp_range(cloud.points, ranges, is_self) or self._clamp_range
        if self._clamp_range is not None:
            is_removed = is_self | (np.abs(ranges - self._clamp_range) <= _CLAMP_TOLERANCE_M)
        if not is_removed.any():
            self._check_obstruction(ranges, len(ranges))
            return cloud, cloud.points[:0]
        self._check_obstruction(ranges[~is_removed], len(ranges))
        return cloud.select_points(~is_removed), cloud.points.compress(is_self, axis=0)

    def _check_obstruction(self, ranges: np.ndarray, point_count: int) -> None:
        """Raise if almost no return is left. Many near returns may be a real obstacle, so warn."""
        far_count, typical_count = (
            np.count_nonzero(ranges > _COVER_RANGE_M),
            self.typical_return_count,
        )
        self.warning = ""
        if far_count > min(_MIN_FAR_FRACTION * typical_count, _MAX_STRAY_COUNT):
            self._return_counts.append(len(ranges))
            return
        detail = f"{far_count} of {point_count} points are returns beyond {_COVER_RANGE_M:g} m"
        if len(ranges) <= _MIN_RETURN_FRACTION * typical_count:
            raise SensorDataError(f"the sensor is blind or covered: {detail}")
        self.warning = f"the sensor may be blocked: {detail}"


def _detect_clamp_range(
    points: np.ndarray, ranges: np.ndarray, is_self: np.ndarray
) -> float | None:
    """Return the range [m] at which the driver reports misses, if the scan shows one.

    Those points share the maximum range, which noise prevents for a real surface. Without noise,
    one ring on a plane can do so, and a small spherical enclosure does so with all of its points.
    """
    max_range = float(ranges.max())
    is_clamped = ranges >= max_range - _CLAMP_TOLERANCE_M
    clamped_count = np.count_nonzero(is_clamped)
    if clamped_count < _MIN_CLAMPED_COUNT:
        return None
    if max_range < _MAX_ENCLOSURE_RADIUS_M and (is_clamped | is_self).all():
        return None
    if np.count_nonzero(ranges >= max_range - _CLAMP_NEIGHBORHOOD_M) > 2 * clamped_count:
        return None
    sines = points[:, 2] / np.maximum(ranges, _CLAMP_TOLERANCE_M)
    is_single_ring = np.ptp(sines[is_clamped]) < _MIN_SINE_SPREAD <= np.ptp(sines)
    return None if is_single_ring else max_range


@compile_kernel
def _classify_points(
    points: np.ndarray, min_range: float, base_from_sensor: np.ndarray, box: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) ranges, and the mask of points within `min_range` or the base-frame `box`."""
    ranges, values = np.empty(len(points), np.float32), points.reshape(-1)
    for i in range(len(points)):
        x, y, z = values[3 * i], values[3 * i + 1], values[3 * i + 2]
        ranges[i] = np.sqrt(x * x + y * y + z * z)
    is_self = ranges < np.float32(max(min_range, 1e-3))
    if len(box):
        is_inside = np.ones(len(points), np.bool_)
        for axis in range(3):
            a, b, c, offset = base_from_sensor[axis]
            minimum, maximum = box[axis], box[axis + 3]
            for i in range(len(points)):
                value = a * values[3 * i] + b * values[3 * i + 1] + c * values[3 * i + 2] + offset
                is_inside[i] &= (minimum <= value) & (value <= maximum)
        is_self |= is_inside
    return ranges, is_self
