"""One drive through a box room, stored in each format by that format's own conventions."""

import json
import shutil

import numpy as np
import pytest
from pypcd4 import Encoding, PointCloud
from scipy.spatial.transform import Rotation
from synthetic_recording import (
    SECOND_NS,
    START_STAMP_NS,
    cast_room_ranges,
    make_beam_directions,
    make_pose,
)

from isovist_wm_ros.datasets.generation import generate_dataset
from isovist_wm_ros.datasets.settings import DatasetSettings
from isovist_wm_ros.errors import FileFormatError, InputError
from isovist_wm_ros.isovist import Grid, get_heading
from isovist_wm_ros.recordings import Recording, is_recording

GRID = Grid(32, 64)
COUNT = 12  # above 10, so that lexical and numeric file order differ
TIMES_S = 0.125 * np.arange(COUNT)
STAMPS_NS = START_STAMP_NS + 125_000_000 * np.arange(COUNT)
WORLD_FROM_SENSORS = np.array(
    [make_pose(3 * t, t * t, 1.73, roll=0.05 * t, pitch=-0.03 * t, yaw=0.4 * t) for t in TIMES_S]
)
CAMERA_FROM_SENSOR = np.array(
    [[0, -1, 0, -0.01], [0, 0, -1, -0.05], [1, 0, 0, -0.29], [0, 0, 0, 1]]
) @ make_pose(pitch=0.007)
SENSOR_FROM_IMU = make_pose(-0.81, 0.32, -0.8, roll=0.015)
EGO_FROM_NUSCENES_SENSOR = make_pose(0.94, 0, 1.84, yaw=-np.pi / 2)


def simulate_points(index):
    """Return (N, 3) points in the sensor frame, whose x axis points forward."""
    directions, pose = make_beam_directions(firings=200), WORLD_FROM_SENSORS[index]
    return directions * cast_room_ranges(pose[:3, 3], directions @ pose[:3, :3].T)[:, None]


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def format_numbers(values):
    return " ".join(f"{value:.12e}" for value in np.ravel(values))


def write_rows(path, rows):
    write_text(path, "".join(f"{format_numbers(row)}\n" for row in rows))


def write_bin(path, points, column_count=4):
    path.parent.mkdir(parents=True, exist_ok=True)
    extra_columns = [np.full(len(points), 0.3), np.arange(len(points)) % 16]
    np.column_stack([points, *extra_columns])[:, :column_count].astype("<f4").tofile(path)


def write_ascii_pcd(path, points):
    header = "# .PCD v0.7\nVERSION .7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\n"
    header += f"WIDTH {len(points)}\nHEIGHT 1\nPOINTS {len(points)}\nDATA ascii"
    np.savetxt(path, points, "%10.6f", newline=" \r\n", header=header, comments="")


def make_pcd_writer(encoding):
    return lambda path, points: PointCloud.from_xyz_points(points).save(path, encoding)


def make_ply_writer(encoding, dtype=None):
    def write_ply(path, points):
        properties = "".join(f"property double {name}\n" for name in "xyz")
        header = f"ply\nformat {encoding} 1.0\nelement vertex {len(points)}\n{properties}end_header"
        if dtype:
            path.write_bytes(f"{header}\n".encode() + points.astype(dtype).tobytes())
        else:
            np.savetxt(path, points, header=header, comments="")

    return write_ply


def write_scan_directory(root, name="scan_{}.bin", write_scan=write_bin):
    for index in range(COUNT):
        write_scan(root / name.format(index), simulate_points(index))
    write_rows(root / "poses.txt", WORLD_FROM_SENSORS[:, :3])
    write_rows(root / "times.txt", TIMES_S)
    return root


def write_kitti_odometry(root):
    sequence = root / "sequences/07"
    for index in range(COUNT):
        write_bin(sequence / f"velodyne/{index:06d}.bin", simulate_points(index))
    world_from_cameras = WORLD_FROM_SENSORS @ np.linalg.inv(CAMERA_FROM_SENSOR)
    start_from_cameras = np.linalg.inv(world_from_cameras[0]) @ world_from_cameras
    write_rows(root / "poses/07.txt", start_from_cameras[:, :3])
    write_rows(sequence / "times.txt", TIMES_S)
    lines = f"P0: {format_numbers(np.eye(3, 4))}\nTr: {format_numbers(CAMERA_FROM_SENSOR[:3])}\n"
    write_text(sequence / "calib.txt", lines)
    return sequence


def write_kitti_raw(root):
    drive = root / "2011_09_26_drive_0005_sync"
    for index, world_from_imu in enumerate(WORLD_FROM_SENSORS @ SENSOR_FROM_IMU):
        write_bin(drive / f"velodyne_points/data/{index:010d}.bin", simulate_points(index))
        east, north, up = world_from_imu[:3, 3]
        offsets_deg = np.degrees([north, east / np.cos(np.radians(49))]) / 6_378_137
        yaw, pitch, roll = Rotation.from_matrix(world_from_imu[:3, :3]).as_euler("ZYX")
        record = [*(offsets_deg + np.array([49, 8.4])), 110 + up, roll, pitch, yaw, *np.zeros(24)]
        write_rows(drive / f"oxts/data/{index:010d}.txt", [record])
    times = "".join(f"2011-09-26 13:04:{32 + time_s:012.9f}\n" for time_s in TIMES_S)
    write_text(drive / "velodyne_points/timestamps.txt", times)
    rotation, translation = map(format_numbers, (SENSOR_FROM_IMU[:3, :3], SENSOR_FROM_IMU[:3, 3]))
    calibration = f"calib_time: 25-May-2012 16:47:16\nR: {rotation}\nT: {translation}\n"
    write_text(root / "calib_imu_to_velo.txt", calibration)
    return drive


def write_nuscenes(root, scene_names=("scene-0061",)):
    """Write the drive as the first scene, with a camera's rows and returns from the car's hood."""

    def format_pose(token, pose, **fields):
        rotation = np.roll(Rotation.from_matrix(pose[:3, :3]).as_quat(), 1).tolist()
        return {"token": token, "translation": pose[:3, 3].tolist(), "rotation": rotation, **fields}

    sample_data, ego_poses = [], []
    for index in reversed(range(COUNT)):
        filename = f"{'sweeps' if index % 3 else 'samples'}/LIDAR_TOP/n015__{index}.pcd.bin"
        points = np.vstack([simulate_points(index), [(1.4, 0.1, -0.8)]])
        write_bin(root / filename, points @ EGO_FROM_NUSCENES_SENSOR[:3, :3], 5)
        world_from_ego = WORLD_FROM_SENSORS[index] @ make_pose(-0.94, 0, -1.84)
        ego_poses.append(format_pose(f"pose{index}", make_pose(400, 1100) @ world_from_ego))
        row = {"timestamp": int(STAMPS_NS[index]) // 1000, "ego_pose_token": f"pose{index}"}
        sample_data += [
            {
                **row,
                "token": f"{scene}{sensor}{index}",
                "sample_token": scene,
                "calibrated_sensor_token": sensor,
                "filename": filename if (scene, sensor) == (scene_names[0], "lidar") else "other",
            }
            for scene in scene_names
            for sensor in ("lidar", "camera")
        ]
    tables = {
        "scene": [{"token": name, "name": name} for name in scene_names],
        "sample": [{"token": name, "scene_token": name} for name in scene_names],
        "sensor": [{"token": "0", "channel": "CAM_FRONT"}, {"token": "1", "channel": "LIDAR_TOP"}],
        "calibrated_sensor": [
            format_pose("camera", CAMERA_FROM_SENSOR, sensor_token="0"),
            format_pose("lidar", EGO_FROM_NUSCENES_SENSOR, sensor_token="1"),
        ],
        "sample_data": sample_data,
        "ego_pose": ego_poses,
    }
    for name, rows in tables.items():
        write_text(root / f"v1.0-mini/{name}.json", json.dumps(rows))
    return root


SCAN_FORMATS = {
    "bin": ("scan_{}.bin", write_bin),
    "bin with rings": ("{}.bin", lambda path, points: write_bin(path, points, 5)),
    "ascii pcd": ("{}.pcd", write_ascii_pcd),
    "binary pcd": ("{}.PCD", make_pcd_writer(Encoding.BINARY)),
    "compressed pcd": ("{}.pcd", make_pcd_writer(Encoding.BINARY_COMPRESSED)),
    "ascii ply": ("{}.ply", make_ply_writer("ascii")),
    "binary ply": ("{}.ply", make_ply_writer("binary_little_endian", "<f8")),
    "big-endian ply": ("{}.ply", make_ply_writer("binary_big_endian", ">f8")),
}
DATASET_WRITERS = {
    "kitti odometry": write_kitti_odometry,
    "kitti velodyne directory": lambda root: write_kitti_odometry(root) / "velodyne",
    "kitti raw": write_kitti_raw,
    "kitti raw data directory": lambda root: write_kitti_raw(root) / "velodyne_points/data",
    "nuscenes": write_nuscenes,
    "nuscenes tables": lambda root: write_nuscenes(root) / "v1.0-mini",
    "nuscenes scene": lambda root: f"{write_nuscenes(root, ('b', 'a'))}@scene=b",
}


def assert_frames_match_drive(path, indices=range(COUNT)):
    assert is_recording(path)
    frames, indices = list(Recording(path).read_frames(GRID)), list(indices)
    assert [frame.epoch for frame in frames] == [0] * len(indices)
    offset = WORLD_FROM_SENSORS[0, :3, 3] - frames[0].world_from_isovist[:3, 3]
    for index, frame in zip(indices, frames, strict=True):
        assert frame.stamp_ns - frames[0].stamp_ns == TIMES_S[index] * SECOND_NS
        actual, expected = frame.world_from_isovist, WORLD_FROM_SENSORS[index]
        assert get_heading(actual) == pytest.approx(get_heading(expected), abs=1e-4)
        np.testing.assert_allclose(
            frame.points @ actual[:3, :3].T + actual[:3, 3] + offset,
            simulate_points(index) @ expected[:3, :3].T + expected[:3, 3],
            atol=1e-3,
        )


@pytest.mark.parametrize("name", SCAN_FORMATS)
def test_scan_directory_gives_the_drive(name, tmp_path):
    assert_frames_match_drive(write_scan_directory(tmp_path, *SCAN_FORMATS[name]))


@pytest.mark.parametrize("name", DATASET_WRITERS)
def test_public_dataset_layout_gives_the_drive(name, tmp_path):
    path = DATASET_WRITERS[name](tmp_path)
    assert_frames_match_drive(path)
    assert Recording(path).notes == []
    settings = DatasetSettings(grid=GRID)
    (walk,) = generate_dataset([path], tmp_path / "dataset", settings, workers=1).get_walks()
    np.testing.assert_array_equal(walk.times_s, TIMES_S)


@pytest.mark.parametrize("name", SCAN_FORMATS)
@pytest.mark.parametrize("size", [0, 2001])
def test_truncated_scan_error_names_the_file(name, size, tmp_path):
    path = write_scan_directory(tmp_path, *SCAN_FORMATS[name]) / SCAN_FORMATS[name][0].format(3)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(FileFormatError, match=path.name):
        list(Recording(tmp_path).read_messages())


@pytest.mark.parametrize(
    ("name", "rows", "pattern"),
    [
        ("poses.txt", WORLD_FROM_SENSORS[1:, :3], "poses.txt has 11 poses for 12 scans"),
        ("poses.txt", np.ones((COUNT, 8)), "poses.txt, line 1 has 8 values"),
        ("poses.txt", WORLD_FROM_SENSORS.transpose(0, 2, 1), "poses.txt, line 1 is not a rotation"),
        ("poses.txt", np.full((COUNT, 12), np.nan), "poses.txt, line 1 .* not finite"),
        ("times.txt", TIMES_S[1:], "times.txt has 11 times for 12 scans"),
        ("times.txt", TIMES_S[::-1], "times.txt: time 2 must be later"),
        ("times.txt", TIMES_S + 1e11, "times.txt: times must be from 0 s"),
    ],
)
def test_invalid_poses_or_times_error_names_the_file(name, rows, pattern, tmp_path):
    write_rows(write_scan_directory(tmp_path) / name, rows)
    with pytest.raises(FileFormatError, match=pattern):
        Recording(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_edited_text_files_and_unrelated_files_give_the_same_drive(encoding, tmp_path):
    write_scan_directory(tmp_path)
    rows = "\r\n".join(format_numbers(pose).replace(" ", ", ") for pose in WORLD_FROM_SENSORS)
    (tmp_path / "poses.txt").write_bytes(f"# poses\r\n{rows}\r\n\r\n".encode(encoding))
    (tmp_path / "times.txt").write_bytes("\n".join(map(str, STAMPS_NS)).encode(encoding))
    for name in "map.bin", "preview_1.ply", "._scan_1.bin":
        (tmp_path / name).write_text("unrelated")
    assert_frames_match_drive(tmp_path)
    assert Recording(tmp_path).notes == ["ignoring files that are not scans: 2, such as map.bin"]


@pytest.mark.parametrize("format_name", [str, lambda stamp_ns: f"cloud_{stamp_ns / SECOND_NS}"])
def test_without_times_stamps_come_from_file_names_or_are_assumed(format_name, tmp_path):
    (write_scan_directory(tmp_path) / "times.txt").unlink()
    bag = Recording(tmp_path)
    assert bag.duration_s == pytest.approx(1.1) and "10 Hz" in bag.notes[0]
    for index, stamp_ns in enumerate(STAMPS_NS):
        (tmp_path / f"scan_{index}.bin").rename(tmp_path / f"{format_name(int(stamp_ns))}.bin")
    assert_frames_match_drive(tmp_path)


def test_without_poses_motion_is_estimated(tmp_path):
    pytest.importorskip("kiss_icp")
    sequence = write_kitti_odometry(tmp_path)
    shutil.rmtree(tmp_path / "poses")
    bag = Recording(sequence)
    assert len(list(bag.read_frames(GRID))) == COUNT and "KISS-ICP" in bag.notes[0]


def test_kitti_calibration_without_lidar_line_is_refused(tmp_path):
    sequence = write_kitti_odometry(tmp_path)
    write_text(sequence / "calib.txt", f"P0: {format_numbers(np.eye(3, 4))}\n")
    with pytest.raises(FileFormatError, match=r"calib\.txt has no line Tr"):
        Recording(sequence)


def test_kitti_raw_drive_with_a_missing_scan_keeps_its_times_and_poses(tmp_path):
    drive = write_kitti_raw(tmp_path)
    (drive / "velodyne_points/data/0000000004.bin").unlink()
    stamps_path = drive / "velodyne_points/timestamps.txt"
    stamps_path.write_text(stamps_path.read_text().replace("2011-09-26 13:04:32.500000000", ""))
    assert_frames_match_drive(drive, np.delete(range(COUNT), 4))
    (tmp_path / "calib_imu_to_velo.txt").unlink()
    assert "nominal mount" in Recording(drive).notes[0]
    (drive / "oxts/data/0000000006.txt").unlink()
    with pytest.raises(FileFormatError, match=r"0000000006\.txt"):
        Recording(drive)


def test_nuscenes_without_sweeps_is_read_with_a_note(tmp_path):
    shutil.rmtree(write_nuscenes(tmp_path) / "sweeps")
    assert_frames_match_drive(tmp_path, range(0, COUNT, 3))
    assert "8 of 12 scans are missing" in Recording(tmp_path).notes[0]


@pytest.mark.parametrize("option", ["", "@scene=c"])
def test_nuscenes_error_lists_the_scenes(option, tmp_path):
    with pytest.raises(InputError, match=r"\['a', 'b'\] with .*@scene=NAME"):
        Recording(f"{write_nuscenes(tmp_path, ('b', 'a'))}{option}")


@pytest.mark.parametrize("text", ["", "[]", "3", '[{"token": "pose1"}]', "[[1]]"])
def test_damaged_nuscenes_table_error_names_the_file(text, tmp_path):
    write_text(write_nuscenes(tmp_path) / "v1.0-mini/ego_pose.json", text)
    with pytest.raises(FileFormatError, match=r"ego_pose\.json"):
        Recording(tmp_path)


def test_gazebo_model_with_a_numbered_mesh_is_no_recording(tmp_path):
    for name in "model.sdf", "wall1.ply":
        (tmp_path / name).touch()
    assert not is_recording(tmp_path)


def test_real_pcd_files_keep_their_points_and_fields(shared_data, tmp_path):
    paths = sorted((shared_data / "lidar/vendor/nebula").glob("*.pcd"))
    for index, path in enumerate(paths):
        (tmp_path / f"{index}.pcd").symlink_to(path)
    write_rows(tmp_path / "poses.txt", [np.eye(3, 4)] * len(paths))
    clouds = [
        message for kind, _, message in Recording(tmp_path).read_messages() if kind == "points"
    ]
    for path, cloud in zip(paths, clouds, strict=True):
        header = path.read_bytes().partition(b"DATA")[0].decode()
        assert f"POINTS {cloud.width}\n" in header
        assert f"FIELDS {' '.join(field.name for field in cloud.fields)}\n" in header
