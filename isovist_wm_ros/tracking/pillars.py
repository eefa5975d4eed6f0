"""Reduction of a depth image to pillars: the vertical extent of the returns in each plan cell."""

from typing import NamedTuple

import numpy as np

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.tracking.ground import MAX_RANGE_M, estimate_ground, get_ground_cell

SAMPLE_COUNT = 3  # returns kept per pillar: the lowest, a central one and the highest

# A plan cell's width is _CELL_SIZE_M + _CELL_GROWTH * range, since returns thin out with range.
_CELL_SIZE_M, _CELL_GROWTH = 0.2, 0.005
_PLAN_MARGIN = 4  # empty cells at the border, so that neighbors need no bounds check
_PLAN_RADIUS = int(MAX_RANGE_M / (_CELL_SIZE_M + _CELL_GROWTH * MAX_RANGE_M)) + _PLAN_MARGIN
PLAN_WIDTH = 2 * _PLAN_RADIUS
# Heights above the ground are divided into slices. Slice 0 is the ground itself. A pillar starts
# within the band, below any ceiling, and includes higher slices only while they are contiguous.
_SLICE_HEIGHT_M, _BAND_SLICE_COUNT, _SLICE_COUNT = 0.25, 8, 17
_MAX_BEAM_GAP_RAD = 0.035
_MAX_TOP_MARGIN_M = 0.3

PILLAR_DTYPE = np.dtype(
    [
        ("xy", "f8", 2),  # centroid in the world frame
        ("timestamp", "f8"),
        ("bottom", "f4"),  # world z of the lowest return
        ("top", "f4"),  # world z halfway between the highest return and the ray above it
        ("ground", "f4"),
        ("range", "f4"),  # horizontal, from the sensor
        ("area", "f4"),  # proportional to the visible surface: return count times squared range
        ("plan_cell", "i4"),
        # Set by the tracker:
        ("track", "i4"),  # index of the track that it belongs to; -1 for none
        ("appeared", "f4"),  # fraction of its samples in space that an earlier scan saw empty
        ("is_static", "?"),
    ],
    align=True,
)


class PillarScan(NamedTuple):
    """The N pillars of one depth image, and the M cells whose returns are within range."""

    timestamp: float
    pillars: np.ndarray  # (N,) PILLAR_DTYPE
    samples: np.ndarray  # (N, SAMPLE_COUNT, 3) returns of each pillar in the world frame
    cells: np.ndarray  # (M,) flat indices into the image
    cell_pillars: np.ndarray  # (M,) pillar index of each; -1 for none

    def get_cells(self, is_selected: np.ndarray) -> np.ndarray:
        """Return the flat image indices of the pillars that the (N,) mask selects."""
        return _select_cells(self.cells, self.cell_pillars, np.append(is_selected, False))


def extract_pillars(
    grid: Grid, depth: np.ndarray, world_from_isovist: Pose, timestamp: float
) -> PillarScan:
    """Return the pillars of a depth image, whose pose must be level."""
    cells, points = _select_returns(depth.reshape(-1), grid.directions.reshape(-1, 3))
    pillars, samples, top_points, indices = _build_pillars(
        points, estimate_ground(points), world_from_isovist
    )
    pillars["timestamp"], pillars["track"] = timestamp, -1
    _raise_tops(pillars, cells[top_points], depth, np.tan(grid.elevations))
    return PillarScan(timestamp, pillars, samples, cells, indices)


@compile_inline
def compute_cell_size(distance: float) -> float:
    """Return the width in m of a plan cell at a horizontal `distance` from the sensor."""
    return _CELL_SIZE_M + _CELL_GROWTH * distance


@compile_kernel
def _select_cells(
    cells: np.ndarray, cell_pillars: np.ndarray, is_selected: np.ndarray
) -> np.ndarray:
    selected, count = np.empty(len(cells), np.int32), 0
    for index in range(len(cells)):
        selected[count] = cells[index]  # without a branch, which would be unpredictable
        count += is_selected[cell_pillars[index]]
    return selected[:count]


@compile_kernel
def _select_returns(ranges: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices and (N, 3) points of the cells within MAX_RANGE_M."""
    cells, count = np.empty(len(ranges) + 1, np.int32), 0
    for cell in range(len(ranges)):
        cells[count] = cell
        count += ranges[cell] < MAX_RANGE_M
    points = np.empty((count, 3), np.float32)
    for index in range(count):
        selected = np.uint32(cells[index])
        for axis in range(3):
            points[index, axis] = directions[selected, axis] * ranges[selected]
    return cells[:count], points


@compile_inline
def _transform_point(pose: Pose, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z + pose[0, 3],
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z + pose[1, 3],
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z + pose[2, 3],
    )


@compile_kernel
def _build_pillars(
    points: np.ndarray, ground: np.ndarray, world_from_isovist: Pose
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the pillars, their samples, their highest points' indices, and each point's pillar."""
    plan_cells, slices = np.empty(len(points), np.uint32), np.empty(len(points), np.uint8)
    for index in range(len(points)):
        x, y = points[index, 0], points[index, 1]
        size = np.float32(_CELL_SIZE_M) + np.float32(_CELL_GROWTH) * np.sqrt(x * x + y * y)
        row, col = x / size + np.float32(_PLAN_RADIUS), y / size + np.float32(_PLAN_RADIUS)
        plan_cells[index] = np.int32(row) * PLAN_WIDTH + np.int32(col)
    plan, count = np.full(PLAN_WIDTH**2, -1, np.int32), 0
    for index in range(len(points)):
        height = points[index, 2] - ground[get_ground_cell(points[index, 0], points[index, 1])]
        slices[index] = min(max(int(height * np.float32(1 / _SLICE_HEIGHT_M)), 0), _SLICE_COUNT)
        if 0 < slices[index] < _BAND_SLICE_COUNT and plan[plan_cells[index]] < 0:
            plan[plan_cells[index]] = count
            count += 1

    sums, lowest = np.zeros((count, 3), np.float32), np.full(count, np.inf, np.float32)
    highest = np.full((count, _SLICE_COUNT + 1), -1, np.int32)  # point of each slice
    indices = np.empty(len(points), np.int32)
    for index in range(len(points) - 1, -1, -1):  # rows ascend, so the last write is the highest
        pillar = indices[index] = plan[plan_cells[index]]
        if pillar >= 0:
            highest[pillar, slices[index]] = index
            lowest[pillar] = min(lowest[pillar], points[index, 2])
            if 0 < slices[index] < _BAND_SLICE_COUNT:
                sums[pillar, 0] += points[index, 0]
                sums[pillar, 1] += points[index, 1]
                sums[pillar, 2] += 1

    pillars, samples = np.zeros(count, PILLAR_DTYPE), np.empty((count, SAMPLE_COUNT, 3))
    top_slices, members = np.zeros(count, np.uint8), np.empty(_SLICE_COUNT, np.int32)
    top_points, pose = np.empty(count, np.int32), world_from_isovist
    for index in range(count):
        out, x, y = pillars[index], sums[index, 0] / sums[index, 2], sums[index, 1] / sums[index, 2]
        out.range, member_count = np.sqrt(x * x + y * y), 0
        max_gap = 1 + int(out.range * _MAX_BEAM_GAP_RAD / _SLICE_HEIGHT_M)
        for level in range(1, _SLICE_COUNT):
            if level >= _BAND_SLICE_COUNT and level > top_slices[index] + max_gap:
                break
            if highest[index, level] >= 0:
                members[member_count], top_slices[index] = highest[index, level], level
                member_count += 1
        for sample in range(SAMPLE_COUNT):
            point = members[sample * (member_count - 1) // (SAMPLE_COUNT - 1)]
            position = _transform_point(pose, points[point, 0], points[point, 1], points[point, 2])
            for axis in range(3):
                samples[index, sample, axis] = position[axis]
        out.xy[0], out.xy[1], _ = _transform_point(
            pose, x, y, points[members[member_count // 2], 2]
        )
        out.bottom, out.top = _transform_point(pose, x, y, lowest[index])[2], samples[index, -1, 2]
        out.area = sums[index, 2] * out.range**2
        out.ground = _transform_point(pose, x, y, ground[get_ground_cell(x, y)])[2]
        out.plan_cell = plan_cells[members[0]]
        top_points[index] = members[member_count - 1]
    for index in range(len(points)):
        if indices[index] >= 0 and slices[index] > top_slices[indices[index]]:
            indices[index] = -1
    return pillars, samples, top_points, indices


@compile_kernel
def _raise_tops(
    pillars: np.ndarray, top_cells: np.ndarray, depth: np.ndarray, slopes: np.ndarray
) -> None:
    """Add half of the gap to the next ray above, within which the true top lies."""
    cols = depth.shape[1]
    for index in range(len(pillars)):
        top_row, col = divmod(top_cells[index], cols)
        margin, is_observed = 0.0, False
        for row in range(top_row - 1, -1, -1):
            margin = pillars[index].range * (slopes[row] - slopes[top_row]) / 2
            for other in range(max(col - 2, 0), min(col + 3, cols)):
                is_observed |= not np.isnan(depth[row, other])
            if is_observed or margin > _MAX_TOP_MARGIN_M:
                break
        pillars[index].top += min(margin, _MAX_TOP_MARGIN_M)
