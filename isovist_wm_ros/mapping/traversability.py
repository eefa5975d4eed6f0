"""Decide from a window of surface heights which cells the robot can reach.

One azimuth of one scan cannot tell a ramp from a platform or a pit, but the accumulated heights
can: a surface is free only where it joins anchored floor without a ledge. The kernels take
flattened grids with `size` cells along a side, so that their loops vectorize.
"""

from typing import NamedTuple

import numpy as np

from isovist_wm_ros.isovist.jit import compile_kernel
from isovist_wm_ros.mapping.settings import MapSettings

UNKNOWN, FREE, OCCUPIED = -1, 0, 100

# Bits of a cell's flags.
ANCHORED = 1  # floor that needs no connection to other floor
PROVISIONAL = 2  # floor that is interpolated between distant returns
BLOCKED = 4  # occupied, unless the robot can reach its surface
HOLLOW = 8  # a void, whose edge may run through the adjacent cells
_EMPTY = 16  # neither a surface nor an obstacle
_SMOOTH = 32  # a surface with no ledge to the four adjacent cells
_LOW = 64  # a surface that is not the upper side of a ledge
_REACHED = 128

_MAX_HOLE_WIDTH_M = 0.65
_HEIGHT_NOISE_M = 0.04
_BLOCKED_RISE_FACTOR = 0.8  # of step_height; the margin keeps a low obstacle with noisy heights
_VOID_EXTENT_M = 1.0  # how far a void is assumed to continue under provisional floor


class SurfaceGrid(NamedTuple):
    """A window with a border of one empty cell. Heights are world z, in m."""

    heights: np.ndarray  # NaN where a cell has no surface
    max_heights: np.ndarray  # bound on a surface that is interpolated there
    headrooms: np.ndarray  # above the surface
    flags: np.ndarray


def make_surface_grid(window_cell_count: int) -> SurfaceGrid:
    shape = (window_cell_count + 2,) * 2
    heights, bounds, headrooms = (np.full(shape, z, np.float32) for z in (np.nan, np.inf, np.inf))
    bounds[:, 0] = -np.inf  # no gap wraps around to the next row
    return SurfaceGrid(heights, bounds, headrooms, np.zeros(shape, np.uint8))


def classify_cells(surfaces: SurfaceGrid, settings: MapSettings) -> tuple[np.ndarray, np.ndarray]:
    """Return the window's occupancy and clearance. `surfaces` is modified."""
    size, flat = len(surfaces.flags), SurfaceGrid(*(grid.ravel() for grid in surfaces))
    resolution, step_height = settings.resolution, settings.step_height
    max_step = max(step_height, resolution * settings.max_slope)
    max_rise = max(step_height, 2 * resolution * settings.max_slope) + _HEIGHT_NOISE_M
    _fill_holes(flat, size, int(_MAX_HOLE_WIDTH_M / resolution), step_height)
    _mark_smooth(flat, size, max_step, max_rise, _BLOCKED_RISE_FACTOR * step_height)
    _mark_reached(flat.flags, size)
    _extend_voids(flat.flags, size, int(_VOID_EXTENT_M / resolution))
    return _build_outputs(flat, size)


@compile_kernel
def _fill_holes(surfaces: SurfaceGrid, size: int, max_width: int, max_rise: float) -> None:
    """Interpolate the heights across the short gaps that a moving ring of returns leaves."""
    heights, max_heights, headrooms, flags = surfaces
    has_surface = (~np.isnan(heights)).view(np.uint8)
    filled, count = np.empty(len(heights) * 2, np.uint32), 0
    for stride in (1, size):
        for start in _find_gap_starts(has_surface, stride, max_width):
            z, length, is_open = heights[start], 2, True
            while not has_surface[start + length * stride]:
                length += 1
            slope = (heights[start + length * stride] - z) / length
            headroom = max(headrooms[start], headrooms[start + length * stride])
            for offset in range(1, length):
                is_open &= z + slope * offset <= max_heights[start + offset * stride]
            for offset in range(1, length if is_open and abs(slope) * length <= max_rise else 0):
                filled[count], count = start + offset * stride, count + 1
                heights[start + offset * stride] = z + slope * offset
                headrooms[start + offset * stride] = headroom
    # A gap that opens into a larger one may be the corner of a pit.
    sums = np.empty(count, np.float32)
    for rank, index in enumerate(filled[:count]):
        sums[rank] = heights[index - 1] + heights[index + 1]
        sums[rank] += heights[index - size] + heights[index + size]
        flags[index] &= ~BLOCKED
    heights[filled[:count][np.isnan(sums)]] = np.nan


@compile_kernel
def _find_gap_starts(has_surface: np.ndarray, stride: int, max_width: int) -> np.ndarray:
    """Return the indices of the surfaces that precede a gap of up to `max_width` cells."""
    count = max(len(has_surface) - (max_width + 1) * stride, 0)
    is_start, following = np.zeros(count, np.uint8), has_surface[stride:]
    for length in range(2, max_width + 2):
        ends = has_surface[length * stride :]
        for index in range(count):
            is_start[index] |= ends[index] & has_surface[index] & ~following[index]
    return np.flatnonzero(is_start)


@compile_kernel
def _mark_smooth(
    surfaces: SurfaceGrid, size: int, max_step: float, max_rise: float, max_blocked_rise: float
) -> None:
    """Set _EMPTY, _SMOOTH and _LOW. A step is to one adjacent cell, and a rise is among all."""
    heights, flags = surfaces.heights, surfaces.flags[size:]
    lower, row, upper = heights, heights[size - 1 :], heights[2 * size :]
    for index in range(len(upper)):
        low = high = z = row[index + 1]
        for other in (row[index], row[index + 2], lower[index], upper[index]):
            low, high = other if other < low else low, other if other > high else high
        is_blocked = flags[index] & BLOCKED != 0
        is_low = z - low <= np.float32(max_step)
        is_smooth = is_low & (high - z <= np.float32(max_step))
        is_smooth &= high - low <= np.float32(max_blocked_rise if is_blocked else max_rise)
        flags[index] |= _SMOOTH * is_smooth + _LOW * is_low + _EMPTY * (np.isnan(z) & ~is_blocked)


@compile_kernel
def _mark_reached(flags: np.ndarray, size: int) -> None:
    """Set _REACHED on the smooth cells that are connected to a smooth, anchored one."""
    for index in range(len(flags)):
        flags[index] |= _REACHED * (flags[index] & (ANCHORED | _SMOOTH) == ANCHORED | _SMOOTH)
    stack = np.empty(len(flags), np.uint32)
    for seed in range(len(flags)):
        if flags[seed] & (_SMOOTH | _REACHED) != _SMOOTH:
            continue
        if (flags[seed - 1] | flags[seed + 1] | flags[seed - size] | flags[seed + size]) & _REACHED:
            flags[seed] |= _REACHED
            stack[0], count = seed, 1
            while count:
                count -= 1
                center = stack[count]
                for offset in (-size, size, -1, 1):
                    neighbor = np.uint32(center + offset)
                    if flags[neighbor] & (_SMOOTH | _REACHED) == _SMOOTH:
                        flags[neighbor] |= _REACHED
                        stack[count], count = neighbor, count + 1
    # Add anchored floor at the foot of a ledge, and single rough cells, which are noise.
    flooded = flags.copy()
    lower, row, upper, centers = flooded, flooded[size - 1 :], flooded[2 * size :], flags[size:]
    for index in range(len(upper)):
        is_enclosed = row[index] & row[index + 2] & lower[index] & upper[index] & _REACHED != 0
        is_low = centers[index] & (BLOCKED | _LOW) == _LOW
        centers[index] |= _REACHED * (is_low & (is_enclosed | (centers[index] & ANCHORED != 0)))


@compile_kernel
def _extend_voids(flags: np.ndarray, size: int, radius: int) -> None:
    """Withdraw the provisional floor within `radius` cells of a void that it touches."""
    for index in range(len(flags)):
        if flags[index] & (HOLLOW | _REACHED) != HOLLOW:
            continue
        around = flags[index - 1] | flags[index + 1] | flags[index - size] | flags[index + size]
        if around & PROVISIONAL:
            y, x = divmod(index, size)
            for row in range(max(y - radius, 0), min(y + radius + 1, size)):
                for col in range(max(x - radius, 0), min(x + radius + 1, size)):
                    if flags[row * size + col] & PROVISIONAL:
                        flags[row * size + col] = PROVISIONAL | _EMPTY


@compile_kernel
def _build_outputs(surfaces: SurfaceGrid, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the occupancy and the clearance. A cell that may hold a pit's rim is unknown."""
    flags, shape = surfaces.flags, (size - 2, size - 2)
    occupancy, clearance = np.empty(shape, np.int8), np.empty(shape, np.float32)
    unreached = np.empty_like(flags)
    for index in range(len(flags)):
        is_ledge = flags[index] & (BLOCKED | _LOW) == 0
        unreached[index] = 0 if flags[index] & _REACHED else flags[index] | _EMPTY * is_ledge
    for y in range(size - 2):
        first = (y + 1) * size
        lower, row, upper = unreached[first - size :], unreached[first:], unreached[first + size :]
        centers, values = flags[first + 1 :], occupancy[y]
        for x in range(size - 2):
            around = np.uint8(0)
            for offset in range(3):
                around |= lower[x + offset] | row[x + offset] | upper[x + offset]
            is_rim = around & (HOLLOW if centers[x] & ANCHORED else HOLLOW | _EMPTY)
            if centers[x] & _REACHED:
                values[x] = UNKNOWN if is_rim else FREE
            else:
                values[x] = OCCUPIED if centers[x] & BLOCKED else UNKNOWN
        headrooms, distances = surfaces.headrooms[first + 1 :], clearance[y]
        for x in range(size - 2):
            headroom, other = headrooms[x], np.float32(0.0 if values[x] == OCCUPIED else np.nan)
            distances[x] = headroom if values[x] == FREE else other
    return occupancy, clearance
