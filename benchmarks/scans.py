"""Simulated scans of any size, and bags of them, for benchmarks that need no real data."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from synthetic_recording import (
    ROS2,
    SECOND_NS,
    START_STAMP_NS,
    XYZ,
    make_beam_directions,
    make_point_records,
    write_bag,
)

from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.scenes import load_scene
from isovist_wm_ros.scenes.walks import city_walks

_SCAN_PERIOD_NS = SECOND_NS // 10
_SENSOR_HEIGHT_M = 1.6


def simulate_scans(
    beam_count: int, column_count: int, count: int = 30
) -> list[tuple[np.ndarray, Pose]]:
    """Return `count` pairs of (N, 3) sensor-frame points and `world_from_sensor`, 1 m apart.

    A beam that hits nothing returns from about 90 m, so that every scan has its full size. These
    ranges vary, because ScanPipeline removes misses that a driver has clamped to one range.
    """
    scene = load_scene("procedural:7:grid")
    world_from_start = city_walks(scene, 1, 2)[0][0]
    elevations_deg = np.linspace(-22.5, 22.5, beam_count)
    directions = make_beam_directions(elevations_deg, column_count).astype(np.float32)
    max_ranges = np.random.default_rng(0).normal(90, 0.05, len(directions)).astype(np.float32)
    scans = []
    for distance_m in range(count):
        world_from_sensor = world_from_start @ make_level_pose(distance_m, 0, 0)
        ranges = scene.cast(world_from_sensor[:3, 3], directions @ world_from_sensor[:3, :3].T)
        scans.append((directions * ranges.clip(max=max_ranges)[:, None], world_from_sensor))
    return scans


def write_drive_bag(path: Path, beam_count: int, column_count: int, scan_count: int) -> Path:
    """Write and return a 10 Hz bag, with per-point times, that goes back and forth on a street."""
    scans = simulate_scans(beam_count, column_count)
    scans += scans[-2:0:-1]
    point_times_s = np.linspace(0, 0.001, beam_count * column_count)
    base_from_sensor = make_level_pose(0, 0, _SENSOR_HEIGHT_M)

    def generate_messages() -> Iterator[tuple[str, int, Any]]:
        yield "/tf_static", START_STAMP_NS, ROS2.make_tf("base_link", "lidar", base_from_sensor)
        for index in range(scan_count + 1):
            stamp_ns = START_STAMP_NS + index * _SCAN_PERIOD_NS
            world_from_base = scans[index % len(scans)][1] @ np.linalg.inv(base_from_sensor)
            yield "/tf", stamp_ns, ROS2.make_tf("odom", "base_link", world_from_base, stamp_ns)
            if index:  # a driver publishes a cloud after its sweep ends
                points = scans[(index - 1) % len(scans)][0]
                records = make_point_records(points, [*XYZ, ("time", "f4")], time=point_times_s)
                cloud = ROS2.make_cloud(records, stamp_ns - _SCAN_PERIOD_NS)
                yield "/points", stamp_ns + 1000, cloud

    return write_bag(path, generate_messages())
