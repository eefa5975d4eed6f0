"""Remove the obstacles that a scan's beams pass through.

The test is three-dimensional: a beam over or under an obstacle, or on another level, is no
evidence against it. Heights are relative to the sensor.
"""

import math

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_loop
from isovist_wm_ros.mapping.cells import (
    HIDDEN,
    MAX_EVIDENCE,
    MIN_TALL_HEIGHT_MM,
    NO_HAZARD,
    RAISED,
    TILE_SIZE,
    TRUSTED_VIEW_COUNT,
    UNSUPPORTED,
    add_interval,
    has_intervals,
    set_interval,
    to_millimeters,
)
from isovist_wm_ros.mapping.ground_segmentation import GROUND
from isovist_wm_ros.mapping.polar_lookup import (
    PASS_DISTANCE_M,
    SensorPose,
    compute_column,
    compute_spacing,
    find_beam,
    wrap_column,
)
from isovist_wm_ros.mapping.polar_scan import PolarScan
from isovist_wm_ros.mapping.residue import mark_mover
from isovist_wm_ros.mapping.shadows import cast_shadow

# Evidence against an interval from one scan.
_PASSED = MAX_EVIDENCE // 2  # beams with returns pass through it on both sides
_NEARLY_PASSED = 2  # on one side only, or just above and below it
_MISSED = 1  # beams without returns pass through it; so they do at a dark surface
_OCCLUDED_BY_MOVER, _OCCLUDED = 4, 2  # only for a recent, tall obstacle

_NO_OCCLUDER, _OCCLUDER, _MOVING_OCCLUDER = range(3)

_PASS_DESCENT_M = 0.1  # a steep beam has passed a point once it is this much lower
_HEIGHT_ERROR_M = 0.003  # between two scans from one pose
_HEIGHT_ERROR_PER_SPACING = 0.004  # m per cm of column spacing
_EDGE_MARGIN_M = 0.1
_MAX_NEIGHBOR_COLUMNS = 3  # on each side
_MAX_DENSE_ROW_SLOPE = 0.01  # between adjacent rows that test the space between them
_MIN_THICKNESS_M = 0.04  # of an obstacle that is kept between two rows
_MAX_SPLIT_DISTANCE_M = 10.0
_MAX_MOVER_DISTANCE_M = 3.0


@compile_loop
def clear_traversed_cells(
    tile: np.ndarray,
    corner: tuple[int, int],
    scan: PolarScan,
    sensor: SensorPose,
    is_near_mover: np.ndarray,
) -> None:
    """Reduce the evidence for obstacles that `scan` contradicts; the rest cast shadows on it.

    `corner` is the tile's (x, y) in the block. A tall obstacle that is removed counts as a mover.
    """
    cols = len(scan.states)
    for layer in range(len(tile)):
        for y in range(TILE_SIZE):
            for x in range(TILE_SIZE):
                cell = tile[layer, y, x]
                if not has_intervals(cell):
                    continue
                dx = (corner[0] + x + (cell["hit_x"] + 0.5) / 256 - sensor.x) * sensor.resolution
                dy = (corner[1] + y + (cell["hit_y"] + 0.5) / 256 - sensor.y) * sensor.resolution
                distance = max(math.sqrt(dx * dx + dy * dy), 0.01)
                if distance >= scan.max_range:
                    continue
                column = int(compute_column(sensor, dx, dy, cols))
                width = math.ceil(sensor.resolution / distance * cols / (2 * math.pi))
                floor = cell["floor"] - sensor.z
                is_tall = cell["top"] - cell["bottom"] >= MIN_TALL_HEIGHT_MM
                cell["age"] += cell["age"] < 255
                _test_cell(cell, scan, column, min(width, _MAX_NEIGHBOR_COLUMNS), distance, floor)
                if cell["hazard"] >= RAISED:
                    cast_shadow(cell, scan, column, (width + 1) // 2, distance, floor)
                elif is_tall and not has_intervals(cell):
                    mark_mover(is_near_mover, corner[0] + x, corner[1] + y, sensor.resolution)


@compile_inline
def _test_cell(
    cell: np.void, scan: PolarScan, column: int, width: int, distance: float, floor: float
) -> None:
    """Update the evidence of a cell's intervals, and remove those for which it is used up."""
    spacing, is_recent = compute_spacing(distance, len(scan.states)), cell["hits_until_static"] > 0
    has_appeared = is_recent and cell["view_count"] >= TRUSTED_VIEW_COUNT
    # Columns much sparser than those that found a thin obstacle may pass on both sides of it.
    if spacing > 1.5 * cell["spacing"] + 5 and not has_appeared:
        return
    # A height that was measured from farther away is less accurate.
    slack = _HEIGHT_ERROR_M + _HEIGHT_ERROR_PER_SPACING * max(cell["spacing"] - spacing, 0)
    intervals = (cell["bottom"], cell["gap_bottom"]), (cell["gap_top"], cell["top"])
    is_tall = cell["top"] - cell["bottom"] >= MIN_TALL_HEIGHT_MM
    max_weight, kept_count, is_hidden = 0, 0, False
    for index in range(1 + (cell["gap_bottom"] < cell["gap_top"])):
        bottom_mm, top_mm = int(intervals[index][0]), int(intervals[index][1])
        weight, kept_bottom, kept_top, occluder = compare_interval(
            scan, column, width, distance, floor + bottom_mm / 1000, floor + top_mm / 1000, slack
        )
        # An object that follows the robot occludes its own earlier positions.
        if occluder == _MOVING_OCCLUDER and is_recent and is_tall:
            weight, kept_top, is_hidden = _OCCLUDED_BY_MOVER, -np.inf, True
        elif occluder != _NO_OCCLUDER and has_appeared and is_tall:
            weight, kept_top, is_hidden = _OCCLUDED, -np.inf, True
        max_weight = max(max_weight, weight)
        if weight >= cell["evidence"]:
            if kept_top < kept_bottom:
                continue
            bottom_mm = to_millimeters(kept_bottom - floor)
            top_mm = to_millimeters(kept_top - floor)
        if kept_count == 0:
            set_interval(cell, bottom_mm, top_mm)
        else:
            add_interval(cell, bottom_mm, top_mm)
        kept_count += 1
    evidence = cell["evidence"] - max_weight
    cell["evidence"] = evidence if evidence > 0 else MAX_EVIDENCE
    if kept_count == 0 and is_hidden:
        cell["hazard"], cell["support"], cell["evidence"] = HIDDEN, UNSUPPORTED, 0
    elif kept_count == 0:
        cell["hazard"] = NO_HAZARD


@compile_inline
def _has_passing_beam(
    scan: PolarScan, column: int, width: int, row: np.uint32, distance: float
) -> bool:
    """Return whether `row` reaches beyond `distance` within `width` columns of `column`."""
    has_passed = False
    for offset in range(-width, width):
        col = wrap_column(column + offset, len(scan.distances))
        has_passed |= scan.distances[col, row] > distance + PASS_DISTANCE_M
    return has_passed


@compile_inline
def compare_interval(
    scan: PolarScan,
    column: int,
    width: int,
    distance: float,
    bottom: float,
    top: float,
    slack: float,
) -> tuple[int, float, float, int]:
    """Compare the heights [bottom, top] at `distance` with `width` columns on each side.

    Return the evidence against the interval; the bottom and top of the part that this evidence
    does not contradict, with top < bottom if there is none; and the type of its occluder.
    """
    slopes, distances = scan.slopes, scan.distances
    cols, beams = distances.shape
    # One beam near the top or bottom may pass outside of the obstacle, so it does not count.
    margin, middle = min((top - bottom) / 4, _EDGE_MARGIN_M) - slack, (bottom + top) / 2
    sides, has_return, is_exact, is_clear_below, is_done = 0, False, False, False, False
    lowest_pass, highest_pass, lowest_hit, highest_hit = np.inf, -np.inf, np.inf, -np.inf
    for beam in range(find_beam(slopes, (top + slack) / distance) - 1, -1, -1):
        row, row_above = np.uint32(beam), np.uint32(min(beam + 1, beams - 1))
        z, z_above = slopes[row] * distance, slopes[row_above] * distance
        is_below = z < bottom - slack
        for offset in range(-width, width):
            col = wrap_column(column + offset, cols)
            overshoot = distances[col, row] - distance
            if math.isnan(overshoot):
                continue
            is_done |= is_below
            descent = -max(overshoot, 0.0) * slopes[row]
            if overshoot > PASS_DISTANCE_M or descent > _PASS_DESCENT_M:
                is_clear_below |= is_below
                is_through = bottom + margin <= z <= top - margin or (
                    not is_below and highest_pass - z > _EDGE_MARGIN_M
                )
                is_enclosed = (
                    z <= middle < z_above < z + _MAX_DENSE_ROW_SLOPE * distance
                    and _has_passing_beam(scan, column, width, row_above, distance)
                )
                if is_through or is_enclosed:
                    sides |= 1 if offset < 0 else 2
                    is_exact |= is_through or z_above - z < _MIN_THICKNESS_M
                    has_return |= overshoot < np.inf
                if is_enclosed or not is_below:
                    lowest_pass, highest_pass = z, max(highest_pass, z)
            elif scan.labels[col, row] == GROUND:
                is_clear_below = is_done = True
            elif is_below:
                continue
            elif overshoot >= -PASS_DISTANCE_M and not scan.moving[col, row]:
                if distance > _MAX_SPLIT_DISTANCE_M:
                    return 0, bottom, top, _NO_OCCLUDER
                lowest_hit, highest_hit = z, max(highest_hit, z)
            elif sides == 0 or lowest_pass == z:
                is_mover = scan.moving[col, row] and overshoot > -_MAX_MOVER_DISTANCE_M
                occluder = _MOVING_OCCLUDER if is_mover else _OCCLUDER
                return 0, bottom, top, occluder if lowest_hit == np.inf else _NO_OCCLUDER
            else:
                is_done = True
        if is_done or (is_below and sides == 0):
            break
    if sides == 0:
        return 0, bottom, top, _NO_OCCLUDER
    weight = _MISSED if not has_return else _PASSED if sides == 3 and is_exact else _NEARLY_PASSED
    if lowest_hit < np.inf:
        # Adjacent beams joined two rails into one interval: keep only what is hit now.
        return MAX_EVIDENCE if weight == _PASSED else 0, lowest_hit, highest_hit, _NO_OCCLUDER
    # The part under the lowest beam stays, like a pallet whose load has been removed.
    return weight, bottom, -np.inf if is_clear_below else lowest_pass - _EDGE_MARGIN_M, _NO_OCCLUDER
