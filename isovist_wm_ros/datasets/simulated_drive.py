"""A simulated drive through traffic, written as a ROS 2 bag with ground truth."""

import csv
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.rosbag2 import Writer

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.recordings.messages import (
    load_typestore,
    make_cloud_message,
    make_odometry_message,
    make_tf_message,
)
from isovist_wm_ros.scenes import load_scene
from isovist_wm_ros.scenes.routes import (
    RouteSampler,
    compute_arc_lengths,
    find_walkable_streets,
    interpolate_rows,
)
from isovist_wm_ros.scenes.walks import Trajectory
from isovist_wm_ros.sensing.messages import SECOND_NS
from isovist_wm_ros.simulation.clutter import Clutter
from isovist_wm_ros.simulation.lidar_models import select_lidar_model
from isovist_wm_ros.simulation.motion_profiles import MotionProfile, simulate_trajectory
from isovist_wm_ros.simulation.scan_simulator import (
    SWEEP_DURATION_S,
    SimulatedScan,
    SimulatedScene,
    compute_sensor_poses,
    simulate_scans,
)
from isovist_wm_ros.simulation.traffic import Agent, sample_traffic

# On this drive, vehicles, cyclists and people pass close to the sensor.
DEFAULT_SCENE = "procedural:1000:grid"
DEFAULT_SEED = 1
DEFAULT_DURATION_S = 20.0
MAX_DURATION_S = 300.0  # about 2.2 GB with the default sensor

_START_STAMP_NS = 1000 * SECOND_NS  # a stamp of 0 means "latest" to TF
_POINT_DTYPE = np.dtype([("x", "f4"), ("y", "f4"), ("z", "f4"), ("moving", "u1")])
_BOX_COLUMNS = "scan_index track_id class x y z length width height yaw speed"


def write_simulated_drive(
    bag_directory: Path,
    scene_name: str = DEFAULT_SCENE,
    duration_s: float = DEFAULT_DURATION_S,
    seed: int = DEFAULT_SEED,
    sensor: str = "os1-64-wide",
) -> None:
    """Write a new bag with `/points` at 10 Hz, exact `/odom`, `/tf_static` and `boxes.tsv`.

    A slow car carries the sensor on streets, and a robot on free floor. The clouds' `moving` field
    is 1 on moving agents. A drive shorter than DEFAULT_DURATION_S is the start of that drive.
    """
    if not SWEEP_DURATION_S <= duration_s <= MAX_DURATION_S:
        raise InputError(
            f"a simulated drive lasts {SWEEP_DURATION_S:g} s to {MAX_DURATION_S:g} s, "
            f"got {duration_s:g} s"
        )
    if bag_directory.exists():
        raise InputError(f"{bag_directory} exists: choose a new directory for the bag")
    rng, scene = np.random.default_rng(seed), load_scene(scene_name)
    streets = find_walkable_streets(scene)
    sampler = RouteSampler(streets, scene.name)
    lidar_model = select_lidar_model(sensor, rng, sampler.is_on_free_floor)
    scan_count = round(duration_s / SWEEP_DURATION_S) + 1
    frame_count = max(scan_count, round(DEFAULT_DURATION_S / SWEEP_DURATION_S) + 1)
    # Each step is at most the platform's lowest speed per sweep, so that every sweep is a frame.
    profile = MotionProfile("car", 1.9, 0.3, frame_count)
    if sampler.is_on_free_floor:
        profile = MotionProfile("robot", 1.0, 0.05, frame_count)
    (route,) = sampler.sample_routes(rng, [profile.route_length], at_junction=True)
    walk = simulate_trajectory(scene, route, profile, rng)
    clutter = Clutter(scene, streets, [walk], rng)
    agents = sample_traffic(scene, clutter, walk, rng)
    scans = simulate_scans(
        SimulatedScene(scene, clutter, seed=seed), agents, lidar_model, walk, rng
    )
    _write_bag(bag_directory, walk, islice(scans, scan_count))
    _write_boxes(bag_directory / "boxes.tsv", agents, scan_count)


def _write_bag(directory: Path, walk: Trajectory, scans: Iterable[SimulatedScan]) -> None:
    base_from_sensor = np.eye(4)
    start = interpolate_rows(
        walk.arc_lengths[:1], compute_arc_lengths(walk.ground_path), walk.ground_path
    )
    base_from_sensor[2, 3] = walk.poses[0, 2, 3] - start[0, 2]
    odom_from_bases = compute_sensor_poses(walk) @ np.linalg.inv(base_from_sensor)
    typestore = load_typestore()
    connections: dict[str, Any] = {}

    def write_message(topic: str, stamp_ns: int, message: Any) -> None:
        type_name = message.__msgtype__
        if topic not in connections:
            connections[topic] = writer.add_connection(topic, type_name, typestore=typestore)
        writer.write(connections[topic], stamp_ns, typestore.serialize_cdr(message, type_name))

    with Writer(directory, version=8) as writer:
        mount = make_tf_message("base_link", "lidar", base_from_sensor)
        write_message("/tf_static", _START_STAMP_NS, mount)
        for scan, time_s, odom_from_base in zip(scans, walk.times, odom_from_bases, strict=False):
            stamp_ns = _START_STAMP_NS + round(time_s * SECOND_NS)
            points = np.rec.fromarrays([*scan.deskewed_points.T, scan.is_moving], _POINT_DTYPE)
            odometry = make_odometry_message(stamp_ns, "base_link", odom_from_base)
            write_message("/odom", stamp_ns, odometry)
            write_message("/points", stamp_ns, make_cloud_message(stamp_ns, "lidar", points))


def _write_boxes(path: Path, agents: list[Agent], scan_count: int) -> None:
    """Write each agent's box at each scan. A position is the box's center in the frame `odom`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t")
        writer.writerow(_BOX_COLUMNS.split())
        for scan_index in range(scan_count):
            for track_id, agent in enumerate(agents):
                center = agent.positions[scan_index] + (0, 0, agent.size[2] / 2)
                values = *center, *agent.size, agent.headings[scan_index], agent.speeds[scan_index]
                writer.writerow([scan_index, track_id, agent.class_name, *np.round(values, 3)])
