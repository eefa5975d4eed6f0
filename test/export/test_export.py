"""`isovist-wm export` on a drive through a room with a crate and a walking person."""

import errno
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import Writer
from PIL import Image
from rosbags.highlevel import AnyReader
from ruamel.yaml import YAML
from synthetic_recording import (
    ROOM,
    ROS2,
    SECOND_NS,
    START_STAMP_NS,
    cast_room_ranges,
    make_beam_directions,
    make_point_records,
    make_pose,
    write_bag,
)
from typer.testing import CliRunner

from isovist_wm_ros.cli.main import build_app
from isovist_wm_ros.errors import InputError, SettingsError
from isovist_wm_ros.export import replay, static_points
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.mapping import FREE, MapSettings, ObservedMap
from isovist_wm_ros.recordings.sequences.scan_files import read_scan
from isovist_wm_ros.runtime.whole_map import WholeMap

SCAN_COUNT = 20
SPEED_M_S, SENSOR_HEIGHT_M = 1.0, 1.0
DIRECTIONS = make_beam_directions(np.linspace(-25, 10, 48), 720)
CRATE = np.array([[4.0, -4.0, 0.0], [5.0, -3.0, 1.2]])
PERSON = np.array([[3.0, 1.0, 0.0], [3.4, 1.5, 1.75]])  # at the first scan
PERSON_VELOCITY = np.array([0.0, 1.4, 0.0])
SUFFIXES = ("mcap", "yaml", "pcd", "ply")


def cast_box_ranges(origin, box):
    crossings = (box[:, None] - origin) / DIRECTIONS
    entry, exit_ = crossings.min(axis=0).max(axis=1), crossings.max(axis=0).min(axis=1)
    return np.where((entry > 0) & (entry < exit_), entry, np.inf)


def write_drive(path, scan_count=SCAN_COUNT, get_offset=lambda index: (0, 0)):
    """Write a drive along +x. `get_offset` returns the room's position in `odom` at a scan."""
    items = [("/tf_static", 1, ROS2.make_tf("base_link", "lidar", make_pose(z=SENSOR_HEIGHT_M)))]
    for index in range(scan_count):
        time_s, stamp_ns = index / 10, START_STAMP_NS + index * SECOND_NS // 10
        origin = np.array([SPEED_M_S * time_s, 0, SENSOR_HEIGHT_M])
        boxes = CRATE, PERSON + time_s * PERSON_VELOCITY
        ranges = [
            cast_room_ranges(origin, DIRECTIONS),
            *(cast_box_ranges(origin, b) for b in boxes),
        ]
        points = make_point_records(DIRECTIONS * np.min(ranges, axis=0)[:, None])
        pose = make_pose(*(origin[:2] + get_offset(index)))
        items.append(("/odom", stamp_ns, ROS2.make_odometry("odom", "base_link", pose, stamp_ns)))
        items.append(("/points", stamp_ns, ROS2.make_cloud(points, stamp_ns)))
    return write_bag(path, items)


def run_export(*arguments):
    command = ["export", *map(str, arguments)]
    return CliRunner().invoke(build_app(), command, catch_exceptions=False).output


def read_points(path):
    records = read_scan(path, None)
    return np.column_stack([records[axis] for axis in "xyz"])


def load_map_pair(path):
    """Return a function from x and y to the state that map_server's trinary mode loads."""
    metadata = YAML(typ="safe").load(path)
    assert (metadata["mode"], metadata["negate"]) == ("trinary", 0)
    darkness = 1 - np.asarray(Image.open(path.parent / metadata["image"]))[::-1] / 255

    def get_state(x, y):
        col, row = (np.subtract((x, y), metadata["origin"][:2]) // metadata["resolution"]).astype(
            int
        )
        if not (0 <= row < darkness.shape[0] and 0 <= col < darkness.shape[1]):
            return "unknown"
        if darkness[row, col] > metadata["occupied_thresh"]:
            return "occupied"
        return "free" if darkness[row, col] < metadata["free_thresh"] else "unknown"

    return get_state


def read_bag(path):
    """Return the messages by topic, decoded with only the definitions in the file."""
    messages = defaultdict(list)
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            messages[connection.topic].append(reader.deserialize(data, connection.msgtype))
    return messages


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A directory with the bag `drive`, and its export as `out` with each suffix."""
    directory = tmp_path_factory.mktemp("export")
    outputs = [f"--out={directory}/out.{suffix}" for suffix in SUFFIXES]
    text = run_export(write_drive(directory / "drive"), *outputs, "--horizon=1", "--horizon=0.5")
    assert f"{SCAN_COUNT} scans, in the frame 'odom'" in text and "note" not in text
    return directory


def test_bag_holds_each_scans_forecast_tracks_and_transforms(directory):
    messages = read_bag(directory / "out.mcap")
    for topic in ("/tf", "/isovist", "/forecast", "/forecast/points", "/tracks", "/tracks/markers"):
        assert len(messages[topic]) == SCAN_COUNT, topic
    assert len(messages["/bev/occupancy"]) == 5  # at 2 Hz, and after the last scan
    x = SPEED_M_S * (SCAN_COUNT - 1) / 10
    translations = {
        (item.header.frame_id, item.child_frame_id): item.transform.translation
        for item in messages["/tf"][-1].transforms
    }
    assert translations["odom", "base_link"].x == pytest.approx(x)
    assert translations["odom", "isovist"].z == pytest.approx(SENSOR_HEIGHT_M)
    steps = messages["/forecast"][-1].steps
    assert [step.pose.position.x - x for step in steps] == pytest.approx([0.5, 1.0], abs=0.01)
    grid = Grid.lidar()
    (ahead,) = grid.cells(np.array([[1, 0.001, 0.001]]))
    assert steps[1].depth[ahead] == pytest.approx(ROOM[1, 0] - x - 1, abs=0.3)
    (track,) = messages["/tracks"][-1].tracks
    assert (track.velocity.x, track.velocity.y) == pytest.approx(PERSON_VELOCITY[:2], abs=0.3)
    assert messages["/bev/occupancy"][-1].info.origin.orientation.w == 1


def test_rclpy_deserializes_every_message_of_the_indexed_bag(directory):
    serialization = pytest.importorskip("rclpy.serialization")
    from isovist_wm_ros.nodes.messages import import_message_type, to_message

    expected = read_bag(directory / "out.mcap")
    with (directory / "out.mcap").open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_header().profile == "ros2" and reader.get_summary().chunk_indexes
        for schema, channel, record in reader.iter_messages():
            message_type = import_message_type(schema.name.replace("/msg/", "/"))
            actual = serialization.deserialize_message(record.data, message_type)
            converted = to_message(message_type, expected[channel.topic].pop(0))
            assert actual == converted or repr(actual) == repr(converted)  # NaN is unequal
            (qos,) = YAML(typ="safe").load(channel.metadata["offered_qos_profiles"])
            assert (qos["durability"] == 1) == channel.topic.startswith("/bev/")  # latched
    assert not any(expected.values())


def test_map_pair_shows_static_obstacles_and_no_person(directory):
    get_state = load_map_pair(directory / "out.yaml")
    assert "occupied" in {get_state(x, -3.5) for x in (3.9, 4.1)}  # the crate's face
    assert "occupied" in {get_state(0, y) for y in (8.9, 9.1)}  # a wall
    assert [get_state(*xy) for xy in [(4, -1), (-3, 4), (0, -6)]] == ["free"] * 3
    assert [get_state(*xy) for xy in [(4.7, -3.7), (0, 12), (0, -10)]] == ["unknown"] * 3
    assert "occupied" not in {
        get_state(x, y) for x in (2.9, 3.1, 3.3) for y in np.arange(1, 4.5, 0.2)
    }


def test_points_cover_static_surfaces_once_and_omit_the_person(directory):
    points = read_points(directory / "out.pcd")
    assert np.array_equal(points, read_points(directory / "out.ply"))
    is_on_room = np.abs(points[:, None] - ROOM).min(axis=(1, 2)) < 0.01
    is_on_crate = ((points > CRATE[0] - 0.01) & (points < CRATE[1] + 0.01)).all(axis=1)
    assert is_on_room.sum() > 30_000 and is_on_crate.sum() > 200
    assert points[~(is_on_room | is_on_crate), 2].max(initial=0) < 0.25  # the person's feet
    assert len(np.unique(np.floor(points / 0.1 + 1e-4), axis=0)) > 0.7 * len(points)


def test_export_runs_without_ros_and_replaces_only_its_own_files(directory, tmp_path):
    for suffix in (*SUFFIXES, "pgm"):
        (tmp_path / f"out.{suffix}").write_bytes((directory / f"out.{suffix}").read_bytes())
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['rclpy', 'std_msgs', 'isovist_wm_ros.msg']))"
        "; from isovist_wm_ros.cli.main import main; main()"
    )
    options = ["--start=0.15", "--end=0.45", "--only=/tracks*"]
    outputs = [f"--out={tmp_path}/out.{suffix}" for suffix in SUFFIXES]
    command = [sys.executable, "-c", code, "export", directory / "drive", *outputs, *options]
    subprocess.run(command, check=True)
    counts = {topic: len(items) for topic, items in read_bag(tmp_path / "out.mcap").items()}
    assert counts == {"/tf": 3, "/tracks": 3, "/tracks/markers": 3}
    assert len(list(tmp_path.iterdir())) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out recorded.mcap", "recorded.mcap exists and is not an output"),
        ("--out drawn.yaml", "drawn.pgm exists and is not an output"),
        ("--out {drive}/new.mcap", "inside the source"),
        ("--out new.las", r"must end in one of \.mcap"),
        ("--out a.pcd --out b.PCD", "one file of each format"),
        ("--out new.mcap --only track", "matches no topic; choose from .*tracks/markers"),
        ("--out new.mcap --horizon 0", "horizons"),
        ("--out new.ply --voxel-size nan", "voxel_size"),
        ("--out new.mcap --out new.yaml --start 9", "no scan lies between"),
    ],
)
def test_refused_export_changes_no_file(options, message, directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recorded = next((directory / "drive").glob("*.mcap")).read_bytes()
    files = {Path("recorded.mcap"): recorded, Path("drawn.pgm"): b"P5\n1 1\n255\n\0"}
    for path, data in files.items():
        path.write_bytes(data)
    with pytest.raises((InputError, SettingsError), match=message):
        run_export(directory / "drive", *options.format(drive=directory / "drive").split())
    assert {path: path.read_bytes() for path in Path().iterdir()} == files


@pytest.mark.parametrize(
    ("name", "owner", "method"),
    [("out.mcap", Writer, "add_message"), ("out.pcd", static_points.StaticPoints, "add_scan")],
)
def test_full_disk_names_the_output_and_keeps_the_previous_file(
    name, owner, method, directory, monkeypatch
):
    def fail_write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    previous = (directory / name).read_bytes()
    monkeypatch.setattr(owner, method, fail_write)
    with pytest.raises(OSError, match=f"cannot write .*{name}: No space"):
        run_export(directory / "drive", "--out", directory / name, "--end", 0)
    assert (directory / name).read_bytes() == previous and not list(directory.glob(".partial*"))


def test_longest_part_between_odometry_resets_is_exported_with_utm_precision(tmp_path):
    utm_xy = np.array([500_000.03, 5_400_000.07])
    drive = write_drive(tmp_path / "drive", 26, lambda index: utm_xy * (7 <= index < 19))
    text = run_export(drive, "--out", tmp_path / "a b: c.yaml", "--out", tmp_path / "out.ply")
    assert "3 parts" in text and "from 0.70 s to 1.80 s" in text
    get_state = load_map_pair(tmp_path / "a b: c.yaml")
    assert get_state(*(utm_xy + np.array([4, -1]))) == "free"
    data = (tmp_path / "out.ply").read_bytes().partition(b"property double z\nend_header\n")[2]
    xy = np.frombuffer(data).reshape(-1, 3)[:, :2] - utm_xy
    assert np.array([xy.min(axis=0), xy.max(axis=0)]) == pytest.approx(ROOM[:, :2], abs=0.002)


def make_frame(stamp_ns=0, points=()):
    depth, points = np.full(Grid().shape, np.nan, np.float32), np.float32(points).reshape(-1, 3)
    return IsovistFrame(stamp_ns, "odom", np.eye(4), np.eye(4), depth, points=points)


def test_log_times_increase_when_the_stamps_go_back():
    frames = [make_frame(seconds * SECOND_NS) for seconds in (50, 51, 7, 8)]
    assert [item[0] for item in replay.add_log_times(frames)] == pytest.approx([0, 1, 1.1, 2.1])


def test_stationary_sensor_writes_each_voxel_once(tmp_path):
    centers = np.mgrid[-9:9, -9:9, -9:9].reshape(3, -1).T + 0.5
    with (tmp_path / "points").open("w+b") as file:
        points = static_points.StaticPoints(file, Grid(), voxel_size_m=1.0)
        for index in range(5):
            points.add_scan(make_frame(index * SECOND_NS, [centers, centers + 0.1 * index]), [])
        points.flush()
        assert np.array_equal(np.concatenate(list(points.read_chunks())), centers)


def test_whole_map_follows_a_ramp_beyond_one_window():
    grid, slope = Grid.lidar(), 0.1
    whole_map = WholeMap(ObservedMap(MapSettings(size=16)))
    descents = slope * grid.directions[..., 0] - grid.directions[..., 2]
    depth = np.where(descents > 0.02, SENSOR_HEIGHT_M / descents, np.inf).astype(np.float32)
    for x in range(41):
        pose = make_pose(x, 0, slope * x + SENSOR_HEIGHT_M)
        whole_map.observed_map.update(grid, depth, pose, slope * x)
        whole_map.add_pose(make_pose(x, 0, slope * x))
    for max_side in (None, 50):
        origin_xy, resolution, occupancy = whole_map.build_grid(max_side)
        (left, bottom), (right, top) = np.array([(-4, -4), (44, 4)]) - origin_xy
        rows, cols = (
            slice(int(a / resolution), int(b / resolution))
            for a, b in ((bottom, top), (left, right))
        )
        assert (occupancy[rows, cols] == FREE).all()
    assert max(occupancy.shape) <= 51
