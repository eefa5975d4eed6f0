"""Starting, stopping and restarting the nodes; and mesh_isovist in a box room."""

import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
from ros_client import ROOM_BOUNDS, TIMEOUT_S, RosClient, cast_room_isovist

pytest.importorskip("rclpy")

from diagnostic_msgs.msg import DiagnosticStatus
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import DescribeParameters, ListParameters
from sensor_msgs.msg import LaserScan

from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.msg import Forecast, Isovist
from isovist_wm_ros.nodes import launch_presets, messages
from isovist_wm_ros.nodes.demo.processes import run_nodes
from isovist_wm_ros.sensing.messages import SECOND_NS
from isovist_wm_ros.srv import ForecastPath

pytestmark = pytest.mark.usefixtures("ros")
CAPTURE_STDERR = {"stderr": subprocess.PIPE, "text": True}


@pytest.fixture(scope="module")
def room_path(tmp_path_factory):
    box = pytest.importorskip("trimesh").creation.box(bounds=ROOM_BOUNDS)
    box.invert()
    path = tmp_path_factory.mktemp("scene") / "room.ply"
    box.export(path)
    return str(path)


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [
        ({"min_range": "near"}, "min_range must be a valid number"),
        ({"input_timeout": -1}, "input_timeout must be greater than or equal to 0.01, got -1"),
        ({"self_box": [1, 2]}, "self_box"),
        ({"cloud_topics": "front lidar"}, "cloud_topics must be valid topic names"),
        ({"model": "missing.safetensors"}, "missing.safetensors"),
    ],
)
def test_invalid_parameter_stops_node_with_reason(parameters, reason):
    with run_nodes({"lidar_isovist": parameters}, **CAPTURE_STDERR) as processes:
        _, errors = processes["lidar_isovist"].communicate(timeout=TIMEOUT_S)
    assert processes["lidar_isovist"].returncode == 1
    assert reason in errors
    assert "Traceback" not in errors


def test_unknown_parameter_is_reported_with_closest_name():
    with run_nodes(
        {"lidar_isovist": {"minrange": 2.0, "deskew": False}}, **CAPTURE_STDERR
    ) as processes:
        line = next(line for line in processes["lidar_isovist"].stderr if "unknown" in line)
    assert line.endswith("unknown parameter 'minrange' is ignored; did you mean 'min_range'?\n")


def test_interrupt_during_startup_frees_shared_memory():
    with run_nodes({"predictor": {}}, **CAPTURE_STDERR) as processes:
        process, segments = processes["predictor"], []
        while not segments:
            time.sleep(0.1)
            mappings = psutil.Process(process.pid).memory_maps()
            segments = [m.path for m in mappings if m.path.startswith("/dev/shm/") and m.size > 1e7]
        time.sleep(0.3)  # rclpy's constructor creates the segment
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=TIMEOUT_S)
    assert (process.returncode, errors) == (0, "")  # it has not logged "ready"
    assert not any(Path(segment).exists() for segment in segments)


def test_parameters_are_described_and_wrong_cloud_type_is_diagnosed():
    with run_nodes({"lidar_isovist": {}}) as processes, RosClient("", processes) as client:
        assert "waiting for /points" in client.wait_for_status("lidar_isovist").message
        (endpoint,) = client.wait_until(
            lambda: client.node.get_subscriptions_info_by_topic("points")
        )
        assert endpoint.qos_profile.reliability.name == "BEST_EFFORT"

        names = client.call_service(ListParameters, "lidar_isovist/list_parameters").result.names
        declared = [name for name in names if not name.startswith(("use_sim", "start_type"))]
        response = client.call_service(
            DescribeParameters, "lidar_isovist/describe_parameters", names=declared
        )
        assert "self_box" in declared
        assert all(entry.description and entry.read_only for entry in response.descriptors)

        client.node.create_publisher(LaserScan, "points", 1)
        status = client.wait_for_status(
            "lidar_isovist", lambda s: s.level == DiagnosticStatus.ERROR
        )
        assert "sensor_msgs/msg/LaserScan, not PointCloud2" in status.message


def test_nodes_in_two_namespaces_restart_and_exit_cleanly(room_path):
    standing, following = (
        launch_presets.make_sim_preset(room_path),
        launch_presets.make_sim_preset(room_path, follow=True),
    )
    standing["mesh_isovist"]["pose"] = [3.0, -2.0, 0.0, 1.0]
    standing["predictor"]["input_timeout"] = 1
    processes_started = []
    with ExitStack() as cleanup:

        def start_node(preset, name, namespace):
            arguments = ["-r", f"__ns:=/{namespace}", "-r", "/tf:=tf"]
            process = cleanup.enter_context(
                run_nodes({name: preset[name]}, arguments, **CAPTURE_STDERR)
            )
            processes_started.append(process[name])
            return process[name]

        def interrupt(process):
            process.send_signal(signal.SIGINT)
            process.wait(TIMEOUT_S)

        def wait_for_next(received):
            received.clear()
            return one.wait_until(lambda: received)[-1]

        mesh = start_node(standing, "mesh_isovist", "one")
        predictor = start_node(standing, "predictor", "one")
        start_node(following, "mesh_isovist", "two")
        one, two = (cleanup.enter_context(RosClient(name)) for name in ("one", "two"))

        isovists, odometry = (
            two.subscribe(Isovist, "isovist"),
            two.create_publisher(Odometry, "odom"),
        )
        message = Odometry(
            header=messages.make_header(7 * SECOND_NS, "odom"), child_frame_id="base_link"
        )
        message.pose.pose = messages.make_pose(make_level_pose(-4, 1, 0, -2))
        two.wait_until(lambda: odometry.publish(message) or isovists)
        followed = messages.read_isovist(isovists[0])
        stationary = messages.read_isovist(wait_for_next(one.subscribe(Isovist, "isovist")))
        assert followed.stamp_ns == 7 * SECOND_NS
        for frame, pose in (
            (followed, make_level_pose(-4, 1, 1.6, -2)),
            (stationary, make_level_pose(3, -2, 1.6, 1)),
        ):
            np.testing.assert_allclose(frame.depth, cast_room_isovist(Grid(), pose), atol=1e-3)

        forecasts = one.subscribe(Forecast, "forecast")
        assert wait_for_next(forecasts).base_pose.position.x == 3
        interrupt(predictor)
        start_node(standing, "predictor", "one")
        one.spin_for(0.5)
        wait_for_next(forecasts)

        interrupt(mesh)
        one.wait_for_status("predictor", lambda status: status.level == DiagnosticStatus.STALE)
        path = messages.make_path(messages.make_header(0, "odom"), [np.eye(4)])
        assert "stale" in one.call_service(ForecastPath, "forecast_path", paths=[path]).message
        start_node(standing, "mesh_isovist", "one")
        wait_for_next(forecasts)

    for process in processes_started:
        assert (process.returncode, "Traceback" in process.stderr.read()) == (0, False)
