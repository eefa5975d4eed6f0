"""The launch files, which need a sourced colcon install, and the demo command."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image, ImageSequence
from ros_client import RosClient, cast_room_ranges, measure_wall_distances, read_points

pytest.importorskip("rclpy")

from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.nodes import launch_presets, messages
from isovist_wm_ros.visualization.animation import TRACK_COLOR


@contextmanager
def launch_nodes(file_name, namespace, *arguments):
    pytest.importorskip("launch_ros")
    from ament_index_python.packages import get_package_share_path

    if not (get_package_share_path("isovist_wm_ros") / "launch").is_dir():
        pytest.skip("no colcon install is sourced")
    command = ["ros2", "launch", "isovist_wm_ros", file_name, f"namespace:={namespace}", *arguments]
    launch = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    try:
        with RosClient(namespace, {"launch": launch}) as client:
            yield client, client.subscribe(PointCloud2, "forecast/points", wait=False)
    finally:
        nodes = launch.children()
        launch.send_signal(signal.SIGINT)
        output = launch.communicate(timeout=30)[0]
        print(output)
    assert "Traceback" not in output and "has died" not in output
    assert not any(node.is_running() for node in nodes)


def test_robot_launch_remaps_driver_topic(ros):
    directions = Grid(40, 360, row_edges=tuple(np.linspace(0.4, -0.4, 41))).directions.reshape(
        -1, 3
    )
    pose = make_level_pose(0, 0, 1)
    points = directions * cast_room_ranges(pose[:3, 3], directions)[:, None]
    with launch_nodes("robot.launch.py", "launched_robot", "points:=/ouster/points") as (
        client,
        clouds,
    ):
        cloud_publisher = client.node.create_publisher(PointCloud2, "/ouster/points", 5)
        tf_publisher = client.node.create_publisher(TFMessage, "/tf", 100)

        def publish_scan():
            stamp_ns = client.node.get_clock().now().nanoseconds
            transform = messages.make_transform(
                messages.make_header(stamp_ns, "odom"), "lidar", pose
            )
            tf_publisher.publish(TFMessage(transforms=[transform]))
            cloud_publisher.publish(
                messages.make_cloud(messages.make_header(stamp_ns, "lidar"), points)
            )
            client.spin_for(0.2)
            return clouds

        client.wait_until(publish_scan)
    xyz = read_points(clouds[0])
    assert len(xyz) > 10_000 and np.median(measure_wall_distances(xyz)) < 0.1


def test_sim_launch_walks_a_city(ros):
    with launch_nodes("sim.launch.py", "launched_sim", "scene:=procedural:0") as (client, clouds):
        client.wait_until(lambda: len(clouds) >= 3)
    assert clouds[-1].width > 4000 and clouds[-1].data != clouds[0].data


def test_replay_launch_plays_a_bag(ros, shared_data):
    bag = shared_data / "lidar/opencalib_road"
    with launch_nodes("replay.launch.py", "launched_replay", f"bag:={bag}") as (client, clouds):
        client.wait_until(lambda: len(clouds) >= 3)
    assert clouds[-1].width > 20_000


def test_params_file_is_expanded_and_must_exist(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(InputError, match=r"robot\.yaml is not a file"):
        launch_presets.resolve_parameter_files("~/robot.yaml")
    (tmp_path / "robot.yaml").touch()
    assert launch_presets.resolve_parameter_files("~/robot.yaml") == [tmp_path / "robot.yaml"]


def test_replay_differs_from_robot_only_in_player_and_clock():
    replay = launch_presets.make_replay_preset("bag")
    for name, parameters in launch_presets.make_robot_preset().items():
        assert replay[name] == parameters | {"use_sim_time": True}


def run_demo_command(directory, *arguments):
    """Return the printed error of each method, and the animation's (N, H, W, 3) pixels."""
    command = [Path(sys.executable).with_name("isovist-wm"), "demo", *arguments, "--seconds", "5"]
    run = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    rows = [line.split("│")[1:3] for line in run.stdout.splitlines() if line.count("│") == 4]
    with Image.open(directory / "isovist_demo.gif") as animation:
        frames = [
            np.array(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(animation)
        ]
    return {name.strip(): float(value) for name, value in rows}, np.array(frames)


def count_frames_with_tracks(frames):
    return (np.abs(frames - TRACK_COLOR) < 30).all(axis=-1).any(axis=(1, 2)).sum()


def test_demo_prints_scores_and_writes_animation(ros, tmp_path):
    errors, frames = run_demo_command(tmp_path, launch_presets.DEMO_SCENE)
    assert errors["model"] < errors["reprojection"] < errors["copy last"]
    assert len(frames) > 3


def test_default_demo_tracks_simulated_traffic_and_removes_its_bag(ros, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    errors, frames = run_demo_command(tmp_path)
    assert errors["model"] < errors["copy last"]
    assert count_frames_with_tracks(frames) >= 2
    assert not list(tmp_path.glob("isovist-demo-*"))
