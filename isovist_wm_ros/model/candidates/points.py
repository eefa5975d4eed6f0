"""Candidates from the points of real scans.

Real surfaces are porous and some of them move, so scans of different ages form separate layers.
Points replace surfels, which would cost too much on a fine grid.
"""

import numpy as np
import torch

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.isovist.projection import CHUNK_SIZE, GridParams, project_points
from isovist_wm_ros.model.candidates.builder import CpuCandidateBuilder
from isovist_wm_ros.model.candidates.gap_filling import (
    Neighborhood,
    fill_gaps,
    get_neighborhood,
    pad_row,
)
from isovist_wm_ros.model.candidates.interface import CandidateLayout, CandidateQuery
from isovist_wm_ros.model.keyframes import MemoryFrame

AGE_COUNT = 4  # groups of frames: the newest, the newer and the older recent ones, and the recalled
# Layers: the local median of all recent frames, one for each age, and the farthest surface.
MEDIAN_LAYER, BACKGROUND_LAYER, LAYER_COUNT = 0, AGE_COUNT + 1, AGE_COUNT + 2
# Evidence: each other layer's difference from the median layer, then the gaps of each age.
GAP_CHANNELS = slice(LAYER_COUNT - 1, LAYER_COUNT - 1 + AGE_COUNT)
_ZERO, _INF = np.float32(0), np.float32(np.inf)


class PointCandidateBuilder(CpuCandidateBuilder[np.ndarray]):
    layout = CandidateLayout(
        layer_count=LAYER_COUNT,
        reprojection_channel_count=GAP_CHANNELS.stop,
        encoded_layer_count=1,
        gap_channels=GAP_CHANNELS,
        storage_dtype=torch.float16,  # real scans are large, and not exact to a millimeter
    )

    @staticmethod
    def prepare_frame(grid: Grid, frame: MemoryFrame) -> np.ndarray:
        return grid.to_points(frame.depth)

    def reproject_frames(
        self,
        frames: list[np.ndarray],
        query: CandidateQuery,
        ranges: np.ndarray,
        evidence: np.ndarray,
    ) -> None:
        grid, shape, ages = self.grid.params, self.grid.shape, assign_ages(query)
        nearest, farthest = np.full(shape, _INF), np.zeros(shape, np.float32)
        image, unused_gaps = np.empty(shape, np.float32), np.empty(shape, np.int8)
        for age, gaps in enumerate(evidence[GAP_CHANNELS]):
            image.fill(_INF)
            for index in np.flatnonzero(ages == age):
                _splat_points(grid, frames[index], query.target_from_frames[index], image, farthest)
            fill_gaps(grid, image, ranges[1 + age], gaps)
            if age < AGE_COUNT - 1:
                np.minimum(nearest, image, out=nearest)
        fill_gaps(grid, nearest, image, unused_gaps)
        _fill_blind_columns(image)
        _filter_median(image, ranges[MEDIAN_LAYER])
        fill_gaps(grid, farthest, image, unused_gaps)
        _dilate_background(image, ranges[BACKGROUND_LAYER])
        _encode_differences(ranges, evidence)

    def to_forecast_image(self, depth: np.ndarray) -> np.ndarray:
        filled = np.empty_like(depth)
        fill_gaps(self.grid.params, depth, filled, np.empty(depth.shape, np.int8))
        return filled


def assign_ages(query: CandidateQuery) -> np.ndarray:
    """Return the age group of each frame of the query."""
    group_starts = [1, query.recent_count // 2 + 1, query.recent_count]
    return np.searchsorted(group_starts, np.arange(len(query.frames)), side="right")


@compile_inline
def compute_median3(a: np.float32, b: np.float32, c: np.float32) -> np.float32:
    return max(min(a, b), min(max(a, b), c))


@compile_inline
def compute_median5(values: Neighborhood) -> np.float32:
    a, b, center, c, d = values
    return compute_median3(center, max(min(a, b), min(c, d)), min(max(a, b), max(c, d)))


@compile_inline
def select_background(row: Neighborhood) -> np.float32:
    """Return the range beside the center if it is much larger: a thin object probably hides it."""
    beside = max(row[0], row[4])
    return beside if beside > np.float32(1.15) * row[2] else row[2]


@compile_inline
def encode_difference(value: np.float32, median: np.float32) -> np.int8:
    """Return the saturating relative difference of a layer from the median; 0 if it is absent."""
    difference, tolerance = value - median, np.float32(0.1) * median + np.float32(0.2)
    code = np.float32(127) * difference / (abs(difference) + tolerance)
    return np.int8(code if value > 0 else _ZERO)


@compile_inline
def find_filled_column(row: np.ndarray, col: int) -> int:
    """Return the nearest column in which `row` is positive, or `col` if there is none."""
    cols = len(row)
    for offset in range(cols // 2 + 1):
        right, left = col + offset, col - offset
        right, left = right - cols * (right >= cols), left + cols * (left < 0)
        if row[right] > 0:
            return right
        if row[left] > 0:
            return left
    return col


@compile_kernel
def _splat_points(
    grid: GridParams,
    points: np.ndarray,
    target_from_points: np.ndarray,
    nearest: np.ndarray,
    farthest: np.ndarray,
) -> None:
    projected, max_range = np.empty((3, CHUNK_SIZE), np.float32), np.float32(grid.max_range)
    for start in range(0, len(points), CHUNK_SIZE):
        chunk = points[start : start + CHUNK_SIZE]
        project_points(grid, chunk, target_from_points, projected)
        for i in range(len(chunk)):
            distance = projected[2, i]
            if 0 < distance < max_range and 0 <= projected[0, i] < grid.rows:
                row, col = np.uint32(projected[0, i]), np.uint32(projected[1, i])
                nearest[row, col] = min(nearest[row, col], distance)
                farthest[row, col] = max(farthest[row, col], distance)


@compile_kernel
def _fill_blind_columns(depth: np.ndarray) -> None:
    """Copy the nearest filled column into each empty one. Gap filling leaves no partial column."""
    top_row = depth[0].copy()
    for col in range(len(top_row)):
        source = find_filled_column(top_row, col)
        if source != col:
            for row in range(len(depth)):
                depth[row, col] = depth[row, source]


@compile_kernel
def _filter_median(depth: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the median of three rows, and then of five columns."""
    rows, cols = depth.shape
    line, padded = np.empty(cols, np.float32), np.empty(cols + 4, np.float32)
    for row in range(rows):
        above, center, below = depth[max(row - 1, 0)], depth[row], depth[min(row + 1, rows - 1)]
        for col in range(cols):
            line[col] = compute_median3(above[col], center[col], below[col])
        pad_row(line, padded)
        for col in range(cols):
            out[row, col] = compute_median5(get_neighborhood(padded, col))


@compile_kernel
def _dilate_background(depth: np.ndarray, out: np.ndarray) -> None:
    rows, cols = depth.shape
    padded = np.empty(cols + 4, np.float32)
    for row in range(rows):
        pad_row(depth[row], padded)
        for col in range(cols):
            out[row, col] = select_background(get_neighborhood(padded, col))


@compile_kernel
def _encode_differences(ranges: np.ndarray, evidence: np.ndarray) -> None:
    medians = ranges[MEDIAN_LAYER].reshape(-1)
    for layer in range(1, LAYER_COUNT):
        values, out = ranges[layer].reshape(-1), evidence[layer - 1].reshape(-1)
        for i in range(len(values)):
            out[i] = encode_difference(values[i], medians[i])
