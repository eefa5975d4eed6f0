"""Project the obstacle returns of a scan into a square block of tiles, and add them to cells.

Positions are in cells from the corner of the block, so they stay small in any world frame.
"""

import math

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.mapping.cells import (
    INTERPOLATED,
    RAISED,
    SOLID,
    SUSPECT,
    TILE_SIZE,
    add_obstacle,
    find_layer,
    has_intervals,
    is_used,
)
from isovist_wm_ros.mapping.ground_segmentation import SLAB_THICKNESS_M
from isovist_wm_ros.mapping.polar_lookup import SensorPose, compute_direction, compute_spacing
from isovist_wm_ros.mapping.polar_scan import PolarScan

# A hit is a return, or the returns that one column has from one face.
HIT_DTYPE = np.dtype(
    [
        ("x", np.float32),
        ("y", np.float32),
        ("floor", np.float32),  # world heights, m
        ("bottom", np.float32),
        ("top", np.float32),
        ("hazard", np.uint8),
        ("spacing", np.uint8),
        ("is_moving", np.bool_),
        ("is_distant", np.bool_),  # beyond the range at which floor is mapped
    ],
    align=True,
)

_SURFACE_MARGIN_M = 0.001  # a wall on the boundary between two cells occupies the nearer one
_MAX_FACE_DEPTH_M = 0.1
_MIN_FOOT_HEIGHT_M = 0.05  # a lower return may be the floor under a boom
_MAX_TOP_DEPTH_M = 1.5  # of a top surface behind the face that it belongs to
_MAX_WALL_SPACINGS = 4.0  # hits in adjacent columns up to this many spacings apart are one wall
_MAX_WALL_GAP_M = 4.0
_MIN_STEP_FACTOR = 1.1  # a return this many step heights above known floor is an obstacle


@compile_kernel
def project_hits(scan: PolarScan, sensor: SensorPose, robot_height: float) -> np.ndarray:
    """Return the scan's obstacles as a HIT_DTYPE array."""
    cols, beams = scan.distances.shape
    max_distance = scan.max_range
    max_wall_length = min(_MAX_WALL_SPACINGS * max_distance * 2 * math.pi / cols, _MAX_WALL_GAP_M)
    capacity = cols * (beams + int(2 * max_wall_length / sensor.resolution) + 1)
    hits, count = np.empty(capacity, HIT_DTYPE), 0
    nearest_hits, nearest_distances = np.full(cols, -1), np.full(cols, np.inf)
    for col in range(cols):
        x_per_meter, y_per_meter = compute_direction(sensor, col, cols)
        face_distance = np.inf  # of the last hit, if it is from the previous return
        ground_distance = 0.0
        for index in range(scan.return_counts[col]):
            beam = scan.return_beams[col, index]
            label, distance = scan.labels[col, beam], scan.distances[col, beam]
            if not SUSPECT <= label <= SOLID or distance >= max_distance:
                face_distance, ground_distance = np.inf, max(ground_distance, distance)
                continue
            floor, is_moving = sensor.z + scan.bases[col, beam], scan.moving[col, beam]
            z = sensor.z + distance * scan.slopes[beam]
            bottom = top = min(z, floor + robot_height)
            if top < z < sensor.z:  # the top of a slab whose underside may be in the height band
                bottom = min(z - SLAB_THICKNESS_M, top)
            if face_distance < np.inf and hits[count - 1].is_moving == is_moving:
                face = hits[count - 1]
                if abs(distance - face_distance) < min(sensor.resolution / 2, _MAX_FACE_DEPTH_M):
                    face.top, face.hazard = max(face.top, top), max(face.hazard, label)
                    continue
                # The top of a box stands for the body under it, which later beams can test.
                is_top = top < sensor.z and 0 < distance - face_distance < _MAX_TOP_DEPTH_M
                if is_top and ground_distance < face_distance:
                    bottom = min(face.bottom, top)
            elif index > 0:  # the foot of a face is lower than a step, so it is no hit of its own
                foot_beam = scan.return_beams[col, index - 1]
                foot_z = sensor.z + scan.distances[col, foot_beam] * scan.slopes[foot_beam]
                if abs(scan.distances[col, foot_beam] - distance) < 1.5 * _MAX_FACE_DEPTH_M:
                    bottom = min(bottom, foot_z) if foot_z > floor + _MIN_FOOT_HEIGHT_M else bottom
            hit, face_distance = hits[count], distance
            offset = max(distance - _SURFACE_MARGIN_M, 0.0)
            hit.x, hit.y = sensor.x + offset * x_per_meter, sensor.y + offset * y_per_meter
            hit.floor, hit.bottom, hit.top, hit.hazard = floor, bottom, top, label
            hit.spacing, hit.is_moving = compute_spacing(distance, cols), is_moving
            hit.is_distant = distance >= scan.floor_range
            if label != SUSPECT and distance < nearest_distances[col]:
                nearest_hits[col], nearest_distances[col] = count, distance
            count += 1
    for col in range(cols):
        if nearest_hits[col] >= 0 and nearest_hits[col - 1] >= 0:
            max_gap = _MAX_WALL_SPACINGS * nearest_distances[col] * 2 * math.pi / cols
            max_length = min(max_gap, max_wall_length) / sensor.resolution
            count = _join_wall(hits, count, nearest_hits[col], nearest_hits[col - 1], max_length)
    return hits[:count]


@compile_inline
def _join_wall(hits: np.ndarray, count: int, first: int, second: int, max_length: float) -> int:
    """Append hits between two that are under `max_length` cells apart; return the new count."""
    start, end = hits[first], hits[second]
    dx, dy = end.x - start.x, end.y - start.y
    length = math.hypot(dx, dy)
    if length < max_length and start.is_moving == end.is_moving:
        for index in range(1, int(2 * length) + 1):
            hits[count] = start
            hits[count].x += dx * index / (2 * length)
            hits[count].y += dy * index / (2 * length)
            count += 1
    return count


@compile_kernel
def group_hits(hits: np.ndarray, tile_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of `hits` sorted into groups, and the start of each group among them.

    The groups are the tile_count² tiles in row-major order, followed by all moving hits.
    """
    groups, starts = np.empty(len(hits), np.int64), np.zeros(tile_count**2 + 2, np.int64)
    for index in range(len(hits)):
        hit = hits[index]
        tile_index = int(hit.y) // TILE_SIZE * tile_count + int(hit.x) // TILE_SIZE
        groups[index] = tile_count**2 if hit.is_moving else tile_index
        starts[groups[index] + 1] += 1
    starts = np.cumsum(starts)
    order, positions = np.empty(len(hits), np.int64), starts.copy()
    for index in range(len(hits)):
        order[positions[groups[index]]] = index
        positions[groups[index]] += 1
    return order, starts


@compile_kernel
def add_hits(
    tile: np.ndarray, start: int, hits: np.ndarray, order: np.ndarray, step_height: float
) -> int:
    """Occupy the cells of `hits[order[start:]]` in `tile`; see TileStore.apply_kernel."""
    is_hit = np.zeros((TILE_SIZE, TILE_SIZE), np.bool_)
    for index in range(start, len(order)):
        hit = hits[order[index]]
        x, y = int(hit.x) % TILE_SIZE, int(hit.y) % TILE_SIZE
        layer = find_layer(tile, y, x, hit.floor)
        if layer < 0 and len(tile) and (hit.hazard == SUSPECT or hit.is_distant):
            continue  # its level is uncertain, so it does not justify another layer
        if layer < 0:
            return index
        cell, hazard = tile[layer, y, x], hit.hazard
        if hazard == SUSPECT and hit.is_distant and not is_used(cell):
            continue  # the cell stays unknown either way
        if hazard < SOLID and cell["support"] >= INTERPOLATED and not has_intervals(cell):
            height = hit.top - cell["floor"]
            if height > _MIN_STEP_FACTOR * step_height:
                hazard = RAISED
            elif hazard == SUSPECT or cell["view_count"] > 0:
                # Earlier scans found ground at about this height. Each of them outvotes one hit.
                cell["view_count"] -= hazard == RAISED and not is_hit[y, x]
                is_hit[y, x] = True
                continue
        add_obstacle(cell, hazard, hit.floor, hit.bottom, hit.top)
        cell["spacing"], cell["age"] = min(cell["spacing"], hit.spacing), 0
        cell["hit_x"], cell["hit_y"] = int(256 * hit.x) % 256, int(256 * hit.y) % 256
        if not is_hit[y, x] and cell["hits_until_static"] > 0:
            cell["hits_until_static"] -= 1
        is_hit[y, x] = True
    return -1
