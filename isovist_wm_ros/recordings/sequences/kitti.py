"""KITTI odometry sequences and synchronized raw drives."""

import os
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from isovist_wm_ros.errors import FileFormatError
from isovist_wm_ros.isovist import compute_relative_pose, make_level_pose
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.recordings.parsing import convert_parser_errors
from isovist_wm_ros.recordings.sequences.scan_files import list_scan_files
from isovist_wm_ros.recordings.sequences.sequence import ScanSequence
from isovist_wm_ros.recordings.sequences.text_files import (
    check_stamps,
    parse_numbers,
    read_lines,
    read_poses,
    read_stamps,
    to_pose,
)

_ODOMETRY_SCANS = Path("velodyne")
_RAW_SCANS = Path("velodyne_points/data")
_IMU_CALIBRATION_NAME = "calib_imu_to_velo.txt"
_EARTH_RADIUS_M = 6_378_137.0
# From KITTI's drawing of the sensor setup. The base frame is on the road below the LiDAR.
_BASE_FROM_SENSOR = make_level_pose(0, 0, 1.73)
_NOMINAL_IMU_FROM_SENSOR = make_level_pose(0.81, -0.32, 0.80)


def is_kitti_odometry(path: Path) -> bool:
    return _find_root(path, _ODOMETRY_SCANS) is not None


def is_kitti_raw(path: Path) -> bool:
    return _find_root(path, _RAW_SCANS) is not None


def open_kitti_odometry(path: Path) -> ScanSequence:
    """Return `sequences/NN`, with poses in the frame of its first scan."""
    directory = _find_root(path, _ODOMETRY_SCANS) or path
    scan_paths = _list_scans(directory / _ODOMETRY_SCANS)
    stamps_ns, notes = read_stamps(directory / "times.txt", scan_paths)
    # SemanticKITTI stores poses of the same convention inside the sequence.
    poses_paths = directory.parent.parent / f"poses/{directory.name}.txt", directory / "poses.txt"
    world_from_sensors = None
    if poses_path := next(filter(Path.exists, poses_paths), None):
        calibration_path = directory / "calib.txt"
        camera_from_sensor = to_pose(_read_calibration(calibration_path, "Tr"), calibration_path)
        start_from_cameras = read_poses(poses_path, len(scan_paths))
        world_from_sensors = (
            np.linalg.inv(camera_from_sensor) @ start_from_cameras @ camera_from_sensor
        )
    return ScanSequence(scan_paths, stamps_ns, world_from_sensors, _BASE_FROM_SENSOR, notes)


def open_kitti_raw(path: Path) -> ScanSequence:
    """Return a `_sync` drive, with east-north-up poses from its GPS/IMU records."""
    directory = _find_root(path, _RAW_SCANS) or path
    scan_paths = _list_scans(directory / _RAW_SCANS)
    stamps_path = directory / "velodyne_points/timestamps.txt"
    lines = read_lines(stamps_path)
    # Some drives lack a few scans, so a file's number, not its position, selects its line.
    if not all(scan.stem.isdecimal() and int(scan.stem) < len(lines) for scan in scan_paths):
        raise FileFormatError(
            f"{stamps_path} has {len(lines)} times, and none for {scan_paths[-1].name}"
        )
    with convert_parser_errors(stamps_path):
        times = np.array([lines[int(scan.stem)] for scan in scan_paths], "datetime64[ns]")
    stamps_ns = check_stamps(times.astype(np.int64).tolist(), stamps_path)
    world_from_sensors, notes = None, list[str]()
    if (directory / "oxts").is_dir():
        oxts_paths = [directory / f"oxts/data/{scan.stem}.txt" for scan in scan_paths]
        imu_from_sensor, notes = _read_imu_from_sensor(directory)
        world_from_sensors = _read_oxts_poses(oxts_paths) @ imu_from_sensor
    return ScanSequence(scan_paths, stamps_ns, world_from_sensors, _BASE_FROM_SENSOR, notes)


def _find_root(path: Path, scans_path: Path) -> Path | None:
    """Return the directory that holds `scans_path`, given that directory or one on that path."""
    if not path.is_dir():
        return None
    # Without resolving links: a sequence's `velodyne` is often a link to another disk.
    path = Path(os.path.abspath(path))  # noqa: PTH100
    for root in [path, *path.parents[: len(scans_path.parts)]]:
        if (root / scans_path).is_relative_to(path) and (root / scans_path).is_dir():
            # Scans beside their own poses or times are a plain directory, whatever its name.
            is_plain = any(
                (root / scans_path / name).exists() for name in ("poses.txt", "times.txt")
            )
            return None if is_plain else root
    return None


def _list_scans(directory: Path) -> list[Path]:
    if not (scan_paths := list_scan_files(directory)[0]):
        raise FileFormatError(
            f"{directory} has no .bin scans. Of KITTI's raw data, use a synchronized (_sync) drive"
        )
    return scan_paths


def _read_calibration(path: Path, key: str) -> np.ndarray:
    """Return the numbers on the line `key: ...`."""
    for line in read_lines(path):
        name, _, values = line.replace(":", " ", 1).partition(" ")
        if name == key:
            return parse_numbers(values, path)
    raise FileFormatError(
        f"{path} has no line {key}. Use the file from KITTI's calibration archive"
    )


def _read_imu_from_sensor(directory: Path) -> tuple[Pose, list[str]]:
    """Return a raw drive's calibration, or the nominal one and a note."""
    for path in directory / _IMU_CALIBRATION_NAME, directory.parent / _IMU_CALIBRATION_NAME:
        if path.exists():
            rotation, translation = _read_calibration(path, "R"), _read_calibration(path, "T")
            if (len(rotation), len(translation)) != (9, 3):
                raise FileFormatError(f"{path} must have 9 values in R and 3 in T")
            matrix = np.column_stack([rotation.reshape(3, 3), translation])
            return compute_relative_pose(to_pose(matrix.ravel(), path), np.eye(4)), []
    note = f"{_IMU_CALIBRATION_NAME} is missing, so the nominal mount of KITTI's car is assumed"
    return _NOMINAL_IMU_FROM_SENSOR, [note]


def _read_oxts_poses(paths: list[Path]) -> Pose:
    """Return (N, 4, 4) `world_from_imu`, in a Mercator projection around the first position."""
    records = [parse_numbers(" ".join(read_lines(path)), path)[:6] for path in paths]
    for path, record in zip(paths, records, strict=True):
        if len(record) < 6 or abs(record[0]) >= 90:
            raise FileFormatError(
                f"{path} must start with latitude, longitude, altitude, roll, pitch and yaw"
            )
    values = np.array(records)
    latitudes, longitudes = np.radians(values[:, :2]).T
    radius_m = _EARTH_RADIUS_M * np.cos(latitudes[0])
    northings = radius_m * np.arcsinh(np.tan(latitudes))
    positions = np.column_stack([radius_m * longitudes, northings, values[:, 2]])
    world_from_imus = np.tile(np.eye(4), (len(values), 1, 1))
    world_from_imus[:, :3, :3] = Rotation.from_euler("xyz", values[:, 3:]).as_matrix()
    world_from_imus[:, :3, 3] = positions - positions[0]
    return world_from_imus
