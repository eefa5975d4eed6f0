"""A simulated spinning LiDAR in a box room, as ROS messages and bags."""

from dataclasses import dataclass, field

import numpy as np
from rosbags import rosbag1, rosbag2
from scipy.spatial.transform import Rotation

from isovist_wm_ros.recordings.messages import load_typestore

SECOND_NS = 10**9
START_STAMP_NS = 1_700_000_000 * SECOND_NS
ROOM = np.array([[-12.0, -8.0, 0.0], [20.0, 9.0, 6.0]])
DATATYPES = {"i1": 1, "u1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8}
XYZ = [("x", "f4"), ("y", "f4"), ("z", "f4")]


def make_pose(x=0.0, y=0.0, z=0.0, roll=0.0, pitch=0.0, yaw=0.0):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", [roll, pitch, yaw]).as_matrix()
    matrix[:3, 3] = x, y, z
    return matrix


def make_directions(elevation, azimuth):
    """Return (..., 3) unit vectors from angles in degrees."""
    elevation, azimuth = np.broadcast_arrays(np.radians(elevation), np.radians(azimuth))
    horizontal = np.cos(elevation)
    return np.stack(
        [horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.sin(elevation)], -1
    )


def make_beam_directions(elevations=None, firings=360):
    """Return (firings × beams, 3) directions in firing order."""
    elevations = np.linspace(-15.03, 15.07, 16) if elevations is None else elevations
    azimuths = 0.13 + np.arange(firings) * 360 / firings
    return make_directions(np.asarray(elevations), azimuths[:, None]).reshape(-1, 3)


def cast_room_ranges(origins, directions, room=ROOM):
    """Return the range [m] of each ray from inside the box `room`."""
    with np.errstate(divide="ignore"):
        return np.abs((np.where(directions > 0, room[1], room[0]) - origins) / directions).min(-1)


def measure_wall_distances(frame):
    """Return the (N,) distances [m] from the points of an IsovistFrame to the room's planes."""
    pose = frame.world_from_isovist
    points = frame.points @ pose[:3, :3].T + pose[:3, 3]
    return np.abs(points[:, None] - ROOM).min(axis=(1, 2))


@dataclass
class MessageBuilder:
    """Builds the messages of ROS 2, or of ROS 1."""

    ros1: bool = False

    def make(self, name, *fields):
        return load_typestore(self.ros1).types[name.replace("/", "/msg/")](*fields)

    def make_header(self, stamp, frame):
        time = self.make("builtin_interfaces/Time", *divmod(stamp, SECOND_NS))
        return self.make("std_msgs/Header", *[0] * self.ros1, time, frame)

    def make_cloud(self, records, stamp=START_STAMP_NS, frame="lidar", row_padding=0):
        """Return a PointCloud2 with the layout of the 1D or 2D structured array `records`."""
        records = np.atleast_2d(records)
        fields = [
            self.make("sensor_msgs/PointField", name, offset, DATATYPES[dtype.str[1:]], 1)
            for name, (dtype, offset) in records.dtype.fields.items()
        ]
        rows = np.frombuffer(records.tobytes(), np.uint8)
        rows = rows.reshape(len(records), records.shape[1] * records.itemsize)
        rows = np.pad(rows, [(0, 0), (0, row_padding)], constant_values=0x7F)
        is_bigendian = records.dtype[0].byteorder == ">"
        layout = *records.shape, fields, is_bigendian, records.itemsize, rows.shape[1]
        header = self.make_header(stamp, frame)
        return self.make("sensor_msgs/PointCloud2", header, *layout, rows.ravel(), True)

    def _make_pose_fields(self, matrix, position_type):
        rotation = Rotation.from_matrix(matrix[:3, :3]).as_quat()
        position = self.make(position_type, *matrix[:3, 3])
        return position, self.make("geometry_msgs/Quaternion", *rotation)

    def make_tf(self, parent, child, matrix, stamp=0):
        transform = self.make(
            "geometry_msgs/Transform", *self._make_pose_fields(matrix, "geometry_msgs/Vector3")
        )
        header = self.make_header(stamp, parent)
        stamped = self.make("geometry_msgs/TransformStamped", header, child, transform)
        return self.make("tf2_msgs/TFMessage", [stamped])

    def make_odometry(self, parent, child, matrix, stamp):
        pose = self.make(
            "geometry_msgs/Pose", *self._make_pose_fields(matrix, "geometry_msgs/Point")
        )
        zero = self.make("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
        twist = self.make("geometry_msgs/Twist", zero, zero)
        return self.make(
            "nav_msgs/Odometry",
            self.make_header(stamp, parent),
            child,
            self.make("geometry_msgs/PoseWithCovariance", pose, np.zeros(36)),
            self.make("geometry_msgs/TwistWithCovariance", twist, np.zeros(36)),
        )


ROS2 = MessageBuilder()


def make_point_records(points, dtype=XYZ, **columns):
    """Return a structured array with the (..., 3) `points` as x, y and z, and `columns`."""
    array = np.zeros(np.shape(points)[:-1], dtype)
    for name, values in {
        **dict(zip("xyz", np.moveaxis(points, -1, 0), strict=True)),
        **columns,
    }.items():
        array[name] = values
    return array


@dataclass
class SyntheticRecording:
    """A robot that crosses the room while it rotations. A sweep takes the 0.1 s after its stamp."""

    speed: float = 4.0
    turn_rate: float = 0.5
    mount: np.ndarray = field(default_factory=lambda: make_pose(0.4, 0.1, 1.5))
    directions: np.ndarray = field(default_factory=make_beam_directions)

    def get_base_pose(self, seconds):
        return make_pose(self.speed * seconds, yaw=self.turn_rate * seconds)

    def simulate_sweep(self, seconds, duration=0.1):
        """Return (N, 3) points in the sensor frame, and their (N,) times [s] after `seconds`."""
        times = np.linspace(0, duration, len(self.directions))
        rotations = Rotation.from_euler("z", self.turn_rate * (seconds + times[:, None]))
        origins = rotations.apply(self.mount[:3, 3]) + np.outer(seconds + times, [self.speed, 0, 0])
        ranges = cast_room_ranges(origins, rotations.apply(self.directions @ self.mount[:3, :3].T))
        return self.directions * ranges[:, None], times

    def generate_messages(
        self,
        scans=14,
        messages=ROS2,
        dtype=(*XYZ, ("time", "f4")),
        row_padding=0,
        poses="tf",
        prefix="",
        world=None,
        reframe=None,
        delays=(0.0, 0.0),
    ):
        """Return (topic, log time in ns, message) tuples, sorted by log time.

        `delays` are the latencies [s] of clouds and poses. `reframe` rotates the frame of the
        points without moving the sensor.
        """
        world, reframe = (np.eye(4) if m is None else m for m in (world, reframe))
        odom, base, lidar = (prefix + name for name in ("odom", "base_link", "lidar"))
        items = [
            (
                "/tf_static",
                START_STAMP_NS - SECOND_NS,
                messages.make_tf(base, lidar, self.mount @ reframe),
            )
        ]
        for pose_index in range(2 * scans + 1) if poses else ():
            stamp = START_STAMP_NS + pose_index * SECOND_NS // 20
            make = messages.make_tf if poses == "tf" else messages.make_odometry
            message = make(odom, base, world @ self.get_base_pose(pose_index / 20), stamp)
            items.append((f"/{poses}", stamp + int(delays[1] * SECOND_NS), message))
        for index in range(scans):
            stamp = START_STAMP_NS + index * SECOND_NS // 10
            points, times = self.simulate_sweep(index / 10)
            array = make_point_records(points @ reframe[:3, :3], list(dtype), time=times).reshape(
                -1, 16
            )
            cloud = messages.make_cloud(array, stamp, lidar, row_padding)
            items.append(("/points", stamp + int(delays[0] * SECOND_NS), cloud))
        return sorted(items, key=lambda item: item[1])


def write_bag(path, items, storage="MCAP", compression=None):
    """Write a ROS 1 bag if `path` ends in .bag, else a rosbag2 directory, and return `path`."""
    ros1 = path.suffix == ".bag"
    store = load_typestore(ros1)
    if ros1:
        writer = rosbag1.Writer(path)
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
        if compression:
            writer.set_compression(
                rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD
            )
    serialize, connections = store.serialize_ros1 if ros1 else store.serialize_cdr, {}
    with writer:
        for topic, log_time_ns, message in items:
            message_type = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message_type, typestore=store)
            writer.write(connections[topic], log_time_ns, serialize(message, message_type))
    return path
