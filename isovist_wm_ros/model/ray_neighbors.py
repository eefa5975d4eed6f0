"""The remembered points beside each ray, found by one sweep in azimuth in each direction."""

from collections.abc import Sequence

import numpy as np

from isovist_wm_ros.isovist import Grid, compute_relative_pose
from isovist_wm_ros.isovist.jit import compile_kernel
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.isovist.projection import project_points
from isovist_wm_ros.model.keyframes import MemoryFrame

RaySource = tuple[MemoryFrame, np.ndarray | None]  # a frame, and its (M, 3) returns if known

DEGREE_GRID = Grid(180, 360)  # its image coordinates are zenith and azimuth in degrees
ZENITH, AZIMUTH, RANGE, BASELINE = range(4)  # the rows of an array of points
NEIGHBOR_COUNT = 6  # on the left and on the right, in the ray's strip and the two adjacent ones
_STRIPS_PER_DEGREE = 4  # of zenith
_BINS_PER_DEGREE = 12  # of azimuth; points in one bin are not ordered
_BIN_COUNT = 360 * _BINS_PER_DEGREE
_OVERLAP_BINS = 45 * _BINS_PER_DEGREE  # a sweep starts this early, since azimuth wraps around
_POINT_BUDGET = 200_000  # older frames are omitted once this many points are collected


def project_to_grid(grid: Grid, points: np.ndarray, image_from_points: Pose) -> np.ndarray:
    """Return the (3, N) row, column and range of (N, 3) float32 `points`."""
    coordinates = np.empty((3, len(points)), np.float32)
    project_points(grid.params, points, np.ascontiguousarray(image_from_points), coordinates)
    return coordinates


def collect_points(
    grid: Grid, sources: Sequence[RaySource], memory_from_target: Pose
) -> np.ndarray:
    """Return the (4, M) points of `sources`, newest first, as seen from the target.

    The baseline is the target's distance in m from the point's frame. The range is 0 for a point
    whose cell has no finite range in its frame, as on a moving object.
    """
    parts, count = [], 0
    for frame, cloud in sources:
        if count > _POINT_BUDGET:
            break
        target_from_source = compute_relative_pose(memory_from_target, frame.memory_from_isovist)
        points = grid.to_points(frame.depth) if cloud is None else cloud
        part = np.empty((4, len(points)), np.float32)
        project_points(DEGREE_GRID.params, points, np.ascontiguousarray(target_from_source), part)
        part[BASELINE] = np.linalg.norm(target_from_source[:3, 3])
        if cloud is not None:
            part[RANGE] *= np.append(np.isfinite(frame.depth), False).take(grid.cells(cloud))
        parts.append(part)
        count += len(points)
    return np.hstack(parts)


@compile_kernel
def find_neighbors(points: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """Return (N, NEIGHBOR_COUNT) indices into `points` for (3, N) `rays`; -1 in an empty strip.

    Both are on DEGREE_GRID. Strips of constant zenith follow the rings of a LiDAR and the level
    lines of the ground, so a neighbor in one stays informative across a gap in azimuth.
    """
    point_order, point_starts = _sort_by_azimuth(points)
    ray_order, ray_starts = _sort_by_azimuth(rays)
    point_strips = _to_strips(points[ZENITH]) + np.uint16(1)  # so that each has two adjacent ones
    ray_strips = _to_strips(rays[ZENITH])
    neighbors = np.empty((rays.shape[1], NEIGHBOR_COUNT), np.int32)
    for side, direction in enumerate((1, -1)):
        latest = np.full(180 * _STRIPS_PER_DEGREE + 3, -1, np.int32)  # point of each strip
        for step in range(-_OVERLAP_BINS, _BIN_COUNT):
            index = (direction * step - side) % _BIN_COUNT
            start, stop = point_starts[index], point_starts[index + 1]
            for offset in range(start, stop):  # the two sweeps end at opposite ends of a bin
                point = point_order[np.uint32(start + stop - 1 - offset if side else offset)]
                latest[point_strips[point]] = point
            for offset in range(ray_starts[index], ray_starts[index + 1]):
                ray = ray_order[offset]
                for k in range(3):
                    neighbors[ray, 3 * side + k] = latest[np.uint32(ray_strips[ray] + k)]
    return neighbors


@compile_kernel
def _to_strips(zeniths_deg: np.ndarray) -> np.ndarray:
    return (zeniths_deg * np.float32(_STRIPS_PER_DEGREE)).astype(np.uint16)


@compile_kernel
def _sort_by_azimuth(coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the items with a positive range by bin, and the start of each bin."""
    bins, starts = np.empty(coordinates.shape[1], np.uint16), np.zeros(_BIN_COUNT + 3, np.uint32)
    for index in range(len(bins)):
        azimuth_bin = np.int32(coordinates[AZIMUTH, index] * np.float32(_BINS_PER_DEGREE))
        bins[index] = azimuth_bin if coordinates[RANGE, index] > 0 else _BIN_COUNT
    for item_bin in bins:
        starts[item_bin + 2] += 1
    for index in range(1, len(starts)):
        starts[index] += starts[index - 1]
    order = np.empty(len(bins), np.uint32)
    for index, item_bin in enumerate(bins):
        order[starts[item_bin + 1]] = index
        starts[item_bin + 1] += 1
    return order, starts[: _BIN_COUNT + 1]
