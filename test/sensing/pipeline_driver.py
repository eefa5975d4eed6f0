"""Messages for a ScanPipeline, as the (topic, log time, message) items of SyntheticRecording."""

import numpy as np
from synthetic_recording import (
    ROS2,
    SECOND_NS,
    START_STAMP_NS,
    cast_room_ranges,
    make_beam_directions,
    make_point_records,
    make_pose,
)

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.sensing import ScanPipeline, ScanSettings

GRID = Grid()
PERIOD_NS = SECOND_NS // 10
DIRECTIONS = make_beam_directions()
SPHERE = 5 * DIRECTIONS


def run_pipeline(items, pipeline=None, **settings):
    """Return the frames that are ready after each message, and the pipeline."""
    pipeline, frames = pipeline or ScanPipeline(GRID, ScanSettings(**settings)), []
    for topic, _, message in items:
        if topic.endswith("/points"):
            pipeline.add_cloud(message, topic)
        elif topic == "/odom":
            pipeline.add_odometry(message)
        else:
            pipeline.add_tf(message, static=topic == "/tf_static")
        frames += iter(pipeline.poll, None)
    return frames, pipeline


def to_stamp_ns(index):
    """Return the stamp of scan `index`, which may be a fraction."""
    return START_STAMP_NS + round(index * PERIOD_NS)


def list_indices(frames):
    return [(frame.stamp_ns - START_STAMP_NS) / PERIOD_NS for frame in frames]


def list_epochs(frames):
    return [frame.epoch for frame in frames]


def remove_topic(topic, items):
    return [item for item in items if item[0] != topic]


def make_tf_item(parent, child, pose, index=None):
    """Return a transform at the stamp of scan `index`, or a static one."""
    topic = "/tf_static" if index is None else "/tf"
    return topic, 0, ROS2.make_tf(parent, child, pose, to_stamp_ns(index or 0))


def make_odometry_item(parent, child, pose, index):
    return "/odom", 0, ROS2.make_odometry(parent, child, pose, to_stamp_ns(index))


def make_cloud_item(index, points=SPHERE, frame="lidar", topic="/points"):
    records = points if points.dtype.names else make_point_records(points)
    return topic, 0, ROS2.make_cloud(records, to_stamp_ns(index), frame)


def make_step_items(poses, start=0):
    """Return a mount, and for each of `poses` a transform and a cloud with the same stamp."""
    items = [make_tf_item("base_link", "lidar", make_pose(z=1))]
    for index, pose in enumerate(poses, start):
        items += [make_tf_item("odom", "base_link", pose, index), make_cloud_item(index)]
    return items


def simulate_points(room_from_sensor, directions=DIRECTIONS):
    """Return the (N, 3) noise-free returns from the room, in the sensor frame."""
    rays = directions @ room_from_sensor[:3, :3].T
    return directions * cast_room_ranges(room_from_sensor[:3, 3], rays)[:, None]


def apply_transform(transform, points):
    return points @ transform[:3, :3].T + transform[:3, 3]


def assert_same_depth(actual, expected):
    """Allow for the few points that rounding moves into a neighboring cell."""
    assert np.isclose(actual, expected, atol=1e-3, equal_nan=True).mean() > 0.995
