import sqlite3
import sys
import tracemalloc
from contextlib import closing
from itertools import islice

import numpy as np
import pytest
from synthetic_recording import (
    ROS2,
    SECOND_NS,
    START_STAMP_NS,
    MessageBuilder,
    SyntheticRecording,
    make_beam_directions,
    make_point_records,
    make_pose,
    write_bag,
)

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.isovist import Grid, compute_relative_pose
from isovist_wm_ros.recordings import Recording, is_recording
from isovist_wm_ros.sensing import ScanSettings

GRID = Grid()
DRIVE = SyntheticRecording()
ROS1 = MessageBuilder(ros1=True)


def find_file(path, pattern):
    return next(path.glob(pattern))


def write_split_bag(path, suffix, messages=ROS2):
    """Write two storage files and no metadata.yaml, as a killed recorder leaves them."""
    items, directory = DRIVE.generate_messages(6, messages), path / "parts"
    directory.mkdir(parents=True)
    for index, part in (9, items[:8]), (10, items[8:]):
        written = write_bag(path / f"{index}{suffix if messages.ros1 else ''}", part)
        file = written if messages.ros1 else find_file(written, f"*{suffix}")
        file.rename(directory / f"run_{index}{suffix}")
    return directory


def write_drive(path, **options):
    return write_bag(path, DRIVE.generate_messages(6, **options))


def write_drive_with_static_tf_last(path):
    static, *rest = DRIVE.generate_messages(6)
    return write_bag(path, [*rest, ("/tf_static", START_STAMP_NS + 9 * SECOND_NS, static[2])])


BAG_WRITERS = {
    "sqlite": lambda path: write_bag(path, DRIVE.generate_messages(6), "SQLITE3"),
    "one mcap file": lambda path: find_file(write_drive(path), "*.mcap"),
    "one db3 file": lambda path: find_file(
        write_bag(path, DRIVE.generate_messages(6), "SQLITE3"), "*.db3"
    ),
    "compressed files": lambda path: write_bag(path, DRIVE.generate_messages(6), "SQLITE3", "FILE"),
    "compressed messages": lambda path: write_bag(
        path, DRIVE.generate_messages(6), "SQLITE3", "MESSAGE"
    ),
    "compressed chunks": lambda path: write_bag(
        path, DRIVE.generate_messages(6), "MCAP", "STORAGE"
    ),
    "ros 1": lambda path: write_bag(
        path.with_suffix(".bag"), DRIVE.generate_messages(6, ROS1), None, "LZ4"
    ),
    "split ros 1": lambda path: write_split_bag(path, ".bag", ROS1),
    "split mcap": lambda path: write_split_bag(path, ".mcap"),
    "static transform last": write_drive_with_static_tf_last,
    "odometry": lambda path: write_drive(path, poses="odom"),
    "late clouds": lambda path: write_drive(path, delays=(0.7, 0)),
    "late poses": lambda path: write_drive(path, delays=(0, 3)),
    "leading slash": lambda path: write_drive(path, prefix="/"),
    "utm": lambda path: write_drive(path, world=make_pose(456_789, 5_432_109, 300, yaw=1)),
    "turned mount": lambda path: write_drive(path, reframe=make_pose(roll=np.pi, yaw=0.7)),
    "big-endian doubles": lambda path: write_drive(
        path, dtype=[(name, ">f8") for name in ("time", "z", "y", "x")], row_padding=5
    ),
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return list(Recording(write_drive(tmp_path_factory.mktemp("bags") / "plain")).read_frames(GRID))


@pytest.mark.parametrize("variant", BAG_WRITERS)
def test_recording_variants_give_identical_frames(variant, reference, tmp_path):
    path = BAG_WRITERS[variant](tmp_path / "bag")
    assert is_recording(path)
    frames = list(Recording(path).read_frames(GRID))
    assert len(frames) == len(reference) == 6
    for actual, expected in zip(frames, reference, strict=True):
        assert (actual.stamp_ns, actual.epoch) == (expected.stamp_ns, 0)
        np.testing.assert_allclose(actual.points, expected.points, atol=1e-4)
        assert np.isclose(actual.depth, expected.depth, atol=1e-4, equal_nan=True).mean() > 0.999
        np.testing.assert_allclose(
            compute_relative_pose(frames[0].world_from_isovist, actual.world_from_isovist),
            compute_relative_pose(reference[0].world_from_isovist, expected.world_from_isovist),
            atol=1e-6,
        )


def test_memory_does_not_grow_with_the_bag(tmp_path):
    def measure_peak_bytes(scans):
        path = write_bag(
            tmp_path / str(scans), SyntheticRecording(speed=0.1).generate_messages(scans), "SQLITE3"
        )
        tracemalloc.start()
        assert sum(1 for _ in Recording(path).read_frames(GRID)) == scans
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(2)  # loads the kernels
    assert (
        measure_peak_bytes(220) - measure_peak_bytes(20) < 0.2 * 200 * 16 * 360 * 16
    )  # a fifth of the added points' bytes


def test_split_file_without_static_tf_requires_mount(tmp_path):
    part = write_split_bag(tmp_path, ".mcap") / "run_10.mcap"
    with pytest.raises(InputError, match=r"'base_link' to 'lidar'.*--mount"):
        Recording(part)
    assert list(Recording(part, ScanSettings(mount=(0.4, 0.1, 1.5, 0, 0, 0))).read_frames(GRID))


def test_poses_on_another_clock_are_reported_with_both_times(tmp_path):
    items = DRIVE.generate_messages(3, poses="odom")
    for topic, _, message in items:
        if topic == "/points":
            message.header.stamp.sec = 3484
    with pytest.raises(InputError, match=r"3484\.\d+ s.*1700000000\.\d+ s.*TIME_FROM_ROS_TIME"):
        list(Recording(write_bag(tmp_path / "bag", items)).read_frames(GRID))


def test_livox_custom_message_error_names_driver_setting(tmp_path):
    items = [("/livox/lidar", START_STAMP_NS, ROS2.make("std_msgs/Empty"))]
    path = write_bag(tmp_path / "bag", items, "SQLITE3")
    with closing(sqlite3.connect(find_file(path, "*.db3"))) as database, database:
        database.execute("UPDATE topics SET type = 'livox_ros_driver2/msg/CustomMsg'")
    with pytest.raises(InputError, match=r"CustomMsg on /livox/lidar.*xfer_format = 0"):
        Recording(path)


def test_other_files_are_not_bags(tmp_path):
    (tmp_path / "scan.pcd").touch()
    for path in tmp_path, tmp_path / "scan.pcd":
        assert not is_recording(path)
        with pytest.raises(InputError, match="not a bag"):
            Recording(path)


def test_missing_kiss_icp_error_names_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "kiss_icp.config", None)
    with pytest.raises(InputError, match="pip install kiss-icp"):
        list(Recording(write_drive(tmp_path / "bag", poses=None)).read_frames(GRID))


def test_estimated_poses_match_recorded_poses(shared_data):
    pytest.importorskip("kiss_icp")
    bags = [
        Recording(shared_data / "lidar/opencalib_road", estimate_poses=e) for e in (False, True)
    ]
    assert "KISS-ICP" in bags[1].notes[0]
    motions = []
    for bag in bags:
        start, end = islice(bag.read_frames(GRID), 5, 21, 15)
        motions.append(compute_relative_pose(start.world_from_isovist, end.world_from_isovist))
    assert np.linalg.norm(motions[0][:3, 3]) > 4
    np.testing.assert_allclose(*motions, atol=0.25)


@pytest.mark.parametrize(
    ("name", "scans"),
    [("opencalib_road", 177), ("balm_handheld", 177), ("livox_mid100_keyframes", 11)],
)
def test_real_drives_yield_all_scans_in_one_epoch(name, scans, shared_data):
    bag = Recording(shared_data / "lidar" / name)
    assert [scan.epoch for scan in bag.read_frames(GRID)] == [0] * scans
    assert bag.notes == []


@pytest.mark.parametrize(
    ("name", "topic", "scans"),
    [
        ("ouster_os1_ros1_profile.mcap", "/os1_cloud_node/points", 2),
        ("luminar_ros1.bag", "/luminar_pointcloud", 5),
        ("sick_lms1xx_rms1xxx.bag", "/cloud", 89),
    ],
)
def test_vendor_bags_without_poses_are_read(name, topic, scans, shared_data):
    pytest.importorskip("kiss_icp")
    bag = Recording(shared_data / "lidar/vendor" / name)
    frames = list(bag.read_frames(GRID))
    assert (bag.topic, len(frames)) == (topic, scans)
    assert all(np.isfinite(scan.depth).sum() > 50 for scan in frames)
    assert any("KISS-ICP" in note for note in bag.notes)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("ouster_raw_packets.bag", "PacketMsg.*ouster_ros"),
        ("velodyne_vlp16_raw_packets", "VelodyneScan.*velodyne_pointcloud"),
    ],
)
def test_raw_packet_error_names_decoding_driver(name, pattern, shared_data):
    with pytest.raises(InputError, match=pattern):
        Recording(shared_data / "lidar/vendor" / name)


def test_bag_without_type_definitions_is_read(tmp_path):
    path = write_bag(tmp_path / "bag", DRIVE.generate_messages(2), "SQLITE3")
    with closing(sqlite3.connect(find_file(path, "*.db3"))) as database, database:
        database.execute("DROP TABLE message_definitions")
        database.execute("UPDATE schema SET schema_version = 3")
    assert len(list(Recording(path).read_frames(GRID))) == 2


@pytest.mark.parametrize("poses", ["tf", "odom"])
@pytest.mark.parametrize(("robot", "speed"), [("one", 4.0), ("two", -2.0)])
def test_each_of_two_robots_gets_its_own_poses(poses, robot, speed, tmp_path):
    items = [
        (f"/{name}{topic}", *rest)
        for name, robot_speed in (("one", 4.0), ("two", -2.0))
        for topic, *rest in SyntheticRecording(speed=robot_speed).generate_messages(6, poses=poses)
    ]
    path = write_bag(tmp_path / "bag", sorted(items, key=lambda item: item[1]))
    first, *_, last = Recording(path, topic=f"/{robot}/points").read_frames(GRID)
    displacement = last.world_from_base[0, 3] - first.world_from_base[0, 3]
    assert displacement == pytest.approx(
        speed * (last.stamp_ns - first.stamp_ns) / SECOND_NS, abs=0.01
    )


def test_mount_attaches_to_moving_frame_and_home_is_expanded(tmp_path, monkeypatch):
    items = [
        (
            "/tf",
            START_STAMP_NS,
            ROS2.make_tf("odom", "base_footprint", make_pose(), START_STAMP_NS),
        ),
        (
            "/points",
            START_STAMP_NS,
            ROS2.make_cloud(make_point_records(5 * make_beam_directions())),
        ),
    ]
    write_bag(tmp_path / "bag", items)
    monkeypatch.setenv("HOME", str(tmp_path))
    bag = Recording("~/bag", ScanSettings(mount=(0, 0, 1, 0, 0, 0)))
    assert is_recording("~/bag") and bag.summarize()["frames"] == "lidar on base_footprint in odom"
