"""The ROS message types that recordings hold, and construction of such messages without ROS."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.sensing.message_fields import (
    Fields,
    make_header,
    make_pose,
    make_record_cloud,
    make_transform,
)

CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
ODOMETRY_TYPE = "nav_msgs/msg/Odometry"
TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


class Topic(NamedTuple):
    name: str
    type_name: str


ODOMETRY_TOPIC = Topic("/odom", ODOMETRY_TYPE)  # for poses that were not recorded as messages


class Record(NamedTuple):
    topic: Topic
    log_time_ns: int  # on the recorder's clock
    message: Any


class MessageReader(Protocol):
    """A recording in any file format, as ROS messages."""

    message_counts: Counter[Topic]  # without topics that have no message
    duration_ns: int  # on the recorder's clock

    @property
    def notes(self) -> list[str]:
        """What was assumed or left out so far."""

    def read_records(self, topics: Collection[Topic]) -> Iterator[Record]:
        """Yield the intact messages of `topics` in order of log time."""


@cache
def load_typestore(ros1: bool = False) -> Any:
    """Return the standard types. A bag needs no definitions, and its own cannot conflict."""
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    for name in set(TF_TYPES) - set(store.types):
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    return store


def register_package_types() -> None:
    """Add this package's messages to the ROS 2 typestore."""
    installed = _PACKAGE_DIRECTORY / "definitions"  # a checkout has them beside the package
    directory = installed if installed.exists() else _PACKAGE_DIRECTORY.parent / "msg"
    types: dict[str, Any] = {}
    for path in directory.glob("*.msg"):
        types |= get_types_from_msg(path.read_text("utf-8"), f"isovist_wm_ros/msg/{path.stem}")
    load_typestore().register(types)


def make_message(type_name: str, fields: Fields) -> Any:
    """Return a message of a type such as "nav_msgs/msg/Path". Omitted fields get ROS's defaults."""
    field_types, values = _get_field_types(type_name), _make_defaults(type_name).copy()
    for name, value in fields.items():
        values[name] = _convert_value(*field_types[name], value)
    return load_typestore().types[type_name](**values)


def make_odometry_message(stamp_ns: int, child_frame_id: str, odom_from_child: Pose) -> Any:
    """Return a nav_msgs/Odometry in the frame `odom`, with zero twist and covariances."""
    header, pose = make_header(stamp_ns, "odom"), {"pose": make_pose(odom_from_child)}
    fields = {"header": header, "child_frame_id": child_frame_id, "pose": pose}
    return make_message(ODOMETRY_TYPE, fields)


def make_tf_message(frame_id: str, child_frame_id: str, frame_from_child: Pose) -> Any:
    """Return a tf2_msgs/TFMessage with one static transform."""
    transform = make_transform(make_header(0, frame_id), child_frame_id, frame_from_child)
    return make_message(TF_TYPES[0], {"transforms": [transform]})


def make_cloud_message(stamp_ns: int, frame_id: str, points: np.ndarray) -> Any:
    """Return an unorganized sensor_msgs/PointCloud2 with the fields of a structured (N,) array."""
    return make_message(CLOUD_TYPE, make_record_cloud(make_header(stamp_ns, frame_id), points))


@cache
def _get_field_types(type_name: str) -> dict[str, tuple[Nodetype, Any]]:
    return dict(load_typestore().fielddefs[type_name][1])


@cache
def _make_defaults(type_name: str) -> Fields:
    """Return each field's default value, which all messages of the type share."""
    defaults: Fields = {}
    for name, (kind, details) in _get_field_types(type_name).items():
        if kind == Nodetype.BASE:
            defaults[name] = {"string": "", "bool": False}.get(details[0], 0)
        else:  # a nested message, or an array of `details[1]` items
            empty = {} if kind == Nodetype.NAME else [0] * details[1]
            defaults[name] = _convert_value(kind, details, empty)
    if type_name == "geometry_msgs/msg/Quaternion":  # the typestore omits declared defaults
        defaults["w"] = 1.0
    return defaults


def _convert_value(kind: Nodetype, details: Any, value: Any) -> Any:
    """Return a field's `value` in the form that rosbags serializes."""
    if kind == Nodetype.BASE:
        return value
    if kind == Nodetype.NAME:
        return make_message(details, value)
    item_kind, item_details = details[0]
    if item_kind == Nodetype.NAME or item_details[0] == "string":
        return [_convert_value(item_kind, item_details, item) for item in value]
    return np.ascontiguousarray(value, item_details[0]).ravel()
