"""Conversions from positions in the map to the columns and beams of a polar scan."""

import math
from typing import NamedTuple

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline
from isovist_wm_ros.isovist.projection import atan2

Scalar = float | np.float32

PASS_DISTANCE_M = 0.3  # a beam has passed a point once it continues this far


class SensorPose(NamedTuple):
    """The sensor relative to the corner of a tile or of a block of tiles."""

    x: float  # cells
    y: float
    z: float  # world height, m
    cos_heading: float
    sin_heading: float
    resolution: float  # m per cell


@compile_inline
def compute_column(sensor: SensorPose, dx: Scalar, dy: Scalar, cols: int) -> np.float32:
    """Return the column coordinate of a direction. Truncated, it is the column to its right."""
    cos, sin = np.float32(sensor.cos_heading), np.float32(sensor.sin_heading)
    azimuth = atan2(np.float32(cos * dy - sin * dx), np.float32(cos * dx + sin * dy))
    return (np.float32(math.pi) - azimuth) * np.float32(cols / (2 * math.pi)) + np.float32(0.5)


@compile_inline
def wrap_column(col: int, cols: int) -> np.uint32:
    """Return `col` modulo `cols`, for -cols <= col < 2 * cols."""
    return np.uint32(col + cols if col < 0 else col - cols if col >= cols else col)


@compile_inline
def compute_spacing(distance: float, cols: int) -> int:
    """Return the distance between adjacent columns in cm, as a cell stores it."""
    return min(int(distance * (200 * math.pi / cols)), 255)


@compile_inline
def find_beam(slopes: np.ndarray, slope: float) -> int:
    """Return `np.searchsorted(slopes, slope)` without unpredictable branches."""
    index, length = 0, len(slopes)
    while length > 1:
        half = length // 2
        index += half * (slopes[np.uint32(index + half - 1)] < slope)
        length -= half
    return index + (slopes[np.uint32(index)] < slope)


@compile_inline
def compute_direction(sensor: SensorPose, col: int, cols: int) -> tuple[float, float]:
    """Return the x and y displacement along column `col`, in cells per meter."""
    azimuth = math.pi - (col + 0.5) * 2 * math.pi / cols
    forward, left = math.cos(azimuth) / sensor.resolution, math.sin(azimuth) / sensor.resolution
    cos, sin = sensor.cos_heading, sensor.sin_heading
    return cos * forward - sin * left, sin * forward + cos * left
