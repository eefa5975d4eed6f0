"""Add the floor, the voids and the ceilings of a polar scan to the cells of a block of tiles.

Positions are in cells from the corner of the block.
"""

import math
from typing import NamedTuple

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel, compile_loop
from isovist_wm_ros.mapping.cells import (
    CONFIRMED_VOID_EVIDENCE,
    DROP,
    INTERPOLATED,
    LEVEL_GAP_M,
    MAX_EVIDENCE,
    MEASURED,
    NO_HAZARD,
    RAISED,
    SOLID,
    STATIC_HIT_COUNT,
    TILE_SIZE,
    TRUSTED_VIEW_COUNT,
    UNSUPPORTED,
    VOID,
    find_layer,
    has_intervals,
    is_used,
)
from isovist_wm_ros.mapping.clearing import compare_interval
from isovist_wm_ros.mapping.ground_segmentation import DEPRESSION, GROUND
from isovist_wm_ros.mapping.polar_lookup import SensorPose, compute_column, compute_direction
from isovist_wm_ros.mapping.polar_scan import DROP_BIN, EDGE, NO_RETURN, SHADOW, VOID_BIN, PolarScan

_MAX_COLUMN_GAP_RAD = math.radians(2.0)  # empty columns are bridged up to this angle
_CEILING_THICKNESS_M = 0.3
_MAX_ANCHOR_OFFSET_M = 0.08  # from the robot's ground plane
_FLOOR_GAIN = 0.3  # weight of one view in a floor's height
_VOID_MARGIN_M = 0.02  # a floor this far under the bound of a void is consistent with it
_MIN_VOID_DEPTH_M = 0.15  # under measured floor, to contradict it


class FloorLookup(NamedTuple):
    """An index from the cells of the block into a polar scan."""

    left_columns: np.ndarray  # (cols + 1,) nearest column with floor evidence on each side, or -1
    right_columns: np.ndarray
    heights: np.ndarray  # (size, size) world z of a ground return in each cell, or NaN
    is_low: np.ndarray  # (size, size) the cell's only returns are under the ground line
    radius: float  # of all floor evidence, cells
    row_indices: np.ndarray  # (3, TILE_SIZE) scratch: column boundaries and bins of a row of cells


@compile_kernel
def build_floor_lookup(scan: PolarScan, sensor: SensorPose, size: int) -> FloorLookup:
    """Return the lookup for a block with a side of `size` cells."""
    cols = len(scan.states)
    heights, is_low = np.full((size, size), np.nan, np.float32), np.zeros((size, size), np.bool_)
    for col in range(cols):
        x_per_meter, y_per_meter = compute_direction(sensor, col, cols)
        for index in range(scan.return_counts[col]):
            beam = scan.return_beams[col, index]
            distance = scan.distances[col, beam]
            label = scan.labels[col, beam]
            if (label == GROUND or label >= DEPRESSION) and distance < scan.floor_range:
                x = np.uint32(sensor.x + distance * x_per_meter)
                y = np.uint32(sensor.y + distance * y_per_meter)
                if label == GROUND or math.isnan(heights[y, x]):
                    heights[y, x] = sensor.z + distance * scan.slopes[beam]
                    is_low[y, x] = label != GROUND
    has_floor = scan.extents > 0
    return FloorLookup(
        _find_nearest_columns(has_floor, -1),
        _find_nearest_columns(has_floor, 1),
        heights,
        is_low,
        scan.extents.max() / sensor.resolution + 1,
        np.empty((3, TILE_SIZE), np.uint32),
    )


@compile_inline
def _find_nearest_columns(has_floor: np.ndarray, direction: int) -> np.ndarray:
    """Return, for each boundary between columns, the nearest column in `direction`, or -1."""
    cols = len(has_floor)
    nearest = np.full(cols + 1, -1, np.int32)
    for boundary in range(cols + 1):
        for offset in range(int(_MAX_COLUMN_GAP_RAD * cols / (2 * math.pi)) + 1):
            col = (boundary + direction * offset - (direction < 0)) % cols
            if has_floor[col]:
                nearest[boundary] = col
                break
    return nearest


@compile_loop
def add_floor(
    tile: np.ndarray,
    start: int,
    corner: tuple[int, int],
    scan: PolarScan,
    lookup: FloorLookup,
    sensor: SensorPose,
    step_height: float,
) -> int:
    """Update `tile`, whose `corner` is (x, y), from cell `start` on; see TileStore.apply_kernel."""
    ceilings, row_indices = scan.ceilings, lookup.row_indices
    for y in range(start // TILE_SIZE, TILE_SIZE):
        _index_row(row_indices, scan, sensor, corner[0], corner[1] + y)
        for x in range(max(start - y * TILE_SIZE, 0), TILE_SIZE):
            k = row_indices[2, np.uint32(x)]
            if k >= ceilings.shape[1]:
                continue
            left = lookup.left_columns[row_indices[0, np.uint32(x)]]
            right = lookup.right_columns[row_indices[1, np.uint32(x)]]
            index = np.uint32(corner[1] + y), np.uint32(corner[0] + x)
            z, is_low = lookup.heights[index], lookup.is_low[index]
            state, floor = _combine_columns(scan, left, right, k, np.nan if is_low else z, sensor.z)
            if math.isnan(floor):
                if not is_low:
                    continue
                state, floor = NO_RETURN, z
            layer = find_layer(tile, y, x, floor)
            if layer < 0:
                if MEASURED < state < (DROP_BIN if len(tile) else EDGE):
                    continue  # an unknown cell does not justify a layer
                return y * TILE_SIZE + x
            cell = tile[np.uint32(layer), np.uint32(y), np.uint32(x)]
            if state > MEASURED:
                _remove_support(cell, state, floor)
                if is_low and abs(z - floor) < LEVEL_GAP_M / 2 and state != SHADOW:
                    _add_low_surface(cell, z)
                continue
            is_anchored = cell["is_anchored"] and cell["hazard"] == NO_HAZARD
            if not is_anchored or k * scan.bin_length <= scan.interpolation_range:
                _add_support(cell, state, floor, step_height)
            if left >= 0 and right >= 0:
                if not cell["is_anchored"] and cell["hazard"] == NO_HAZARD:
                    cell["is_anchored"] = _is_anchor(scan, left, right, k, floor - sensor.z)
                ceiling = sensor.z + min(
                    ceilings[np.uint32(left), k], ceilings[np.uint32(right), k]
                )
                if ceiling <= cell["ceiling"] + _CEILING_THICKNESS_M:
                    cell["ceiling"] = min(ceiling, cell["ceiling"])
                elif _is_ceiling_gone(scan, left + 1, k, cell["ceiling"] - sensor.z):
                    cell["ceiling"] = ceiling
    return -1


@compile_inline
def _index_row(
    row_indices: np.ndarray, scan: PolarScan, sensor: SensorPose, first_x: int, y: int
) -> None:
    """Write the column boundaries at both sides of each cell, and its bin. The loop vectorizes."""
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    cols = np.float32(len(scan.states))
    bins_per_cell = np.float32(sensor.resolution / scan.bin_length)
    first_dx, dy = np.float32(first_x + 0.5 - sensor.x), np.float32(y + 0.5 - sensor.y)
    for x in range(TILE_SIZE):
        dx = first_dx + np.float32(x)
        radius = np.sqrt(dx * dx + dy * dy)
        column = compute_column(sensor, dx, dy, len(scan.states))
        half_width = max(cols * np.float32(1 / (4 * math.pi)) / max(radius, one) - half, zero)
        first, last = column - half_width, column + half_width
        row_indices[0, x] = np.int32(first + cols if first < 0 else first)
        row_indices[1, x] = np.int32(last - cols if last >= cols else last)
        row_indices[2, x] = np.int32(bins_per_cell * radius)


@compile_inline
def _combine_columns(
    scan: PolarScan, left: int, right: int, k: int, ground_z: float, sensor_z: float
) -> tuple[int, float]:
    """Return a cell's bin state and world height, or NaN if the scan has no evidence for it.

    `ground_z` is the height of a ground return in the cell, or NaN. Without one, the columns on
    both sides must agree.
    """
    if left < 0 or right < 0:
        return MEASURED, ground_z
    left_col, right_col = np.uint32(left), np.uint32(right)
    left_state, right_state = int(scan.states[left_col, k]), int(scan.states[right_col, k])
    weaker, stronger = min(left_state, right_state), max(left_state, right_state)
    if stronger <= NO_RETURN and not math.isnan(ground_z):
        return MEASURED, ground_z
    if stronger <= MEASURED:
        if weaker == UNSUPPORTED:
            return UNSUPPORTED, np.nan
        return weaker, sensor_z + (scan.floors[left_col, k] + scan.floors[right_col, k]) / 2
    if math.isnan(ground_z):
        ground_z = sensor_z + scan.floors[left_col if left_state == stronger else right_col, k]
    if weaker < EDGE <= stronger:  # one column's depression may be an outlier
        return NO_RETURN, ground_z if weaker < INTERPOLATED else np.nan
    return stronger, ground_z


@compile_inline
def _is_anchor(scan: PolarScan, left: int, right: int, k: int, z: float) -> bool:
    """Return whether floor at height `z` in bin `k` is nearby, unobstructed and level."""
    distance = (k + 0.5) * scan.bin_length
    return (
        distance < scan.anchor_ranges[left] + scan.bin_length
        and max(scan.states[left, k], scan.states[right, k]) != UNSUPPORTED
        and abs(z - scan.ground_z - scan.grades[left] * distance) < _MAX_ANCHOR_OFFSET_M
    )


@compile_inline
def _add_low_surface(cell: np.void, z: float) -> None:
    """Record a return under the ground line. The window decides whether a ramp leads to it."""
    if not is_used(cell):
        cell["ceiling"], cell["hazard"], cell["evidence"] = np.inf, VOID, 0
    if cell["hazard"] in (VOID, DROP):
        cell["floor"], cell["support"] = z, MEASURED


@compile_loop
def _is_ceiling_gone(scan: PolarScan, column: int, k: int, z: float) -> bool:
    distance = (k + 0.5) * scan.bin_length
    weight, _, top, _ = compare_interval(
        scan, column, 1, distance, z, z + _CEILING_THICKNESS_M, 0.0
    )
    return weight > 0 and top < z


@compile_inline
def _add_support(cell: np.void, support: int, floor: float, step_height: float) -> None:
    """Add evidence of ground at `floor`. It removes only a hazard that it explains."""
    if not is_used(cell):
        cell["ceiling"] = np.inf
    elif has_intervals(cell):
        height = cell["floor"] + cell["top"] / 1000 - floor
        if cell["hazard"] == SOLID:
            if support < MEASURED or height > -step_height / 3:  # only if it is underground
                return
        elif support < INTERPOLATED:
            return
        elif height > step_height:
            cell["hazard"] = RAISED
            return
        elif cell["hazard"] == RAISED:  # each scan that hit it outvotes one that finds ground
            cell["hits_until_static"] += 1
            if cell["hits_until_static"] < STATIC_HIT_COUNT:
                return
    elif cell["hazard"] != NO_HAZARD and support < MEASURED:
        if support < INTERPOLATED:
            return
        # A lower floor explains the void. Otherwise, only an unconfirmed void expires.
        if floor > cell["floor"] - _VOID_MARGIN_M:
            cell["evidence"] -= cell["evidence"] < CONFIRMED_VOID_EVIDENCE
            if cell["evidence"] > 0:
                return
    # Repeated views are averaged, unless they differ so much that the odometry has drifted.
    change = floor - cell["floor"]
    if cell["hazard"] != NO_HAZARD or support > cell["support"] or abs(change) > step_height:
        cell["floor"] = floor
    else:
        cell["floor"] += _FLOOR_GAIN * change
    cell["is_anchored"] &= cell["hazard"] == NO_HAZARD
    cell["hazard"] = NO_HAZARD
    cell["support"] = max(cell["support"], support)
    cell["view_count"] = min(cell["view_count"] + 1, TRUSTED_VIEW_COUNT)


@compile_inline
def _remove_support(cell: np.void, state: int, max_z: float) -> None:
    """Add the evidence of a bin `state` against the floor. A void has no ground above `max_z`."""
    if has_intervals(cell) or (state == SHADOW and cell["view_count"] >= TRUSTED_VIEW_COUNT):
        return
    if state != SHADOW and cell["support"] == MEASURED:
        # Measured floor can disappear, as when a trailer leaves a dock, but one scan may be wrong.
        min_depth = _MIN_VOID_DEPTH_M if state == VOID_BIN else 0.0
        if state < VOID_BIN or cell["floor"] - max_z <= min_depth:
            if state == DROP_BIN and cell["hazard"] == VOID:
                cell["hazard"] = DROP
            return
        cell["view_count"] = max(cell["view_count"] - (1 if state == VOID_BIN else 2), 0)
        if cell["view_count"] > 0:
            return
    if state >= EDGE:
        if cell["hazard"] < VOID:
            cell["floor"], cell["ceiling"], cell["evidence"] = max_z, np.inf, 0
        cell["floor"] = min(cell["floor"], max_z)
        cell["hazard"] = max(cell["hazard"], DROP if state == DROP_BIN else VOID)
        weight = 1 if state == EDGE else CONFIRMED_VOID_EVIDENCE // (1 if state == DROP_BIN else 2)
        cell["evidence"] = min(cell["evidence"] + weight, MAX_EVIDENCE)
    cell["support"], cell["view_count"], cell["is_anchored"] = UNSUPPORTED, 0, False
