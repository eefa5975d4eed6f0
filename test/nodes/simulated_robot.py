"""A robot with a LiDAR in the box room, which feeds the real nodes."""

import numpy as np
from nav_msgs.msg import OccupancyGrid
from ros_client import cast_room_ranges, read_values
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage

from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.msg import Forecast, Isovist
from isovist_wm_ros.nodes import messages
from isovist_wm_ros.nodes.base import LATCHED_QOS, TF_STATIC_QOS
from isovist_wm_ros.sensing.messages import SECOND_NS, to_nanoseconds

NODE_NAMES = ("lidar_isovist", "predictor")
BASE_FROM_LIDAR = make_level_pose(0.5, 0.0, 1.0, np.pi / 2)
BEAMS = Grid(96, 1200, row_edges=np.radians(np.linspace(25, -25, 97))).directions.reshape(-1, 3)


class SimulatedRobot:
    """The constructor returns once the nodes are connected, and sends no scan."""

    def __init__(self, client, stamp_ns):
        self.client, self.stamp_ns = client, stamp_ns
        self.obstacle_bounds = None  # (2, 3) corners of a box in the room
        self.isovists = client.subscribe(Isovist, "isovist")
        self.forecasts = client.subscribe(Forecast, "forecast")
        self.cloud_publisher = client.create_publisher(PointCloud2, "points")
        self.tf_publisher = client.create_publisher(TFMessage, "/tf", subscriber_count=2)
        self._static_publisher = client.create_publisher(
            TFMessage, "/tf_static", TF_STATIC_QOS, subscriber_count=2
        )
        self.publish_static_tf(np.eye(4))
        client.wait_until(self._is_subscription_reliable)
        client.wait_for_discovery(*NODE_NAMES)
        client.wait_for_status(  # this client and the predictor
            "lidar_isovist", lambda status: read_values(status)["subscribers: isovist"] >= 2
        )

    def _is_subscription_reliable(self):
        subscriptions = self.client.node.get_subscriptions_info_by_topic("points")
        return [item.qos_profile.reliability.name for item in subscriptions] == ["RELIABLE"]

    def start_epoch(self):
        """Scan at the origin until the nodes have followed a jump of the stamps into the past."""
        while len(self.forecasts) < 5:
            self.publish_scan(np.eye(4))
            self.client.spin_for(0.1)
        self.run_scan()
        self.isovists[:] = [self.wait_for_output(self.isovists)]
        self.forecasts[:] = self.forecasts[-1:]

    def publish_static_tf(self, map_from_odom):
        links = [("base_link", "lidar", BASE_FROM_LIDAR), ("map", "odom", map_from_odom)]
        transforms = [
            messages.make_transform(messages.make_header(0, parent_id), child_id, pose)
            for parent_id, child_id, pose in links
        ]
        self._static_publisher.publish(TFMessage(transforms=transforms))
        self.client.spin_for(0.5)

    def simulate_cloud(self, room_from_base):
        """Advance the stamp by 0.1 s, and return the cloud at that stamp."""
        self.stamp_ns += SECOND_NS // 10
        room_from_lidar = room_from_base @ BASE_FROM_LIDAR
        position, directions = room_from_lidar[:3, 3], BEAMS @ room_from_lidar[:3, :3].T
        ranges = cast_room_ranges(position, directions)
        if self.obstacle_bounds is not None:
            slabs = (self.obstacle_bounds[:, None] - position) / directions
            entries, exits = slabs.min(axis=0).max(axis=1), slabs.max(axis=0).min(axis=1)
            ranges = np.where((entries > 0) & (entries < exits), entries, ranges)
        header = messages.make_header(self.stamp_ns, "lidar")
        return messages.make_cloud(header, BEAMS * ranges[:, None])

    def make_tf(self, odom_from_base):
        header = messages.make_header(self.stamp_ns, "odom")
        return TFMessage(transforms=[messages.make_transform(header, "base_link", odom_from_base)])

    def publish_scan(self, room_from_base, odom_from_room=None):
        cloud = self.simulate_cloud(room_from_base)
        odom_from_room = np.eye(4) if odom_from_room is None else odom_from_room
        self.tf_publisher.publish(self.make_tf(odom_from_room @ room_from_base))
        self.cloud_publisher.publish(cloud)

    def run_scan(self, x=0.0, y=0.0, heading=0.0):
        """Publish one scan, and return its forecast."""
        self.publish_scan(make_level_pose(x, y, 0, heading))
        return self.wait_for_output(self.forecasts)

    def wait_for_output(self, received):
        """Return the message in `received` that has the stamp of the latest scan."""
        return self.client.wait_until(
            lambda: [m for m in received if to_nanoseconds(m.header.stamp) == self.stamp_ns]
        )[-1]

    def wait_for_map(self):
        """Return the latest scan's bev/occupancy, as a late subscriber receives it."""
        grids = self.client.subscribe(OccupancyGrid, "bev/occupancy", LATCHED_QOS)
        return self.wait_for_output(grids)


def read_cells_at(grid, *points):
    info = grid.info
    origin_xy = np.array([info.origin.position.x, info.origin.position.y])
    x, y = ((np.array(points) - origin_xy) // info.resolution).astype(int).T
    return np.asarray(grid.data).reshape(info.height, info.width)[y, x].tolist()


def make_straight_path(frame_id, start, end):
    poses = [make_level_pose(x, y, 0) for x, y in np.linspace(start, end, 41)]
    return messages.make_path(messages.make_header(0, frame_id), poses)
