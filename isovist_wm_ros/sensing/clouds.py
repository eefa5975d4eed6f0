"""Decoding of sensor_msgs/PointCloud2 in any vendor's layout."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from isovist_wm_ros.errors import SensorDataError
from isovist_wm_ros.isovist.jit import compile_kernel
from isovist_wm_ros.sensing.messages import SECOND_NS, normalize_frame_id, to_nanoseconds

MAX_POINTS = 20_000_000
_MAX_SWEEP_S = 0.5
_MIN_SWEEP_S = 0.005
_TYPICAL_SWEEP_S = 0.11  # of a 10 Hz sensor
_TIME_SAMPLE_COUNT = 500
_MAX_TIME_OUTLIER_COUNT = 25  # of the sample, at each end
_DATATYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"], start=1))
_TIME_FIELDS = ("t", "time", "timestamp", "time_stamp", "offset_time", "timestamps", "time_sec")


@dataclass(frozen=True)
class Cloud:
    """The returns of one PointCloud2 message."""

    stamp_ns: int  # ns
    frame_id: str
    points: np.ndarray  # (N, 3) float32 in `frame_id`, m
    times: np.ndarray | None  # (N,) float64, s after the stamp
    time_problem: str = ""  # why the message's time field was not used
    labels: np.ndarray | None = None  # (N,) values of the requested label field

    @cached_property
    def sweep_s(self) -> tuple[float, float]:
        """The minimum and maximum point time, in s after the stamp."""
        return (0.0, 0.0) if self.times is None else (self.times.min(), self.times.max())

    def select_points(self, mask: np.ndarray) -> "Cloud":
        """Return the cloud of the points for which the (N,) bool `mask` is true."""
        return replace(
            self,
            points=self.points.compress(mask, axis=0),
            times=None if self.times is None or not mask.any() else self.times[mask],
            labels=None if self.labels is None else self.labels[mask],
        )


def decode_cloud(message: Any, label_field: str | None = None) -> Cloud:
    """Return the valid points of `message`, or raise SensorDataError if it is malformed.

    `is_dense` is ignored, since drivers and simulators set it incorrectly. Points with an
    outlying time are removed, since their poses are unknown.
    """
    if message.height * message.width > MAX_POINTS:
        raise SensorDataError(
            f"a cloud of {message.height}×{message.width} points is over the limit of "
            f"{MAX_POINTS:,}; check that the topic is a sensor's and not a map"
        )
    stamp_ns = to_nanoseconds(message.header.stamp)
    frame = normalize_frame_id(message.header.frame_id)
    if message.height * message.width == 0:
        return Cloud(stamp_ns, frame, np.empty((0, 3), np.float32), None)
    points, indices = _select_returns(*(_read_coordinate(message, axis) for axis in "xyz"))
    field_names = {field.name for field in message.fields}
    cloud = Cloud(stamp_ns, frame, points, None)
    if label_field is not None and label_field in field_names:
        cloud = replace(cloud, labels=_read_field(message, label_field).ravel()[indices])
    time_field = next((name for name in _TIME_FIELDS if name in field_names), None)
    if time_field is None or not len(points):
        return cloud
    try:
        with np.errstate(all="ignore"):
            raw_times = _read_field(message, time_field).astype(np.float64)
            if time_field == "time_sec":
                raw_times += 1e-9 * _read_field(message, "time_nsec")
            times, inliers = raw_times.ravel()[indices], cloud
            if (is_inlier := _find_time_inliers(times)) is not None:
                times, inliers = times[is_inlier], cloud.select_points(is_inlier)
            return replace(inliers, times=_to_relative_seconds(times, stamp_ns))
    except SensorDataError as error:
        return replace(cloud, time_problem=f"not deskewing by the field {time_field!r}: {error}")


def _read_field(message: Any, name: str) -> np.ndarray:
    """Return a (height, width) view of one field in the message's buffer."""
    field = next((field for field in message.fields if field.name == name), None)
    if field is None:
        names = [field.name for field in message.fields]
        raise SensorDataError(f"the cloud has no field {name!r}, only {names}")
    if field.datatype not in _DATATYPES:
        raise SensorDataError(f"the field {name!r} has the unknown datatype {field.datatype}")
    dtype = np.dtype((">" if message.is_bigendian else "<") + _DATATYPES[field.datatype])
    height, width, point_step = message.height, message.width, message.point_step
    if field.offset + dtype.itemsize > point_step:
        raise SensorDataError(
            f"the field {name!r} ends at byte {field.offset + dtype.itemsize}, "
            f"but point_step is {point_step}"
        )
    buffer = np.frombuffer(message.data, np.uint8)
    row_size = width * point_step
    row_step = message.row_step or row_size  # some publishers leave it unset
    if height > 1 and row_step < row_size:
        raise SensorDataError(f"the cloud's row_step is {row_step}, but a row has {row_size} bytes")
    required_size = (height - 1) * row_step + row_size
    if len(buffer) < required_size:
        raise SensorDataError(
            f"the cloud is truncated: {height}×{width} points need {required_size} bytes, "
            f"and it has {len(buffer)}"
        )
    return np.ndarray((height, width), dtype, buffer, field.offset, (row_step, point_step))


def _read_coordinate(message: Any, axis: str) -> np.ndarray:
    """Return the (height × width,) float32 values of the field `axis`, in m."""
    values = _read_field(message, axis)
    if values.dtype.kind != "f":
        raise SensorDataError(
            f"the field {axis!r} holds integers of an unknown unit; publish meters as floats"
        )
    with np.errstate(all="ignore"):
        return values.astype(np.float32, order="C").ravel()


@compile_kernel
def _select_returns(
    xs: np.ndarray, ys: np.ndarray, zs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, 3) points and their indices, without the misses: NaN, infinite or zero points."""
    points, indices = np.empty((len(xs), 3), np.float32), np.empty(len(xs), np.int64)
    count = 0
    for i in range(len(xs)):
        x, y, z = xs[i], ys[i], zs[i]
        points[count, 0], points[count, 1], points[count, 2], indices[count] = x, y, z, i
        squared_range = x * x + y * y + z * z
        count += (squared_range > 0) & (squared_range < np.inf)
    return points[:count], indices[:count]


def _infer_time_unit(span: float) -> float | None:
    """Return the unit [s] in which `span` is the duration of one sweep, or None.

    Units differ by a factor of 1000 and sweep durations by 100, so at most one unit fits.
    """
    units = (1.0, 1e-3, 1e-6, 1e-9)
    return next((unit for unit in units if _MIN_SWEEP_S <= span * unit <= _MAX_SWEEP_S), None)


def _find_time_inliers(times: np.ndarray) -> np.ndarray | None:
    """Return the (N,) mask of the `times` in the majority's sweep, or None if none is outside."""
    # The step is a prime, so that the sample does not alias with the rows of an organized cloud.
    sample = np.sort(times[np.arange(_TIME_SAMPLE_COUNT) * 2_654_435_761 % len(times)])
    lower, upper = sample[_MAX_TIME_OUTLIER_COUNT], sample[-1 - _MAX_TIME_OUTLIER_COUNT]
    if (unit := _infer_time_unit(upper - lower)) is None:
        return None
    max_duration = max(1.25 * (upper - lower), _TYPICAL_SWEEP_S / unit)
    minimum, maximum = upper - max_duration, lower + max_duration
    if minimum <= times.min() and times.max() <= maximum:
        return None
    return (minimum <= times) & (times <= maximum)


def _to_relative_seconds(times: np.ndarray, stamp_ns: int) -> np.ndarray | None:
    """Convert absolute or relative `times` in place to s after `stamp_ns`; None if constant."""
    minimum, maximum = times.min(), times.max()
    if minimum == maximum:
        return None
    if (unit := _infer_time_unit(maximum - minimum)) is None:
        raise SensorDataError(f"it spans {minimum:.9g} to {maximum:.9g}, which is not one sweep")
    start, end, stamp_s = minimum * unit, maximum * unit, stamp_ns / SECOND_NS
    origin = min(0.0, stamp_s, key=lambda zero: min(abs(start - zero), abs(end - zero)))
    if max(abs(start - origin), abs(end - origin)) > _MAX_SWEEP_S:
        raise SensorDataError(f"it starts at {start:.3f} s, but header.stamp is {stamp_s:.3f} s")
    times *= unit
    times -= origin
    return times
