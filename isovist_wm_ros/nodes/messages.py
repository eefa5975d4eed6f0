"""Conversions between rclpy's messages and plain values."""

import array
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from geometry_msgs.msg import Pose as PoseMessage
from geometry_msgs.msg import TransformStamped
from nav_msgs.msg import Path
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header

from isovist_wm_ros import msg
from isovist_wm_ros.errors import InputError, PoseError, SensorDataError
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.frames import IsovistFrame, SensorView
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.planning.paths import PosePath
from isovist_wm_ros.runtime.outputs import isovists
from isovist_wm_ros.sensing import message_fields
from isovist_wm_ros.sensing.message_fields import Fields
from isovist_wm_ros.sensing.messages import to_nanoseconds, to_pose_matrices, to_pose_vector

MAX_PATH_POSES = 100_000


def import_message_type(type_name: str) -> Any:
    """Return rclpy's class for a name such as "nav_msgs/Path"."""
    package, name = type_name.split("/")
    return getattr(import_module(f"{package}.msg"), name)


def to_message(message_type: Any, source: Any) -> Any:
    """Return an rclpy message from a dictionary of its fields, or from a bag's message."""
    converters = _build_converters(message_type)
    if not isinstance(source, dict):
        source = {name: getattr(source, name) for name in converters}
    return message_type(**{name: converters[name](value) for name, value in source.items()})


@cache
def _build_converters(message_type: Any) -> dict[str, Callable[[Any], Any]]:
    """Return the function that converts a value to rclpy's type, for each field."""

    def build_converter(type_name: str, default: Any) -> Callable[[Any], Any]:
        if isinstance(default, array.array):
            return partial(_to_array_field, default.typecode)
        if isinstance(default, np.ndarray):
            return lambda values: np.ravel(values).astype(default.dtype)
        if "/" not in type_name:
            return lambda value: value
        item_type = import_message_type(type_name.removeprefix("sequence<").removesuffix(">"))
        if isinstance(default, list):
            return lambda items: [to_message(item_type, item) for item in items]
        return partial(to_message, item_type)

    defaults, type_names = message_type(), message_type.get_fields_and_field_types()
    return {name: build_converter(type_names[name], getattr(defaults, name)) for name in type_names}


def _to_array_field(typecode: str, values: np.ndarray) -> array.array:
    """Return an array field's value. rclpy validates any other type one element at a time."""
    field = array.array(typecode)
    field.frombytes(np.ascontiguousarray(values, typecode).reshape(-1).view(np.uint8).data)
    return field


def _bind_type(message_type: Any, make_fields: Callable[..., Fields]) -> Callable[..., Any]:
    return lambda *arguments: to_message(message_type, make_fields(*arguments))


make_header = _bind_type(Header, message_fields.make_header)
make_pose = _bind_type(PoseMessage, message_fields.make_pose)
make_transform = _bind_type(TransformStamped, message_fields.make_transform)
make_path = _bind_type(Path, message_fields.make_path)
make_cloud = _bind_type(PointCloud2, message_fields.make_cloud)
make_grid = _bind_type(msg.Grid, isovists.make_grid)
make_forecast = _bind_type(msg.Forecast, isovists.make_forecast)


def read_pose(message: PoseMessage) -> Pose:
    vector = np.array(to_pose_vector(message.position, message.orientation))
    if not (np.isfinite(vector).all() and vector[3:].any()):
        raise PoseError(f"a pose must be finite with a non-zero quaternion, got {vector.tolist()}")
    return to_pose_matrices(vector)


def read_path(message: Path) -> PosePath:
    if not 0 < len(message.poses) <= MAX_PATH_POSES:
        raise InputError(f"a path has 1 to {MAX_PATH_POSES} poses, got {len(message.poses)}")
    poses = (item.pose for item in message.poses)
    vectors = np.array([to_pose_vector(pose.position, pose.orientation) for pose in poses])
    x, y, z, w = vectors[:, 3:].T  # SciPy's Rotation rejects an unset, all-zero quaternion
    return PosePath(vectors[:, :3], np.arctan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z))


def read_grid(message: msg.Grid) -> Grid:
    return Grid(message.rows, message.cols, message.max_range, tuple(message.row_edges) or None)


def read_cells(values: array.array, grid: Grid) -> np.ndarray:
    """Return a (rows, cols) view of a row-major array field."""
    if len(values) != grid.rows * grid.cols:
        raise SensorDataError(f"{grid} has {grid.rows * grid.cols} cells, got {len(values)} values")
    return np.asarray(values).reshape(grid.shape)


def read_isovist(message: msg.Isovist) -> IsovistFrame:
    grid, view_count = read_grid(message.grid), len(message.view_poses)
    if len(message.view_depths) != view_count * len(message.depth):
        raise SensorDataError(
            f"view_depths must hold {view_count} images, got {len(message.view_depths)} values"
        )
    depth = read_cells(message.depth, grid)
    view_depths = np.asarray(message.view_depths).reshape(view_count, *grid.shape)
    return IsovistFrame(
        stamp_ns=to_nanoseconds(message.header.stamp),
        world_frame_id=message.header.frame_id,
        world_from_isovist=read_pose(message.pose),
        world_from_base=read_pose(message.base_pose),
        depth=depth,
        visible=read_cells(message.visible, grid).view(bool) if message.visible else None,
        epoch=message.epoch,
        views=tuple(map(SensorView, map(read_pose, message.view_poses), view_depths)),
    )
