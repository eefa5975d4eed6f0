"""Cloud topics of lidar_isovist: large clouds from another process, and several sensors."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from ros_client import RosClient, cast_room_ranges, read_values

pytest.importorskip("rclpy")

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import qos_profile_sensor_data
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import PointCloud2
from simulated_robot import BEAMS
from tf2_msgs.msg import TFMessage

from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.msg import Isovist
from isovist_wm_ros.nodes import messages
from isovist_wm_ros.nodes.base import TF_STATIC_QOS
from isovist_wm_ros.nodes.demo.processes import run_nodes
from isovist_wm_ros.nodes.middleware import PROFILE_PATH, get_profile_variable

pytestmark = pytest.mark.usefixtures("ros")


@contextmanager
def run_lidar_isovist(namespace, variables=None, **parameters):
    environment = os.environ | (variables or {})
    with (
        run_nodes(
            {"lidar_isovist": parameters}, ["-r", f"__ns:=/{namespace}"], env=environment
        ) as processes,
        RosClient(namespace, processes) as client,
    ):
        client.wait_for_status("lidar_isovist")
        yield client


@contextmanager
def run_driver(reliability, **variables):
    """Run cloud_driver.py with the default DDS settings, apart from `variables`."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, Path(__file__).with_name("cloud_driver.py"), reliability]
    with subprocess.Popen(
        command, env=environment | variables, stderr=subprocess.DEVNULL
    ) as driver:
        try:
            yield
        finally:
            driver.terminate()


@pytest.mark.parametrize("reliability", ["RELIABLE", "BEST_EFFORT"])
def test_large_clouds_arrive_with_default_settings(reliability):
    if reliability == "BEST_EFFORT" and int(Path("/proc/sys/net/core/rmem_max").read_text()) < 4e6:
        pytest.skip("net.core.rmem_max is too small for a cloud")
    with run_lidar_isovist("large") as client, run_driver(reliability):
        status = client.wait_for_status(
            "lidar_isovist", lambda s: read_values(s)["published"] >= 10
        )
        (subscription,) = client.node.get_subscriptions_info_by_topic("points")
    assert subscription.qos_profile.reliability.name == reliability
    assert read_values(status).get("dropped: lost in transport", 0) <= 3


def test_loss_of_large_clouds_is_diagnosed_with_working_remedy():
    """With this profile the node receives through the driver's shared memory, which overflows."""
    variable, value = get_profile_variable(), str(PROFILE_PATH)
    with run_lidar_isovist("large", {variable: value}) as client:
        with run_driver("BEST_EFFORT"):
            status = client.wait_for_status("lidar_isovist", lambda s: "lost" in s.message)
        assert status.level != DiagnosticStatus.OK
        assert status.message.endswith(f"the driver with {variable}={value}")
        expected_count = read_values(status)["published"] + 20
        with run_driver("BEST_EFFORT", **{variable: value}):
            client.wait_for_status("lidar_isovist", lambda s: s.message == "running")
            client.wait_for_status(
                "lidar_isovist", lambda s: read_values(s)["published"] >= expected_count
            )


@pytest.mark.parametrize(
    "parameters",
    [{"reliable": True}, {"qos_overrides./forced/points.subscription.reliability": "reliable"}],
)
def test_forced_reliability_with_best_effort_driver_is_diagnosed(parameters):
    with run_lidar_isovist("forced", **parameters) as client:
        client.node.create_publisher(PointCloud2, "points", qos_profile_sensor_data)
        status = client.wait_for_status(
            "lidar_isovist", lambda s: s.level == DiagnosticStatus.ERROR
        )
        assert "published with best effort" in status.message


def test_two_topics_in_tilted_odometry_frame_give_one_level_isovist():
    """The odometry frame is the first pose of the tilted front sensor, as in LiDAR odometry."""
    mounts = {"front": make_level_pose(0.5, 0, 1), "rear": make_level_pose(-0.5, 0, 0.6, np.pi)}
    mounts["front"][:3, :3] = Rotation.from_euler("y", 0.3).as_matrix()
    directions = BEAMS[BEAMS[:, 0] > 0][::3]
    with run_lidar_isovist("pair", cloud_topics="front, rear") as client:
        isovists = client.subscribe(Isovist, "isovist")
        static_messages = client.subscribe(TFMessage, "/tf_static", TF_STATIC_QOS)
        tf_publisher = client.create_publisher(TFMessage, "/tf")
        header = messages.make_header(0, "base_link")
        transforms = [messages.make_transform(header, *item) for item in mounts.items()]
        client.create_publisher(TFMessage, "/tf_static", TF_STATIC_QOS).publish(
            TFMessage(transforms=transforms)
        )
        publishers = {"front": client.create_publisher(PointCloud2, "front")}
        client.wait_for_status(
            "lidar_isovist", lambda s: s.message.endswith("nothing publishes /pair/rear")
        )
        publishers["rear"] = client.create_publisher(PointCloud2, "rear")

        def publish_scans():
            stamp_ns = client.node.get_clock().now().nanoseconds
            header = messages.make_header(stamp_ns, "odom")
            transform = messages.make_transform(header, "base_link", np.linalg.inv(mounts["front"]))
            tf_publisher.publish(TFMessage(transforms=[transform]))
            for name, mount in mounts.items():
                ranges = cast_room_ranges(mount[:3, 3], directions @ mount[:3, :3].T)
                header = messages.make_header(stamp_ns, name)
                publishers[name].publish(messages.make_cloud(header, directions * ranges[:, None]))
            client.spin_for(0.1)
            return [isovist for isovist in isovists if len(isovist.view_poses) == 2]

        frame = messages.read_isovist(client.wait_until(publish_scans)[-1])
        links = client.wait_until(
            lambda: [
                t for m in static_messages for t in m.transforms if t.header.frame_id == "odom"
            ]
        )
    assert links[-1].child_frame_id == frame.world_frame_id == "odom_level"
    np.testing.assert_allclose(frame.world_from_base[:3, 2], [0, 0, 1], atol=1e-6)
    heights = [view.world_from_isovist[2, 3] - frame.world_from_base[2, 3] for view in frame.views]
    assert sorted(heights) == pytest.approx([0.6, 1.0])
    finite_columns = np.isfinite(frame.depth).any(axis=0)
    assert finite_columns[:20].any() and finite_columns[500:520].any()  # behind and ahead
