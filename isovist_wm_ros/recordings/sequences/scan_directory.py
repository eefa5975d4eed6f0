"""A directory of numbered scans, with optional `poses.txt` and `times.txt`."""

from pathlib import Path

from isovist_wm_ros.recordings.sequences.scan_files import list_scan_files
from isovist_wm_ros.recordings.sequences.sequence import ScanSequence
from isovist_wm_ros.recordings.sequences.text_files import read_poses, read_stamps


def is_scan_directory(path: Path) -> bool:
    """Return whether `path` holds scans. A Gazebo model's `.ply` and `.bin` files are meshes."""
    return path.is_dir() and not any(path.glob("*.sdf")) and bool(list_scan_files(path)[0])


def open_scan_directory(directory: Path) -> ScanSequence:
    scan_paths, other_paths = list_scan_files(directory)
    stamps_ns, notes = read_stamps(directory / "times.txt", scan_paths)
    if other_paths:
        notes.append(
            f"ignoring files that are not scans: {len(other_paths)}, such as {other_paths[0].name}"
        )
    poses_path = directory / "poses.txt"
    world_from_sensors = read_poses(poses_path, len(scan_paths)) if poses_path.exists() else None
    return ScanSequence(scan_paths, stamps_ns, world_from_sensors, notes=notes)
