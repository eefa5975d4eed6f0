"""Withhold the floor that a scan sees only under or through a known obstacle.

The front edge of a shelf hides the shelf, but not the floor under it. Likewise, floor that is
interpolated across the blind ring may lie under a low obstacle that was seen from farther away.
"""

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline
from isovist_wm_ros.mapping.cells import LEVEL_GAP_M, MEASURED, UNSUPPORTED
from isovist_wm_ros.mapping.polar_lookup import PASS_DISTANCE_M, find_beam, wrap_column
from isovist_wm_ros.mapping.polar_scan import EDGE, SHADOW, PolarScan

_MAX_THIN_HEIGHT_MM = 150
_THIN_DEPTH_M, _THICK_DEPTH_M = 1.2, 3.0  # how far an obstacle is assumed to extend at most
_MAX_FLOOR_OFFSET_M = 3.5  # from the sensor; an obstacle farther above or below is on another level


@compile_inline
def cast_shadow(
    cell: np.void, scan: PolarScan, column: int, width: int, distance: float, floor: float
) -> None:
    """Mark the bins behind `cell`, in `width` columns on each side, that lie under its top."""
    if distance >= scan.floor_range or abs(floor) > _MAX_FLOOR_OFFSET_M:
        return
    states, floors, bin_length = scan.states, scan.floors, scan.bin_length
    cols, bin_count = states.shape
    width, extent = min(width, cols // 8), 0.0
    for offset in range(-width, width):
        extent = max(extent, scan.extents[wrap_column(column + offset, cols)])
    if extent < distance:
        return
    bottom, top = floor + cell["bottom"] / 1000, floor + cell["top"] / 1000
    is_thin = cell["top"] - cell["bottom"] <= _MAX_THIN_HEIGHT_MM
    end = distance + (_THIN_DEPTH_M if is_thin else _THICK_DEPTH_M)
    if top < 0 or bottom > 0:
        end = _find_crossing(
            scan, wrap_column(column, cols), distance, end, bottom if bottom > 0 else top
        )
    first_bin, end_bin = int(distance / bin_length) + 1, min(int(end / bin_length), bin_count)
    rise_per_bin = top / distance * bin_length
    for offset in range(-width, width):
        col = wrap_column(column + offset, cols)
        scan.anchor_ranges[col] = min(scan.anchor_ranges[col], distance)
        for index in range(first_bin, end_bin):
            k = np.uint32(index)
            state, top_z = states[col, k], rise_per_bin * (index + 0.5)
            if state == UNSUPPORTED and floor < top_z:  # a single ground return may still fall here
                states[col, k], floors[col, k] = SHADOW, np.nan
            elif (UNSUPPORTED < state <= MEASURED or state == EDGE) and (
                floor - LEVEL_GAP_M < floors[col, k] < min(top_z, floor + LEVEL_GAP_M)
            ):
                states[col, k] = SHADOW


@compile_inline
def _find_crossing(scan: PolarScan, col: np.uint32, start: float, end: float, z: float) -> float:
    """Return the first distance after `start` at which a beam crosses height `z`, or `end`."""
    slopes, direction = scan.slopes, 1 if z < 0 else -1
    beam = find_beam(slopes, z / start) - (direction < 0)
    while 0 <= beam < len(slopes) and 0 < z / slopes[beam] < end:
        if scan.distances[col, beam] > z / slopes[beam] + PASS_DISTANCE_M:
            return z / slopes[beam]
        beam += direction
    return end
