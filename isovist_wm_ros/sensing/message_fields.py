"""Standard ROS messages as dictionaries of their fields, which need no ROS.

An omitted field has its default value, and a numeric array is a NumPy array or a list.
`nodes.messages.to_message` converts them for rclpy; `recordings.messages.make_message` for bags.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.sensing.messages import SECOND_NS

Fields = dict[str, Any]

# The NumPy types of sensor_msgs/PointField's datatypes 1 to 10.
_POINT_FIELD_TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"]


def make_time(time_ns: int) -> Fields:
    """Return a builtin_interfaces/Time or Duration."""
    sec, nanosec = divmod(int(time_ns), SECOND_NS)
    return {"sec": sec, "nanosec": nanosec}


def make_header(stamp_ns: int, frame_id: str) -> Fields:
    return {"stamp": make_time(stamp_ns), "frame_id": frame_id}


def make_point(xyz: np.ndarray | Sequence[float]) -> Fields:
    """Return a geometry_msgs/Point or Vector3."""
    return dict(zip("xyz", map(float, xyz), strict=True))


def make_pose(pose: Pose) -> Fields:
    """Return a geometry_msgs/Pose. SciPy takes ten times as long for one rotation."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = pose[:3, :3].tolist()
    # Row i is the quaternion times 4 times its component i. The largest is the most precise.
    rows = (
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    )
    row = rows[max(range(4), key=lambda index: rows[index][index])]
    orientation = {name: value / math.hypot(*row) for name, value in zip("xyzw", row, strict=True)}
    return {"position": make_point(pose[:3, 3]), "orientation": orientation}


def make_transform(header: Fields, child_id: str, parent_from_child: Pose) -> Fields:
    """Return a geometry_msgs/TransformStamped."""
    pose = make_pose(parent_from_child)
    transform = {"translation": pose["position"], "rotation": pose["orientation"]}
    return {"header": header, "child_frame_id": child_id, "transform": transform}


def make_path(header: Fields, poses: Pose) -> Fields:
    return {"header": header, "poses": [{"header": header, "pose": make_pose(p)} for p in poses]}


def make_image(header: Fields, pixels: np.ndarray) -> Fields:
    """Return (H, W) float32 pixels as 32FC1, or (H, W, 3) uint8 pixels as rgb8."""
    return {
        "header": header,
        "height": pixels.shape[0],
        "width": pixels.shape[1],
        "encoding": "rgb8" if pixels.ndim == 3 else "32FC1",
        "step": pixels[0].nbytes,
        "data": np.ascontiguousarray(pixels).view(np.uint8),
    }


def make_cloud(header: Fields, points: np.ndarray, names: Sequence[str] = "xyz") -> Fields:
    """Return a PointCloud2 with one float32 field for each column of finite (N, C) `points`."""
    records = np.ascontiguousarray(points, np.float32).view([(name, "f4") for name in names])
    return make_record_cloud(header, records.ravel()) | {"is_dense": True}


def make_record_cloud(header: Fields, records: np.ndarray) -> Fields:
    """Return an unorganized PointCloud2 with the fields of a structured (N,) array."""
    records = np.ascontiguousarray(records, records.dtype.newbyteorder("<"))
    fields = []
    for name, (dtype, offset, *_) in (records.dtype.fields or {}).items():
        datatype = _POINT_FIELD_TYPES.index(dtype.str[1:]) + 1
        fields.append({"name": name, "offset": offset, "datatype": datatype, "count": 1})
    return {
        "header": header,
        "height": 1,
        "width": len(records),
        "fields": fields,
        "point_step": records.itemsize,
        "row_step": records.nbytes,
        "data": np.frombuffer(records, np.uint8),
    }


def make_occupancy_grid(
    header: Fields, origin: np.ndarray, resolution: float, cells: np.ndarray
) -> Fields:
    """Return a grid of `cells`, indexed [y, x], whose minimum corner is at the point `origin`."""
    info = {
        "map_load_time": header["stamp"],
        "resolution": float(resolution),
        "width": cells.shape[1],
        "height": cells.shape[0],
        "origin": {"position": make_point(origin)},
    }
    return {"header": header, "info": info, "data": cells}
