"""The ground plane candidate, and the int8 evidence channels that every builder adds."""

import numpy as np

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.isovist.projection import GridParams
from isovist_wm_ros.model.constants import HALF_RANGE_M

_FULL_SCALE = np.float32(127)
_HALF_HEIGHT_M = np.float32(4)


@compile_inline
def encode_range(distance: np.float32) -> np.int8:
    return np.int8(_FULL_SCALE * distance / (distance + np.float32(HALF_RANGE_M)))


@compile_inline
def encode_height(height: np.float32) -> np.int8:
    return np.int8(_FULL_SCALE * height / (abs(height) + _HALF_HEIGHT_M))


@compile_inline
def encode_cell_state(depth: np.float32) -> np.int8:
    """Return 127 for a hit, -127 for no return, and 0 for an unobserved cell."""
    return np.int8(127 * (np.int8(depth < np.inf) - np.int8(depth == np.inf)))


@compile_kernel
def encode_layers(
    grid: GridParams, ranges: np.ndarray, newest: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with the range and height of each layer, then the newest frame's cell states."""
    for row in range(grid.rows):
        sine = np.sin(grid.elevations[row])
        for layer in range(len(ranges)):
            values = ranges[layer, row]
            range_codes, height_codes = out[2 * layer, row], out[2 * layer + 1, row]
            for col in range(grid.cols):
                range_codes[col] = encode_range(values[col])
            for col in range(grid.cols):
                height_codes[col] = encode_height(values[col] * sine)
        states, depths = out[-1, row], newest[row]
        for col in range(grid.cols):
            states[col] = encode_cell_state(depths[col])


def compute_ground_ranges(grid: Grid, depth: np.ndarray) -> np.ndarray:
    """Return each row's range in m to a level plane under the sensor, or 0 beyond `max_range`."""
    ranges = _estimate_sensor_height(grid.params, depth) / np.maximum(
        -np.sin(grid.elevations), 1e-9
    )
    return np.where(ranges < grid.max_range, ranges, 0).astype(np.float32)


def average_block_columns(evidence: np.ndarray, block_width: int) -> np.ndarray:
    """Return the mean over the columns of each block, which share one set of mixture weights."""
    if block_width == 1:
        return evidence
    return _average_runs(evidence.reshape(-1), (0,) * block_width).reshape(*evidence.shape[:-1], -1)


@compile_kernel
def _average_runs(values: np.ndarray, run: tuple[int, ...]) -> np.ndarray:
    """Return the means of runs of len(run) values. A tuple's length is static, so it vectorizes."""
    out = np.empty(len(values) // len(run), np.int8)
    for i in range(len(out)):
        total = np.int16(0)
        for offset in range(len(run)):
            total = np.int16(total + values[i * len(run) + offset])
        out[i] = np.int8(np.float32(total) / np.float32(len(run)))
    return out


@compile_kernel
def _estimate_sensor_height(grid: GridParams, depth: np.ndarray) -> float:
    """Return the median height in m above each column's lowest return; 0 if none is below."""
    rows, cols = depth.shape
    heights, count = np.empty(cols, np.float32), 0
    for col in range(0, cols, max(cols // 128, 1)):
        for row in range(rows - 1, -1, -1):
            if grid.elevations[row] < 0 and depth[row, col] < np.inf:
                heights[count] = -depth[row, col] * np.sin(grid.elevations[row])
                count += 1
                break
    return float(np.median(heights[:count])) if count else 0.0
