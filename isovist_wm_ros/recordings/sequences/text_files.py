"""The text files beside a sequence's scans: poses, times and calibration."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import numpy as np

from isovist_wm_ros.errors import FileFormatError
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.recordings.parsing import convert_parser_errors
from isovist_wm_ros.sensing.messages import SECOND_NS

_DEFAULT_RATE_HZ = 10
_UNIX_TIME_RANGE_S = (10**9, 2**31)  # from 2001 to the limit of a ROS stamp


def read_lines(path: Path) -> list[str]:
    """Return the stripped lines of a UTF-8 or UTF-16 file, blank ones included."""
    with convert_parser_errors(path):
        content = path.read_bytes()
        is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return [line.strip() for line in text.splitlines()]


def parse_numbers(text: str, location: str | Path) -> np.ndarray:
    """Return the finite numbers in `text`, which spaces or commas separate."""
    try:
        numbers = np.array(text.replace(",", " ").split(), float)
    except ValueError as error:
        raise FileFormatError(f"{location}: {error}") from None
    if not np.isfinite(numbers).all():
        raise FileFormatError(f"{location} has a value that is not finite")
    return numbers


def to_pose(numbers: np.ndarray, location: str | Path) -> Pose:
    """Return the 4×4 pose of a row-major 3×4 or 4×4 matrix. Raise unless it is rigid."""
    if len(numbers) not in (12, 16):
        raise FileFormatError(
            f"{location} has {len(numbers)} values; a pose is the 12 of a 3×4 matrix, row by row"
        )
    pose = np.eye(4)
    pose.flat[: len(numbers)] = numbers
    rotation = pose[:3, :3]
    is_rotation = np.allclose(rotation @ rotation.T, np.eye(3), atol=0.02)
    if not is_rotation or np.linalg.det(rotation) < 0 or pose[3].tolist() != [0, 0, 0, 1]:
        raise FileFormatError(f"{location} is not a rotation and a translation, row by row")
    return pose


def read_poses(path: Path, scan_count: int) -> Pose:
    """Return (scan_count, 4, 4) poses from a file with one matrix per line."""
    rows = _read_rows(path, scan_count, "poses")
    return np.array([to_pose(parse_numbers(text, location), location) for location, text in rows])


def read_stamps(path: Path, scan_paths: Sequence[Path]) -> tuple[list[int], list[str]]:
    """Return each scan's stamp in ns, and a note if the stamps are assumed.

    They are the times in `path` if it exists, else Unix times in the file names, else 10 Hz.
    """
    if path.exists():
        times = []
        for location, text in _read_rows(path, len(scan_paths), "times"):
            if len(parse_numbers(text, location)) != 1:
                raise FileFormatError(f"{location} must hold one time in seconds, got {text!r}")
            times.append(Decimal(text.strip(", \t")))
        return check_stamps(
            _to_stamps(times, _find_unix_time_unit(times[0]) or SECOND_NS), path
        ), []
    matches = [re.search(r"([0-9]{10,}(\.[0-9]+)?)\D*$", scan.stem) for scan in scan_paths]
    times = [Decimal(match[1]) for match in matches if match]
    if len(times) == len(scan_paths) and (unit_ns := _find_unix_time_unit(times[0])):
        return check_stamps(_to_stamps(times, unit_ns), scan_paths[0].parent), []
    stamps_ns = [index * SECOND_NS // _DEFAULT_RATE_HZ for index in range(len(scan_paths))]
    return stamps_ns, [f"{path.name} is missing, so a rate of {_DEFAULT_RATE_HZ} Hz is assumed"]


def check_stamps(stamps_ns: list[int], path: Path) -> list[int]:
    """Return `stamps_ns` if they increase and fit a ROS stamp; otherwise raise, naming `path`."""
    for index, (earlier_ns, later_ns) in enumerate(pairwise(stamps_ns), start=1):
        if later_ns <= earlier_ns:
            raise FileFormatError(f"{path}: time {index + 1} must be later than time {index}")
    if stamps_ns[0] < 0 or stamps_ns[-1] >= _UNIX_TIME_RANGE_S[1] * SECOND_NS:
        raise FileFormatError(f"{path}: times must be from 0 s to {_UNIX_TIME_RANGE_S[1]} s")
    return stamps_ns


def _read_rows(path: Path, scan_count: int, content_name: str) -> list[tuple[str, str]]:
    """Return the location and text of each line that is no comment, which must be one per scan."""
    rows = [
        (f"{path}, line {number}", line)
        for number, line in enumerate(read_lines(path), start=1)
        if line and not line.startswith("#")
    ]
    if len(rows) != scan_count:
        raise FileFormatError(f"{path} has {len(rows)} {content_name} for {scan_count} scans")
    return rows


def _find_unix_time_unit(time: Decimal) -> int | None:
    """Return the unit in ns, from 1 to 10⁹, in which `time` is a Unix time; None if in none."""
    lower_s, upper_s = _UNIX_TIME_RANGE_S
    units_ns = (10**9, 10**6, 10**3, 1)
    return next((unit for unit in units_ns if lower_s <= time * unit / SECOND_NS < upper_s), None)


def _to_stamps(times: Sequence[Decimal], unit_ns: int) -> list[int]:
    return [round(time * unit_ns) for time in times]
