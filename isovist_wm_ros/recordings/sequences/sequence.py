"""A list of scan files with their stamps and poses, presented as ROS messages."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.recordings.messages import (
    CLOUD_TYPE,
    ODOMETRY_TOPIC,
    TF_TYPES,
    Record,
    Topic,
    make_cloud_message,
    make_odometry_message,
    make_tf_message,
)
from isovist_wm_ros.recordings.sequences.scan_files import (
    KITTI_POINT_DTYPE,
    check_bin_size,
    detect_point_dtype,
    read_scan,
)

_CLOUD_TOPIC = Topic("/points", CLOUD_TYPE)
_STATIC_TF_TOPIC = Topic("/tf_static", TF_TYPES[0])
_SENSOR_FRAME_ID = "lidar"


@dataclass
class ScanSequence:
    """The MessageReader of N ≥ 1 scans of one sensor."""

    scan_paths: list[Path]
    stamps_ns: list[int]  # increasing
    world_from_sensors: Pose | None  # (N, 4, 4); None if they must be estimated
    base_from_sensor: Pose | None = None
    notes: list[str] = field(default_factory=list)
    # (2, 3) minimum and maximum corner in the base frame, m; returns inside it are removed
    vehicle_box: np.ndarray | None = None

    def __post_init__(self) -> None:
        self._bin_point_dtype: np.dtype = KITTI_POINT_DTYPE
        if self.scan_paths[0].suffix.lower() == ".bin":
            self._bin_point_dtype = detect_point_dtype(self.scan_paths[0])
            for path in self.scan_paths:
                check_bin_size(path, self._bin_point_dtype)
        self.duration_ns = self.stamps_ns[-1] - self.stamps_ns[0]
        self.message_counts = Counter({_CLOUD_TOPIC: len(self.scan_paths)})
        if self.world_from_sensors is not None:
            self.message_counts[ODOMETRY_TOPIC] = len(self.scan_paths)
        if self.base_from_sensor is not None:
            self.message_counts[_STATIC_TF_TOPIC] = 1

    def read_records(self, topics: Collection[Topic]) -> Iterator[Record]:
        if _STATIC_TF_TOPIC in topics and self.base_from_sensor is not None:
            message = make_tf_message("base_link", _SENSOR_FRAME_ID, self.base_from_sensor)
            yield Record(_STATIC_TF_TOPIC, self.stamps_ns[0], message)
        for index, stamp_ns in enumerate(self.stamps_ns):
            if ODOMETRY_TOPIC in topics and self.world_from_sensors is not None:
                pose = self.world_from_sensors[index]
                message = make_odometry_message(stamp_ns, _SENSOR_FRAME_ID, pose)
                yield Record(ODOMETRY_TOPIC, stamp_ns, message)
            if _CLOUD_TOPIC in topics:
                message = make_cloud_message(stamp_ns, _SENSOR_FRAME_ID, self._read_points(index))
                yield Record(_CLOUD_TOPIC, stamp_ns, message)

    def _read_points(self, index: int) -> np.ndarray:
        points = read_scan(self.scan_paths[index], self._bin_point_dtype)
        if self.vehicle_box is None or self.base_from_sensor is None:
            return points
        is_inside = np.ones(len(points), bool)
        for (a, b, c, offset), lower, upper in zip(
            self.base_from_sensor[:3], *self.vehicle_box, strict=True
        ):
            coordinates = a * points["x"] + b * points["y"] + c * points["z"] + offset
            is_inside &= (lower <= coordinates) & (coordinates <= upper)
        return points[~is_inside]
