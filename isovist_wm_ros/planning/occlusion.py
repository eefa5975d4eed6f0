"""Where a person could be hidden from the current scan, and how far they must walk to a path."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from isovist_wm_ros.isovist import Grid, get_heading
from isovist_wm_ros.isovist.frames import SensorView
from isovist_wm_ros.isovist.jit import compile_kernel
from isovist_wm_ros.mapping import OCCUPIED, MapWindow

PERSON_RADIUS_M = 0.25
_BODY_BOTTOM_M, _BODY_TOP_M = 0.3, 1.6  # above the ground
_SECTOR_COUNT = 256
_SECTOR_HALF_WIDTH_RAD = math.radians(1.0)  # sectors overlap, so that a sparse scan fills them all
_OCTILE_FACTOR = math.cos(math.pi / 8)  # makes an 8-connected length a lower bound


class Occlusions(NamedTuple):
    walking_distances: np.ndarray  # (N,) m from the nearest hidden person to each path sample
    hidden_xy: np.ndarray  # (M, 2) world positions from which a hidden person reaches the path


def find_occlusions(
    window: MapWindow,
    grid: Grid,
    view: SensorView,
    ground_z: float,
    path_xy: np.ndarray,
    max_distance_m: float,
) -> Occlusions:
    """Return the hidden positions within a walk of `max_distance_m` of the (N >= 2, 2) `path_xy`.

    A position is hidden if a person fits there and `view` shows under half of their height. Those
    behind the path's start are ignored: braking does not avoid a person who comes from there.
    """
    resolution = window.resolution
    path_cells = np.floor((path_xy - window.origin_xy) / resolution).astype(np.int64)
    margin = math.ceil((max_distance_m + PERSON_RADIUS_M) / resolution) + 1
    first = (path_cells.min(axis=0) - margin).clip(0, len(window.occupancy) - 1)
    end = np.maximum(path_cells.max(axis=0) + margin + 1, first + 1)
    is_occupied = window.occupancy[first[1] : end[1], first[0] : end[0]] == OCCUPIED
    x, y = (
        window.origin_xy[axis] + (first[axis] + np.arange(count) + 0.5) * resolution
        for axis, count in enumerate(is_occupied.shape[::-1])
    )

    pose, depth = view
    dx, dy = x - pose[0, 3], y - pose[1, 3]
    bin_count = int(math.hypot(np.abs(dx).max(), np.abs(dy).max()) / resolution) + 2
    sectors = _find_visible_bins(
        grid.as_depth(depth), grid.elevations, float(pose[2, 3] - ground_z), resolution, bin_count
    )
    is_visible = _look_up_bins(sectors, dx, dy, float(get_heading(pose)), resolution)

    radius = PERSON_RADIUS_M / resolution
    is_walkable = ~_dilate_mask(is_occupied, radius)
    (start_x, start_y), (forward_x, forward_y) = path_xy[0], path_xy[1] - path_xy[0]
    is_ahead = np.add.outer((y - start_y) * forward_y, (x - start_x) * forward_x) > 0
    is_hidden = is_walkable & is_ahead & ~_dilate_mask(is_visible, radius)

    cols, rows = (path_cells - first).clip(0, (len(x) - 1, len(y) - 1)).T
    is_on_path = np.zeros_like(is_hidden)
    is_on_path[rows, cols] = True
    step_m = resolution * _OCTILE_FACTOR
    to_path = _compute_walking_distances(is_on_path, is_walkable, step_m, max_distance_m)
    is_reachable = np.isfinite(to_path)
    is_hidden &= is_reachable
    from_hidden = _compute_walking_distances(is_hidden, is_reachable, step_m, max_distance_m)
    hidden_rows, hidden_cols = np.nonzero(is_hidden)
    return Occlusions(from_hidden[rows, cols], np.column_stack([x[hidden_cols], y[hidden_rows]]))


@compile_kernel
def _find_visible_bins(
    depth: np.ndarray,
    elevations: np.ndarray,
    sensor_height: float,
    bin_length: float,
    bin_count: int,
) -> np.ndarray:
    """Return the (sectors, bins) mask of where most rays that cross a body's height arrive.

    A bin that no such ray crosses has the state of the one before it. A sector without any
    measurement is outside the field of view.
    """
    rows, cols = depth.shape
    # The change, at each bin, of the number of rays that arrive less the number that are blocked.
    vote_changes = np.zeros((_SECTOR_COUNT, bin_count + 1), np.int32)
    is_measured = np.zeros(_SECTOR_COUNT, np.bool_)
    half_width = int(_SECTOR_HALF_WIDTH_RAD * cols / (2 * math.pi) + 0.5)
    for row in range(rows):
        slope = math.tan(elevations[row]) + 1e-9
        bottom, top = (
            (_BODY_BOTTOM_M - sensor_height) / slope,
            (_BODY_TOP_M - sensor_height) / slope,
        )
        first = int(min(max(min(bottom, top) / bin_length, 0), bin_count))
        end = int(min(max(max(bottom, top) / bin_length, 0), bin_count))
        bins_per_meter = math.cos(elevations[row]) / bin_length
        for sector in range(_SECTOR_COUNT if first < end else 0):
            center, distance = (2 * sector + 1) * cols // (2 * _SECTOR_COUNT), np.nan
            for index in range(2 * half_width + 1):  # the measurement nearest to the center
                col = center + (index + 1) // 2 * (1 if index % 2 else -1)
                distance = depth[row, col - cols if col >= cols else col]
                if distance > 0:
                    break
            if distance > 0:
                is_measured[sector] = True
                vote_changes[sector, first] += 1
                vote_changes[sector, int(min(max(distance * bins_per_meter, first), end))] -= 2
                vote_changes[sector, end] += 1
    is_visible = np.empty((_SECTOR_COUNT, bin_count), np.bool_)
    for sector in range(_SECTOR_COUNT):
        votes, state = 0, is_measured[sector]
        for index in range(bin_count):
            votes += vote_changes[sector, index]
            state = is_visible[sector, index] = votes > 0 or (votes == 0 and state)
    return is_visible


@compile_kernel
def _look_up_bins(
    sectors: np.ndarray, dx: np.ndarray, dy: np.ndarray, heading: float, bin_length: float
) -> np.ndarray:
    """Return the (rows, cols) values of `sectors` at the offsets `dx` and `dy` from the sensor."""
    is_visible = np.empty((len(dy), len(dx)), np.bool_)
    for row in range(len(dy)):
        for col in range(len(dx)):
            turns = 1.5 - (math.atan2(dy[row], dx[col]) - heading) / (2 * math.pi)
            index = int(math.sqrt(dx[col] ** 2 + dy[row] ** 2) / bin_length)
            is_visible[row, col] = sectors[int(turns * _SECTOR_COUNT) % _SECTOR_COUNT, index]
    return is_visible


@compile_kernel
def _dilate_mask(mask: np.ndarray, radius: float) -> np.ndarray:
    """Return `mask` dilated by a disk of `radius` cells."""
    (rows, cols), extent = mask.shape, int(radius)
    dilated = np.zeros_like(mask)
    for dy in range(-extent, extent + 1):
        for dx in range(-extent, extent + 1):
            if dx * dx + dy * dy <= radius * radius:
                for row in range(max(-dy, 0), min(rows - dy, rows)):
                    for col in range(max(-dx, 0), min(cols - dx, cols)):
                        dilated[row, col] |= mask[row + dy, col + dx]
    return dilated


@compile_kernel
def _compute_walking_distances(
    is_source: np.ndarray, is_walkable: np.ndarray, step_m: float, limit_m: float
) -> np.ndarray:
    """Return each cell's distance in m from a source, without corner cutting; +inf past the limit.

    SciPy's Dijkstra would need a new sparse graph for each scan, which costs more than the search.
    """
    rows, cols = is_source.shape
    distances = np.where(is_source, 0.0, np.inf)
    queue = [(0.0, index) for index in np.flatnonzero(is_source)]
    while queue:
        distance, index = heapq.heappop(queue)
        row, col = divmod(index, cols)
        if distance > distances[row, col]:
            continue
        for y in range(max(row - 1, 0), min(row + 2, rows)):
            for x in range(max(col - 1, 0), min(col + 2, cols)):
                total = distance + step_m * (math.sqrt(2) if y != row and x != col else 1.0)
                is_open = is_walkable[y, x] and (is_walkable[row, x] or is_walkable[y, col])
                if is_open and total < distances[y, x] - 1e-9 and total <= limit_m:
                    distances[y, x] = total
                    heapq.heappush(queue, (total, y * cols + x))
    return distances
