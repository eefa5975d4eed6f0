"""Listing and reading of `.bin`, `.pcd` and `.ply` scans."""

import re
from collections import Counter
from decimal import Decimal
from io import BufferedReader, BytesIO
from pathlib import Path

import numpy as np

from isovist_wm_ros.errors import FileFormatError
from isovist_wm_ros.recordings.parsing import convert_parser_errors

SCAN_SUFFIXES = (".bin", ".pcd", ".ply")
KITTI_POINT_DTYPE = np.dtype([(name, "<f4") for name in ("x", "y", "z", "intensity")])
NUSCENES_POINT_DTYPE = np.dtype([*KITTI_POINT_DTYPE.descr, ("ring", "<f4")])
_NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)?)")


def list_scan_files(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the scans in numeric order, and the other point cloud files, such as `map.pcd`.

    The scans are the files with the most common suffix that have a number in their name.
    """
    paths = [path for path in directory.glob("[!.]*") if path.suffix.lower() in SCAN_SUFFIXES]
    numbered_paths = sorted(path for path in paths if _NUMBER.search(path.stem))
    suffix_counts = Counter(path.suffix.lower() for path in numbered_paths)
    scan_suffixes = [suffix for suffix, _ in suffix_counts.most_common(1)]
    scans = [path for path in numbered_paths if path.suffix.lower() in scan_suffixes]
    return sorted(scans, key=_compute_sort_key), sorted(set(paths) - set(scans))


def detect_point_dtype(path: Path) -> np.dtype:
    """Return the layout of a `.bin` scan: nuScenes' if every fifth value is a ring index."""
    values = np.fromfile(path, "<f4", count=5000)
    has_rings = len(values) and np.isin(values[4::5], np.arange(256)).all() and values[:4].any()
    return (
        NUSCENES_POINT_DTYPE if has_rings or path.name.endswith(".pcd.bin") else KITTI_POINT_DTYPE
    )


def check_bin_size(path: Path, point_dtype: np.dtype) -> None:
    size = path.stat().st_size
    if not size or size % point_dtype.itemsize:
        raise FileFormatError(
            f"{path} is truncated or has another layout: it has {size} bytes, and a point of "
            f"float32 {' '.join(point_dtype.names or ())} has {point_dtype.itemsize}"
        )


def read_scan(path: Path, bin_point_dtype: np.dtype) -> np.ndarray:
    """Return a structured (N,) array with the file's fields, among them x, y and z in m."""
    suffix = path.suffix.lower()
    if suffix == ".bin":
        return np.fromfile(path, bin_point_dtype)
    with convert_parser_errors(path):
        points, point_count = (_read_pcd if suffix == ".pcd" else _read_ply)(path.read_bytes())
    if len(points) != point_count:
        raise FileFormatError(f"{path} is truncated: it has {len(points)} of {point_count} points")
    if not {"x", "y", "z"} <= set(points.dtype.names or ()):
        raise FileFormatError(f"{path} has the fields {points.dtype.names}, and needs x, y and z")
    return points


def _read_pcd(content: bytes) -> tuple[np.ndarray, int]:
    """Return the points, and their number according to the header."""
    from pypcd4 import PointCloud

    if re.search(rb"^DATA\s+ascii", content[:4096], re.MULTILINE):
        # pypcd4 requires exactly one space between values.
        content = b"\n".join(b" ".join(line.split()) for line in content.splitlines())
    cloud = PointCloud.from_fileobj(BufferedReader(BytesIO(content)))
    return np.atleast_1d(cloud.pc_data), cloud.metadata.points


def _read_ply(content: bytes) -> tuple[np.ndarray, int]:
    """Return the vertices with all their properties, and their number according to the header."""
    from trimesh.exchange.ply import load_ply

    if re.search(rb"format\s+ascii", content[:1024]):
        content = b"\n".join(content.splitlines())  # trimesh needs line feeds
    mesh = load_ply(BytesIO(content), skip_materials=True)
    vertices = mesh["metadata"]["_ply_raw"]["vertex"]
    if not vertices["length"]:
        return np.empty(0, KITTI_POINT_DTYPE), 0
    columns = {name: np.ravel(vertices["data"][name]) for name in vertices["properties"]}
    points = np.empty(len(columns["x"]), [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        points[name] = values
    return points, vertices["length"]


def _compute_sort_key(path: Path) -> list[str | Decimal]:
    parts = _NUMBER.split(path.stem)
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)]
