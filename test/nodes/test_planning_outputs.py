"""The predictor's planning outputs over DDS, read as Nav2 reads them with config/nav2.yaml."""

import itertools
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ros_client import RosClient, cast_room_isovist, read_points
from ruamel.yaml import YAML

pytest.importorskip("nav2_msgs")

from nav2_msgs.msg import SpeedLimit
from nav_msgs.msg import OccupancyGrid
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import PointCloud2
from simulated_robot import SimulatedRobot, read_cells_at
from std_msgs.msg import Float32
from visualization_msgs.msg import MarkerArray

from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.msg import Isovist
from isovist_wm_ros.nodes import messages
from isovist_wm_ros.nodes.base import LATCHED_QOS
from isovist_wm_ros.nodes.demo.processes import run_nodes
from isovist_wm_ros.runtime.outputs.isovists import make_isovist
from isovist_wm_ros.sensing import ScanSettings
from isovist_wm_ros.sensing.messages import SECOND_NS

CONFIG_DIRECTORY = Path(__file__).parents[2] / "config"


def read_config(name):
    return YAML(typ="safe").load(CONFIG_DIRECTORY / name)


def get_nav2_parameters(*keys):
    parameters = read_config("nav2.yaml")
    for key in (*keys, "ros__parameters"):
        parameters = parameters[key]
    return parameters


def make_room_frame():
    pose = make_level_pose(0, 0, 1)
    return IsovistFrame(0, "odom", pose, np.eye(4), cast_room_isovist(Grid.lidar(), pose))


@pytest.fixture(scope="module")
def robot(ros):
    """It has driven to x = 4 m, toward a box whose face is at x = 6.5 m."""
    parameters = {"planning.max_speed": 2.5, "planning.scan_timeout": 600, "horizons": [2.0]}
    with (
        run_nodes({"lidar_isovist": {}, "predictor": parameters}) as processes,
        RosClient("", processes) as client,
    ):
        robot = SimulatedRobot(client, 100 * SECOND_NS)
        robot.obstacle_bounds = np.array([[6.5, -1, 0], [7, 1, 2]])
        for x in np.arange(0, 4.1, 0.25):
            robot.run_scan(x)
        yield robot


def receive_next(robot, message_type, topic, qos=10):
    received = robot.client.subscribe(message_type, topic, qos)
    robot.client.wait_until(lambda: robot.run_scan(4) and received)
    return received[-1]


def test_controller_receives_speed_that_stops_before_obstacle(robot):
    topic = get_nav2_parameters("controller_server")["speed_limit_topic"]
    limit, speed = (
        receive_next(robot, SpeedLimit, topic),
        receive_next(robot, Float32, "recommended_speed"),
    )
    assert 0 < 0.5 * speed.data + speed.data**2 / 2 < 2.5 - 0.4
    assert limit.percentage and limit.speed_limit == pytest.approx(100 * speed.data / 2.5, abs=3)
    reason, *_ = receive_next(robot, MarkerArray, "recommended_speed/markers").markers
    assert reason.text.startswith(f"{speed.data:.1f} m/s: ")


def test_obstacle_layer_marks_box_and_no_floor(robot):
    layer = get_nav2_parameters("local_costmap", "local_costmap")["isovist_layer"]
    source = layer["obstacles"]
    points = read_points(receive_next(robot, PointCloud2, source["topic"], qos_profile_sensor_data))
    is_marked = np.linalg.norm(points - (4, 0, 0), axis=1) < source["obstacle_max_range"]
    for limits in (layer, source):
        is_marked &= points[:, 2] >= limits["min_obstacle_height"]
        is_marked &= points[:, 2] <= limits["max_obstacle_height"]
    assert is_marked.sum() >= 10 and np.abs(points[is_marked, 0] - 6.5).max() < 0.21
    assert source["expected_update_rate"] > 0 and source["sensor_frame"] == "base_link"


def test_static_layer_receives_graded_cost_without_further_scan(robot):
    costmap = get_nav2_parameters("global_costmap", "global_costmap")
    assert costmap["rolling_window"] and not costmap["trinary_costmap"]
    grids = robot.client.subscribe(OccupancyGrid, costmap["cost_layer"]["map_topic"], LATCHED_QOS)
    grid = robot.wait_for_output(grids)
    free, obstacle, unobserved = read_cells_at(grid, (5, 3), (6.5, 0), (5, 15))
    assert (free, obstacle) == (0, 100) and 1 <= unobserved <= 98
    assert min(grid.data) == 0 and 99 not in grid.data


def test_collision_monitor_receives_every_scan_and_future_positions_of_person(robot):
    source = get_nav2_parameters("collision_monitor")["forecast"]
    assert receive_next(robot, PointCloud2, source["topic"], qos_profile_sensor_data).width == 0
    clouds = robot.client.subscribe(PointCloud2, source["topic"])
    robot.client.wait_until(lambda: robot.run_scan(4) and clouds)
    for y in np.arange(4.0, 2.0, -0.14):
        robot.obstacle_bounds = np.array([[1, y, 0], [1.4, y + 0.3, 1.75]])
        robot.run_scan(4)
    x, y, z = read_points(robot.wait_for_output(clouds)).T
    assert np.abs(x - 1.2).max() < 0.8 and y.min() == pytest.approx(-0.8, abs=0.6)
    assert (z > source["min_height"]).all() and (z < source["max_height"]).all()


def test_rviz_displays_only_published_topics(robot):
    displays = read_config("isovist.rviz")["Visualization Manager"]["Displays"]
    for topic in (display["Topic"] for display in displays):
        (publisher,) = robot.client.node.get_publishers_info_by_topic(topic["Value"])
        durability = topic["Durability Policy"].upper().replace(" ", "_")
        assert publisher.qos_profile.durability.name == durability


def test_shutdown_leaves_lowest_limit(robot):
    """The last test that uses `robot`."""
    limits = robot.client.subscribe(SpeedLimit, "speed_limit")
    robot.client.wait_until(lambda: robot.run_scan(4) and limits)
    assert robot.wait_for_output(limits).speed_limit > 1
    robot.client.processes["predictor"].send_signal(signal.SIGINT)
    robot.client.wait_until(lambda: limits[-1].speed_limit == 1)


@pytest.mark.parametrize("name", ["indoor_robot", "road_vehicle"])
def test_example_parameters_apply_and_missing_scans_give_lowest_speed(ros, name):
    document = read_config(f"{name}.yaml")
    ScanSettings(**document["/**/lidar_isovist"]["ros__parameters"])
    expected = document["/**/predictor"]["ros__parameters"]
    arguments = ["-r", f"__ns:=/{name}", "--params-file", str(CONFIG_DIRECTORY / f"{name}.yaml")]
    with run_nodes({"predictor": {}}, arguments) as processes, RosClient(name, processes) as client:
        speeds = client.subscribe(Float32, "recommended_speed")
        limits = client.subscribe(SpeedLimit, "speed_limit")
        response = client.call_service(GetParameters, "predictor/get_parameters", names=[*expected])
        assert list(map(parameter_value_to_python, response.values)) == [*expected.values()]
        client.wait_until(lambda: speeds and limits)
        assert (speeds[-1].data, limits[-1].speed_limit) == (0, 1)

        publisher, frame = client.create_publisher(Isovist, "isovist"), make_room_frame()
        for stamp_ns in itertools.count(SECOND_NS, SECOND_NS // 10):
            publisher.publish(
                messages.to_message(
                    Isovist, make_isovist(replace(frame, stamp_ns=stamp_ns), Grid.lidar())
                )
            )
            client.spin_for(0.2)
            if any(speed.data for speed in speeds):
                break
        client.wait_until(lambda: (speeds[-1].data, limits[-1].speed_limit) == (0, 1))


def test_nav2_msgs_is_needed_only_with_max_speed(ros):
    script = (
        "import runpy, sys; sys.modules['nav2_msgs'] = None; "
        "runpy.run_module('isovist_wm_ros.nodes', run_name='__main__')"
    )
    command = [sys.executable, "-c", script, "predictor", "--ros-args", "-r", "__ns:=/bare"]
    options = {"stderr": subprocess.PIPE, "text": True}
    refused = subprocess.run([*command, "-p", "planning.max_speed:=1.0"], timeout=120, **options)
    assert refused.returncode and "needs the package nav2_msgs" in refused.stderr
    with subprocess.Popen(command, **options) as process:
        is_ready = any("ready" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
    assert is_ready
