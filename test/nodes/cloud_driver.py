"""A LiDAR driver process that publishes 6.3 MB clouds at 5 Hz: cloud_driver.py RELIABILITY"""

import sys

import numpy as np
import rclpy
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage

from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.nodes import messages


def main(reliability):
    rclpy.init(args=[])
    node = rclpy.create_node("driver", namespace="large")
    qos = QoSProfile(depth=5, reliability=ReliabilityPolicy[reliability])
    cloud_publisher = node.create_publisher(PointCloud2, "points", qos)
    tf_publisher = node.create_publisher(TFMessage, "/tf", 100)
    directions = Grid(128, 1024).directions.reshape(-1, 3)
    points = directions * np.random.default_rng(0).uniform(5, 6, (len(directions), 1))
    names = [*"xyz", *(f"padding{index}" for index in range(9))]
    cloud = messages.make_cloud(
        messages.make_header(0, "lidar"), np.pad(points, [(0, 0), (0, 9)]), names
    )

    def publish_scan():
        header = messages.make_header(node.get_clock().now().nanoseconds, "odom")
        transform = messages.make_transform(header, "lidar", make_level_pose(0, 0, 1))
        tf_publisher.publish(TFMessage(transforms=[transform]))
        cloud.header.stamp = header.stamp
        cloud_publisher.publish(cloud)

    node.create_timer(0.2, publish_scan)
    rclpy.spin(node)


if __name__ == "__main__":
    main(sys.argv[1])
