"""Selection of a bag's cloud, TF and odometry topics."""

import re
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from isovist_wm_ros.errors import FileFormatError, InputError
from isovist_wm_ros.recordings.messages import (
    CLOUD_TYPE,
    ODOMETRY_TYPE,
    TF_TYPES,
    MessageReader,
    Topic,
)
from isovist_wm_ros.sensing.messages import SECOND_NS, normalize_frame_id, to_nanoseconds
from isovist_wm_ros.sensing.pose_buffer import PoseBuffer
from isovist_wm_ros.sensing.pose_resolver import is_fixed_frame

_BODY_FRAME_NAMES = ("base_link", "base_footprint", "body")
_MIN_SENSOR_DISTANCE_M = 0.05  # closer frames belong to one sensor, as os_sensor and os_lidar do
_MAX_LATENCY_DIFFERENCE_NS = 5 * SECOND_NS  # a larger one means that a sensor has its own clock
_OTHER_SENSOR_WORDS = re.compile(
    r"radar|sonar|doppler|\brcs\b|camera|optical|/depth", re.IGNORECASE
)
_REPLAY_HINT = "Play the bag through the driver ({}) and record the clouds that it publishes"
_DRIVER_HINTS = {
    "CustomMsg": "Set xfer_format = 0 in the Livox driver, so that it publishes PointCloud2",
    "VelodyneScan": _REPLAY_HINT.format("velodyne_pointcloud's transform node, or Nebula"),
    "PacketMsg": _REPLAY_HINT.format("ouster_ros's replay launch file"),
    "PandarScan": _REPLAY_HINT.format("Hesai's, or Nebula"),
    "UdpFrame": _REPLAY_HINT.format("Hesai's"),
    "RslidarPacket": _REPLAY_HINT.format("rslidar_sdk"),
    "LaserScan": "Convert it with pointcloud_to_laserscan's laserscan_to_pointcloud_node",
}


@dataclass(frozen=True, eq=False)
class CloudStream:
    """A PointCloud2 topic, described by its first message."""

    topic: Topic
    first_cloud: Any
    first_log_time_ns: int

    @property
    def frame_id(self) -> str:
        return normalize_frame_id(self.first_cloud.header.frame_id)

    @property
    def latency_ns(self) -> int:
        return self.first_log_time_ns - to_nanoseconds(self.first_cloud.header.stamp)

    @property
    def is_lidar(self) -> bool:
        """False if the topic, the frame or a field is named as a radar's or a camera's."""
        field_names = [field.name for field in self.first_cloud.fields]
        return not _OTHER_SENSOR_WORDS.search(
            " ".join([self.topic.name, self.frame_id, *field_names])
        )


def get_driver_hint(type_name: str) -> str | None:
    """Return how to obtain PointCloud2 from a LiDAR that publishes `type_name`, if known."""
    return _DRIVER_HINTS.get(type_name.rpartition("/")[2])


def _read_first_message(reader: MessageReader, topic: Topic) -> Any:
    """Return the first intact message on `topic`, or None."""
    return next((record.message for record in reader.read_records([topic])), None)


def list_cloud_streams(
    reader: MessageReader, requested_names: list[str], odom_frame: str
) -> list[CloudStream]:
    """Return the requested cloud topics, or all of them, with the best sensor topic first.

    LiDARs precede radars and cameras, which precede maps and registered clouds. Ties are broken by
    the total number of points.
    """
    topics = [topic for topic in reader.message_counts if topic.type_name == CLOUD_TYPE]
    if not topics:
        raise InputError(_describe_missing_clouds(reader))
    topics_by_name = {topic.name.lstrip("/"): topic for topic in topics}
    for name in requested_names:
        if name.lstrip("/") not in topics_by_name:
            choices = ", ".join(f"--topic {topic.name}" for topic in topics)
            raise InputError(f"the bag has no clouds on {name}; choose from {choices}")
    topics = list(dict.fromkeys(topics_by_name[n.lstrip("/")] for n in requested_names)) or topics
    streams = [
        CloudStream(record.topic, record.message, record.log_time_ns)
        for topic in topics
        for record in islice(reader.read_records([topic]), 1)
    ]
    if not streams:
        raise FileFormatError("; ".join(["the bag has no intact cloud", *reader.notes]))
    if len(streams) == 1:
        return streams
    odometry = _read_first_odometry(reader).values()
    fixed_frame_ids = {odom_frame, *(normalize_frame_id(m.header.frame_id) for m in odometry)} - {
        ""
    }

    def rank_stream(stream: CloudStream) -> tuple[bool, bool, int]:
        is_fixed = is_fixed_frame(stream.frame_id) or stream.frame_id in fixed_frame_ids
        point_count = stream.first_cloud.height * stream.first_cloud.width
        return not is_fixed, stream.is_lidar, reader.message_counts[stream.topic] * point_count

    return sorted(streams, key=rank_stream, reverse=True)


def select_fused_streams(
    streams: list[CloudStream], static_tf: PoseBuffer, base_frame: str
) -> list[CloudStream]:
    """Return the first of `streams` and those of other LiDARs on the same robot and clock.

    A cloud in the robot's own frame is assumed to merge its sensors' clouds already.
    """
    reference, *others = streams
    selected = [reference]
    rigid_frame_ids = static_tf.list_connected_frames(reference.frame_id)

    def is_merged(stream: CloudStream) -> bool:
        is_base = stream.frame_id.rpartition("/")[2] in _BODY_FRAME_NAMES
        return is_base or stream.frame_id == normalize_frame_id(base_frame) != ""

    def is_same_sensor(a: CloudStream, b: CloudStream) -> bool:
        # Livox units share a frame, and their topics differ only in the IP address.
        if re.sub(r"\d+", "0", a.topic.name) == re.sub(r"\d+", "0", b.topic.name):
            return False
        offset_m = static_tf.lookup(a.frame_id, b.frame_id)[:3, 3]
        return bool(np.linalg.norm(offset_m) < _MIN_SENSOR_DISTANCE_M)

    for stream in others:
        if (
            stream.is_lidar
            and not (is_merged(reference) or is_merged(stream))
            and stream.frame_id in rigid_frame_ids
            and abs(stream.latency_ns - reference.latency_ns) < _MAX_LATENCY_DIFFERENCE_NS
            and not any(is_same_sensor(stream, other) for other in selected)
        ):
            selected.append(stream)
    return selected


def select_tf_topics(reader: MessageReader, cloud_topic_name: str) -> list[Topic]:
    """Return the TF topics, without those in the namespace of another robot than the clouds'."""
    topics = [topic for topic in reader.message_counts if topic.type_name in TF_TYPES]
    namespaces = {topic.name.lstrip("/").rpartition("/")[0] for topic in topics} - {""}
    own = {name for name in namespaces if cloud_topic_name.lstrip("/").startswith(f"{name}/")}
    if len(namespaces) > 1 and not own:
        raise InputError(
            f"the bag has TF for {' and '.join(sorted(namespaces))}, and {cloud_topic_name} is in "
            "none of these namespaces. Choose a robot's clouds with --topic, or remove the other TF"
        )
    excluded_prefixes = tuple(f"{name}/" for name in namespaces - own) if own else ()
    return [topic for topic in topics if not topic.name.lstrip("/").startswith(excluded_prefixes)]


def rank_odometry_topics(
    reader: MessageReader, cloud_topic_name: str, odom_frame: str
) -> list[tuple[Topic, Any]]:
    """Return the odometry topics with their first messages, best first.

    The criteria, in order: a continuous frame, the clouds' namespace, a filter's output, the rate.
    """

    def rank_topic(topic: Topic) -> tuple[bool, bool, bool, int]:
        frame_id = normalize_frame_id(first_messages[topic].header.frame_id)
        is_continuous = frame_id.endswith(odom_frame or "odom")
        is_same_robot = _get_root_namespace(topic.name) == _get_root_namespace(cloud_topic_name)
        return is_continuous, is_same_robot, "filtered" in topic.name, reader.message_counts[topic]

    first_messages = _read_first_odometry(reader)
    return [(t, first_messages[t]) for t in sorted(first_messages, key=rank_topic, reverse=True)]


def _read_first_odometry(reader: MessageReader) -> dict[Topic, Any]:
    topics = [topic for topic in reader.message_counts if topic.type_name == ODOMETRY_TYPE]
    return {topic: message for topic in topics if (message := _read_first_message(reader, topic))}


def _get_root_namespace(topic_name: str) -> str:
    return topic_name.lstrip("/").split("/")[0]


def _describe_missing_clouds(reader: MessageReader) -> str:
    topics = list(reader.message_counts)
    for short_type_name, hint in _DRIVER_HINTS.items():
        for name, type_name in topics:
            if type_name.endswith(f"/{short_type_name}"):
                return f"the bag has no PointCloud2, only {type_name} on {name}. {hint}"
    listing = ", ".join(f"{name} ({type_name})" for name, type_name in topics)
    advice = "; ".join(reader.notes) or "Record the LiDAR driver's cloud topic"
    return f"the bag has no PointCloud2; it holds {listing}. {advice}"
