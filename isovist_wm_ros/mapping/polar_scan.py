"""A scan in polar form: labeled returns, and the floor and ceiling along each azimuth.

Heights are relative to the sensor, and distances are horizontal.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel, compile_loop
from isovist_wm_ros.mapping.cells import (
    EXTRAPOLATED,
    INTERPOLATED,
    MEASURED,
    RAISED,
    SOLID,
    SUSPECT,
)
from isovist_wm_ros.mapping.ground_segmentation import (
    DEPRESSION,
    DIP,
    GROUND,
    OVERHEAD,
    RETURN_DTYPE,
    Limits,
    label_returns,
)
from isovist_wm_ros.mapping.settings import MapSettings

# States of a bin, in addition to the values of a cell's `support`.
NO_RETURN = 4  # a beam that should have hit the floor returned nothing
SHADOW = 5  # the floor is visible only under an obstacle
EDGE = 6  # the floor ends somewhere in this span
VOID_BIN = 7  # a beam passed under the floor's level
DROP_BIN = 8  # a steep beam crossed that level

_MAX_BIN_LENGTH_M = 0.25
_RANGE_NOISE_M = 0.02  # bound on the height error that range noise and rough ground cause
_MAX_ROW_ERROR_RAD = 0.01
_MIN_INTERPOLATION_CELLS = 50  # a coarse map is for planning over long distances
_MIN_GRAZING_SLOPE = 0.05  # of a beam that finds floor beyond `interpolation_range`
# The longest interpolated gap is a fraction of `interpolation_range`, or that range less an offset.
_MAX_GAP_FRACTION, _MAX_GAP_OFFSET_M = 0.37, 6.6
_MAX_FAR_GAP_FRACTION = 0.08  # for a gap beyond that range
_VOID_RANGE_FACTOR, _MAX_FLOOR_RANGE_FACTOR = 1.4, 2.4  # of `interpolation_range`
_BASE_RADIUS_M = 0.3
_BLIND_RING_MARGIN_M = 0.55
_MAX_MEASURED_GAP_M = 0.4
_MAX_BEAM_HEIGHT_FRACTION = 0.05  # of `interpolation_range`, for a beam over extrapolated floor
_MAX_DROPOUT_GAP_M = 1.0  # no-return beams between returns this close are dropouts
_NO_RETURN_LENGTH_M = 5.0
_MIN_DROP_SLOPE = 0.1  # a shallower beam also passes under the ground line at the crest of a road
_MIN_DROP_DEPTH_FRACTION = 0.03  # of the distance, under the robot's plane; less may be camber
_DROP_WIDTH_M = 0.4
_MAX_VOID_DEPTH_M = 0.5  # keeps a void on the level of the floor around it
_EDGE_MARGIN_M = 0.15
_MAX_CEILING_GAP_M = 0.6  # a longer gap needs a third return from the same plane


class PolarScan(NamedTuple):
    """Beams are the isovist's rows from the lowest up, and bins run outward."""

    slopes: np.ndarray  # (beams,) tangent of the elevation
    distances: np.ndarray  # (cols, beams) NaN if unobserved, +inf for no return
    moving: np.ndarray  # (cols, beams) bool
    labels: np.ndarray  # (cols, beams) defined where there is a return
    bases: np.ndarray  # (cols, beams) height of the ground under each return
    return_beams: np.ndarray  # (cols, beams + 1) the first `return_counts` have a return
    return_counts: np.ndarray  # (cols,)
    states: np.ndarray  # (cols, bins)
    floors: np.ndarray  # (cols, bins) height of the floor, or an upper bound for it in a void
    ceilings: np.ndarray  # (cols, bins) height of the lowest surface above the robot, or +inf
    extents: np.ndarray  # (cols,) distance of the farthest bin with a state, or surface return
    anchor_ranges: np.ndarray  # (cols,) up to which floor is nearby and in front of all obstacles
    grades: np.ndarray  # (cols,) slope of the robot's ground plane
    ground_z: float  # height of that plane under the sensor
    bin_length: float
    interpolation_range: float
    max_gap: float  # between two returns, for floor to be interpolated
    floor_range: float  # beyond it, beams graze the floor too shallowly to find steps and pits
    max_range: float  # of obstacles


def build_polar_scan(
    grid: Grid,
    depth: np.ndarray,
    moving: np.ndarray | None,
    plane: tuple[float, float, float],
    settings: MapSettings,
) -> PolarScan:
    """Return the polar form of `depth`, given the ground's (height, x slope, y slope)."""
    elevations, shape = grid.elevations[::-1], (grid.cols, grid.rows)
    cosines, distances = np.cos(elevations), np.empty(shape, np.float32)
    max_return_count = _compute_distances(depth, cosines.astype(np.float32), distances)
    limits = Limits(settings.step_height, settings.robot_height, settings.max_slope)
    near_range = max(settings.interpolation_range, _MIN_INTERPOLATION_CELLS * settings.resolution)
    if max_return_count <= 2:  # a planar scanner sees no ground, and cannot tell a ramp from a wall
        limits, near_range = limits._replace(max_slope=0.0), np.inf
    max_range = settings.window_cell_count // 2 * settings.resolution
    floor_range = max(-plane[0] / _MIN_GRAZING_SLOPE, near_range)
    floor_range = min(floor_range, _MAX_FLOOR_RANGE_FACTOR * near_range, max_range)
    bin_length = settings.resolution / math.ceil(settings.resolution / _MAX_BIN_LENGTH_M)
    bin_range = min(max(floor_range, _VOID_RANGE_FACTOR * near_range), max_range)
    bin_shape = (grid.cols, round(bin_range / bin_length))
    scan = PolarScan(
        slopes=np.tan(elevations),
        distances=distances,
        moving=np.zeros(shape, bool) if moving is None else moving[::-1].T.astype(bool, order="C"),
        labels=np.empty(shape, np.uint8),
        bases=np.empty(shape, np.float32),
        return_beams=np.empty((grid.cols, grid.rows + 1), np.uint32),
        return_counts=np.empty(grid.cols, np.int64),
        states=np.zeros(bin_shape, np.uint8),
        floors=np.empty(bin_shape, np.float32),
        ceilings=np.full(bin_shape, np.inf, np.float32),
        extents=np.zeros(grid.cols),
        anchor_ranges=np.full(grid.cols, near_range),
        grades=plane[1] * np.cos(grid.azimuths) + plane[2] * np.sin(grid.azimuths),
        ground_z=plane[0],
        bin_length=bin_length,
        interpolation_range=near_range,
        max_gap=max(_MAX_GAP_FRACTION * near_range, near_range - _MAX_GAP_OFFSET_M),
        floor_range=floor_range,
        max_range=max_range,
    )
    # A return lies anywhere in its row, except that a coarse grid holds rays through the centers.
    row_errors = np.minimum(-np.diff(grid.edges)[::-1] / 2, _MAX_ROW_ERROR_RAD)
    slope_errors = row_errors / np.maximum(cosines**2, 0.3)
    returns = np.empty(grid.rows + 1, RETURN_DTYPE)
    _process_columns(scan, returns, slope_errors, limits)
    return scan


@compile_kernel
def _compute_distances(depth: np.ndarray, cosines: np.ndarray, distances: np.ndarray) -> int:
    """Fill `distances` from `depth`, and return the largest number of returns in a column."""
    rows, cols = depth.shape
    block, counts = np.empty((rows, 32), np.float32), np.zeros(cols, np.int32)
    for start in range(0, cols, 32):  # blocks keep the transposition in the cache
        width, block_counts = min(32, cols - start), counts[start:]
        for beam in range(rows):
            ranges = depth[rows - 1 - beam, start:]
            for col in range(width):
                is_valid = ranges[col] > 0
                block[beam, col] = ranges[col] * cosines[beam] if is_valid else np.float32(np.nan)
                block_counts[col] += is_valid & (ranges[col] < np.inf)
        for col in range(width):
            column = distances[start + col]
            for beam in range(rows):
                column[beam] = block[beam, col]
    return counts.max()


@compile_loop
def _process_columns(
    scan: PolarScan, returns: np.ndarray, slope_errors: np.ndarray, limits: Limits
) -> None:
    """Fill `scan` from its distances. `returns` is scratch for one column."""
    for col in range(len(scan.distances)):
        count = scan.return_counts[col] = _gather_returns(scan, col, slope_errors, returns)
        label_returns(returns, count, scan.ground_z, scan.grades[col], limits)
        for index in range(count):
            point, beam = returns[index], scan.return_beams[col, index]
            scan.labels[col, beam], scan.bases[col, beam] = point.label, point.base
            if RAISED <= point.label <= SOLID:
                scan.anchor_ranges[col] = min(scan.anchor_ranges[col], point.distance)
            elif point.label == GROUND or point.label >= DEPRESSION:
                scan.extents[col] = max(scan.extents[col], min(point.distance, scan.floor_range))
        _fill_floor(scan, col, returns, count)
        _fill_ceiling(scan, col, returns, count)


@compile_inline
def _gather_returns(
    scan: PolarScan, col: int, slope_errors: np.ndarray, returns: np.ndarray
) -> int:
    """Return a column's count of returns. The entry after them holds only a `miss_slope`."""
    beams, distances, observed_count = scan.return_beams[col], scan.distances[col], 0
    for row in range(len(distances)):  # without a branch, since real scans are ragged
        beams[np.uint32(observed_count)] = row
        observed_count += not math.isnan(distances[row])
    count, miss_slope = 0, np.inf
    for index in range(observed_count):
        beam = beams[index]
        if distances[beam] == np.inf:
            miss_slope = min(miss_slope, scan.slopes[beam])
            continue
        point, beams[np.uint32(count)] = returns[np.uint32(count)], beam
        point.distance, point.z = distances[beam], distances[beam] * scan.slopes[beam]
        point.noise = _RANGE_NOISE_M + point.distance * slope_errors[beam]
        point.miss_slope, miss_slope = miss_slope, np.inf
        count += 1
    returns[count].miss_slope = miss_slope
    return count


@compile_inline
def _fill_floor(scan: PolarScan, col: int, returns: np.ndarray, count: int) -> None:
    """Fill one column's bins from each ground return to the next return."""
    last_distance, last_z = 0.0, scan.ground_z  # the farthest ground return
    is_level = True  # that return is not on a step
    is_open = True  # every beam since then has reached the ground
    is_obstructed = False  # one of them has returned from above the ground
    void_end = 0.0  # beams have passed under the ground line up to this distance
    if count:  # the robot stands on the center of its blind ring
        radius = min(_BASE_RADIUS_M, returns[0].distance)
        _fill_bins(scan, col, 0.0, radius, INTERPOLATED, last_z, 0.0)
    for index in range(count + 1):
        point = returns[index]
        gap = point.distance - last_distance if index < count else np.inf
        if is_open and point.miss_slope < np.inf and gap > _MAX_DROPOUT_GAP_M:
            is_open = False  # water, a black car and a deep drop all return nothing
            if point.miss_slope < 0:
                start = max(last_z / point.miss_slope, last_distance)
                end = min(last_distance + gap, start + _NO_RETURN_LENGTH_M, scan.floor_range)
                _fill_bins(scan, col, start, end, NO_RETURN, last_z, 0.0)
        if index == count or gap <= 0 or point.label == OVERHEAD:
            continue
        is_ground = point.label == GROUND
        if point.label in (DEPRESSION, DIP):
            end = min(
                point.distance + _EDGE_MARGIN_M, _VOID_RANGE_FACTOR * scan.interpolation_range
            )
            if point.label == DEPRESSION:
                is_edge = void_end <= last_distance and not is_obstructed
                end = _fill_void(scan, col, point, max(last_distance, void_end), end, is_edge)
                void_end = max(void_end, point.distance + _EDGE_MARGIN_M)
            if is_open and last_distance > 0:
                _fill_bins(scan, col, last_distance - _EDGE_MARGIN_M, end, EDGE, last_z, 0.0)
        elif is_open and (is_ground or (is_level and point.z >= point.base - point.noise)):
            _fill_span(scan, col, last_distance, last_z, point)
        is_open = is_ground
        is_obstructed = not is_ground and (is_obstructed or SUSPECT <= point.label <= SOLID)
        if is_ground:
            last_distance, last_z = point.distance, point.z
            is_level = abs(point.z - point.base) < 2 * point.noise and not point.is_riser


@compile_inline
def _fill_span(scan: PolarScan, col: int, start: float, start_z: float, point: Any) -> None:
    """Fill the floor from a ground return at `start`, or from the robot, to the next return."""
    gap, end = point.distance - start, min(point.distance, scan.floor_range)
    slope, state = (point.z - start_z) / gap, INTERPOLATED
    if point.label != GROUND:
        slope, state = point.grade, EXTRAPOLATED
        if point.z - point.base > _MAX_BEAM_HEIGHT_FRACTION * scan.interpolation_range:
            return
    elif gap <= _MAX_MEASURED_GAP_M:
        state = MEASURED
    if gap > _MAX_FAR_GAP_FRACTION * scan.interpolation_range:
        end = min(end, scan.interpolation_range)
    intercept = start_z - slope * start
    is_blind_ring = start == 0 and scan.interpolation_range < np.inf
    if gap <= scan.max_gap and not is_blind_ring:
        _fill_bins(scan, col, start, end, state, intercept, slope)
    elif point.label == GROUND:  # a pit fits into the gap, so only its ends are floor
        margin = min(_BLIND_RING_MARGIN_M, gap / 4) if is_blind_ring else _EDGE_MARGIN_M
        _fill_bins(scan, col, start, min(start + _EDGE_MARGIN_M, end), state, intercept, slope)
        _fill_bins(scan, col, point.distance - margin, end, state, intercept, slope)


@compile_inline
def _fill_void(
    scan: PolarScan, col: int, point: Any, min_start: float, end: float, is_edge: bool
) -> float:
    """Fill the bins in which the beam to `point` is under the ground line; return their start.

    Their height is halfway between the two: a floor that is found lower is a ramp down.
    """
    beam_slope = point.z / point.distance
    line_z = point.base - point.grade * point.distance  # under the sensor
    start = min(max(line_z / (beam_slope - point.grade), min_start), end)
    slope, level_z = (beam_slope + point.grade) / 2, line_z + point.grade * start
    _fill_bins(scan, col, start, end, VOID_BIN, line_z / 2, slope, level_z)
    depth = scan.ground_z + scan.grades[col] * point.distance - point.z
    is_deep = depth > _MIN_DROP_DEPTH_FRACTION * point.distance
    is_steep = point.grade - beam_slope >= _MIN_DROP_SLOPE
    if is_edge and is_deep and is_steep and start < scan.interpolation_range:
        _fill_bins(scan, col, start, min(start + _DROP_WIDTH_M, end), DROP_BIN, line_z / 2, slope)
    return start


@compile_inline
def _fill_bins(
    scan: PolarScan,
    col: int,
    start: float,
    end: float,
    state: int,
    intercept: float,
    slope: float,
    level_z: float = -np.inf,
) -> None:
    """Set `state` and a line of heights, at most _MAX_VOID_DEPTH_M under `level_z`, in a span."""
    bin_length = scan.bin_length
    end = min(end, scan.states.shape[1] * bin_length)
    if start < end:
        scan.extents[col] = max(scan.extents[col], end)
        for k in range(int(max(start, 0.0) / bin_length + 0.5), int(end / bin_length + 0.5)):
            z = max(intercept + slope * (k + 0.5) * bin_length, level_z - _MAX_VOID_DEPTH_M)
            scan.states[col, np.uint32(k)], scan.floors[col, np.uint32(k)] = state, z


@compile_inline
def _fill_ceiling(scan: PolarScan, col: int, returns: np.ndarray, count: int) -> None:
    """Fill the bins of overhead returns, and those between returns from one level surface."""
    ceilings, plane_count = scan.ceilings[col], 0  # of consecutive returns at one height
    for index in range(count):
        point, previous = returns[index], returns[max(index - 1, 0)]
        if point.label != OVERHEAD:
            plane_count = 0
            continue
        is_level = abs(point.z - previous.z) < 1.5 * point.noise and not point.is_face
        plane_count = plane_count + 1 if is_level else 1
        end = point.distance
        if plane_count >= 3:
            end = returns[index - (2 if plane_count == 3 else 1)].distance
        elif plane_count == 2 and previous.distance - point.distance < _MAX_CEILING_GAP_M:
            end = previous.distance
        first = int(point.distance / scan.bin_length)
        for k in range(first, min(max(int(end / scan.bin_length), first) + 1, len(ceilings))):
            ceilings[k] = min(ceilings[k], point.z)
