"""Binary PCD and PLY files, written in chunks."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from isovist_wm_ros.export import TAG

MAX_FLOAT32_COORDINATE_M = 16_384.0  # up to here, float32 resolves 1 mm


def write_cloud(
    path: Path, chunks: Iterable[np.ndarray], point_count: int, max_coordinate_m: float
) -> None:
    """Write (N, 3) `chunks` by the suffix of `path`: float32, or float64 far from the origin."""
    size = 4 if max_coordinate_m < MAX_FLOAT32_COORDINATE_M else 8
    if path.suffix.lower() == ".pcd":
        header = (
            f"# {TAG}\nVERSION 0.7\nFIELDS x y z\nSIZE {size} {size} {size}\nTYPE F F F\n"
            f"COUNT 1 1 1\nWIDTH {point_count}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\n"
            f"POINTS {point_count}\nDATA binary\n"
        )
    else:
        type_name = "float" if size == 4 else "double"
        properties = "".join(f"property {type_name} {axis}\n" for axis in "xyz")
        header = (
            f"ply\nformat binary_little_endian 1.0\ncomment {TAG}\n"
            f"element vertex {point_count}\n{properties}end_header\n"
        )
    with path.open("wb") as file:
        file.write(header.encode())
        file.writelines(chunk.astype(f"<f{size}").tobytes() for chunk in chunks)
