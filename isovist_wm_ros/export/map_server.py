"""An occupancy grid as the YAML file and the PGM image that Nav2's map_server loads."""

import json
from pathlib import Path

import numpy as np

from isovist_wm_ros.export import TAG
from isovist_wm_ros.mapping import FREE, OCCUPIED, UNKNOWN

_GRAY_LEVELS = {FREE: 254, OCCUPIED: 0, UNKNOWN: 205}
# Gray 205 is an occupancy of 0.19608, which the common threshold of 0.25 would load as free.
_FREE_THRESHOLD = 0.196


def write_map_pair(
    yaml_path: Path,
    image_path: Path,
    origin_xy: np.ndarray,
    resolution: float,
    occupancy: np.ndarray,
) -> None:
    """Write int8 `occupancy`, indexed [y, x], whose minimum corner is at `origin_xy`."""
    gray_levels = np.zeros(256, np.uint8)
    gray_levels[list(_GRAY_LEVELS)] = list(_GRAY_LEVELS.values())
    with image_path.open("wb") as file:
        file.write(f"P5\n# {TAG}\n{occupancy.shape[1]} {occupancy.shape[0]}\n255\n".encode())
        file.writelines(gray_levels[row].tobytes() for row in occupancy[::-1])
    lines = [
        f"# {TAG}",
        f"image: {json.dumps(image_path.name, ensure_ascii=False)}",
        "mode: trinary",
        f"resolution: {resolution}",
        f"origin: [{origin_xy[0]:.6f}, {origin_xy[1]:.6f}, 0.0]",
        "negate: 0",
        "occupied_thresh: 0.65",
        f"free_thresh: {_FREE_THRESHOLD}",
    ]
    yaml_path.write_text("\n".join(lines) + "\n", "utf-8", "surrogateescape")
