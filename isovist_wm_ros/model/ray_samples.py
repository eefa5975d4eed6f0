"""A ray's range as the weighted median of the forecast's 3×3 cells and the points beside it.

Each sample is first moved to the ray along the forecast's surface, in inverse range, which is
linear on a plane. Rays are processed in chunks, one sample at a time, so that the loops vectorize.
"""

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel, compile_loop
from isovist_wm_ros.model.ray_neighbors import AZIMUTH, BASELINE, NEIGHBOR_COUNT, RANGE, ZENITH

_CELL_COUNT, _OWN_CELL = 9, 4
_SAMPLE_COUNT = _CELL_COUNT + NEIGHBOR_COUNT
_CHUNK_SIZE = 248  # rays whose samples stay in the L1 cache
_ZERO, _HALF, _ONE, _INF, _MIN_INVERSE = np.array([0, 0.5, 1, np.inf, 1e-6], np.float32)

# Weights are relative to that of the ray's own cell. Parallax is a point's baseline over its range.
_CELL_WEIGHT, _MIN_CELL_DIFFERENCE = np.float32(1.5), np.float32(0.015)
_POINT_WEIGHT, _MIN_PARALLAX = np.float32(0.6), np.float32(0.004)
_ANGLE_PER_PARALLAX_DEG = np.float32(0.2)  # the pose error, as an error in direction
# The angle that halves a point's weight, and its growth with the forecast's relative uncertainty.
_MIN_SUPPORT_DEG, _SUPPORT_PER_UNCERTAINTY_DEG = np.float32(0.2), np.float32(60)
# A point this far behind the forecast, relative to its range, has half its weight: it is probably
# occluded. The tolerance doubles as the parallax falls to the second value, and grows from there.
_OCCLUSION_TOLERANCE, _OCCLUSION_PARALLAX = np.float32(0.16), np.float32(0.0125)

# The rows of the array that describes a chunk of rays. Offsets are from the cell's center, and
# they and the slopes of inverse range are in cells.
_ZENITH, _AZIMUTH, _UNCERTAINTY, _ROW_HEIGHT, _Y, _X, _SLOPE_Y, _SLOPE_X, _OWN = range(9)


@compile_kernel
def combine_samples(
    inverse_depth: np.ndarray,
    row_heights_deg: np.ndarray,
    rays: np.ndarray,
    points: np.ndarray,
    neighbors: np.ndarray,
) -> np.ndarray:
    """Return (3, N): the median range, the cells' fraction of the weight, and the mean excess.

    The excess is a sample's distance in m beyond the median, or 0. `rays` (5, N) holds the row and
    column in the image `inverse_depth`, the forecast's uncertainty from 0 to 1, and the zenith and
    azimuth in degrees. `neighbors` is the result of `find_neighbors` for `points`.
    """
    out = np.empty((3, len(neighbors)), np.float32)
    chunk = np.ones((_OWN + 1, _CHUNK_SIZE), np.float32)
    cells = np.ones((_CELL_COUNT, _CHUNK_SIZE), np.float32)
    nearby = np.ones((NEIGHBOR_COUNT, 4, _CHUNK_SIZE), np.float32)
    ranges = np.empty((_SAMPLE_COUNT, _CHUNK_SIZE), np.float32)
    weights, statistics = np.empty_like(ranges), np.empty((5, _CHUNK_SIZE), np.float32)
    cells_per_degree = np.float32(inverse_depth.shape[1] / 360)
    for start in range(0, len(neighbors), _CHUNK_SIZE):
        count = min(_CHUNK_SIZE, len(neighbors) - start)
        _gather_cells(inverse_depth, row_heights_deg, rays, start, count, chunk, cells)
        _gather_points(points, neighbors[start : start + count], nearby)
        _fit_surfaces(cells, chunk)
        for k in range(_CELL_COUNT):
            _compute_cell_weights(chunk, cells[k], k, ranges[k], weights[k])
        for k in range(_CELL_COUNT, _SAMPLE_COUNT):
            _compute_point_weights(
                chunk, nearby[k - _CELL_COUNT], cells_per_degree, ranges[k], weights[k]
            )
        _summarize_samples(ranges, weights, statistics)
        for index in range(3):
            for slot in range(count):
                out[index, np.uint32(start + slot)] = statistics[index, slot]
    return out


@compile_loop
def _gather_cells(
    inverse_depth: np.ndarray,
    row_heights_deg: np.ndarray,
    rays: np.ndarray,
    start: int,
    count: int,
    chunk: np.ndarray,
    cells: np.ndarray,
) -> None:
    rows, cols = inverse_depth.shape
    for slot in range(count):
        ray = np.uint32(start + slot)
        row, col = int(rays[0, ray]), int(rays[1, ray])
        chunk[_Y, slot], chunk[_X, slot] = rays[0, ray] - row - _HALF, rays[1, ray] - col - _HALF
        chunk[_UNCERTAINTY, slot], chunk[_ROW_HEIGHT, slot] = rays[2, ray], row_heights_deg[row]
        chunk[_ZENITH, slot], chunk[_AZIMUTH, slot] = rays[3, ray], rays[4, ray]
        left, right = (col if col else cols) - 1, col + 1 if col + 1 < cols else 0
        for i in range(3):
            values = inverse_depth[np.uint32(min(max(row + i - 1, 0), rows - 1))]
            cells[3 * i, slot] = values[np.uint32(left)]
            cells[3 * i + 1, slot] = values[np.uint32(col)]
            cells[3 * i + 2, slot] = values[np.uint32(right)]


@compile_loop
def _gather_points(points: np.ndarray, neighbors: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (NEIGHBOR_COUNT, 4, chunk). A missing point gets a baseline of 10¹² m."""
    for slot in range(len(neighbors)):
        for k in range(NEIGHBOR_COUNT):
            if neighbors[slot, k] < 0:
                out[k, BASELINE, slot] = 1e12
                continue
            for field in range(4):
                out[k, field, slot] = points[field, np.uint32(neighbors[slot, k])]


@compile_inline
def _compute_slope(before: np.float32, center: np.float32, after: np.float32) -> np.float32:
    """Return the smaller of the two one-sided differences, and 0 if their signs differ."""
    first, second = center - before, after - center
    return max(min(first, second), min(max(first, second), _ZERO))


@compile_loop
def _fit_surfaces(cells: np.ndarray, chunk: np.ndarray) -> None:
    """Set the slopes of each ray's surface, and its inverse range along the ray."""
    center = cells[_OWN_CELL]
    for slopes, step in ((chunk[_SLOPE_Y], 3), (chunk[_SLOPE_X], 1)):
        before, after = cells[_OWN_CELL - step], cells[_OWN_CELL + step]
        for i in range(len(slopes)):
            slopes[i] = _compute_slope(before[i], center[i], after[i])
    for i in range(len(center)):
        offset = chunk[_SLOPE_Y, i] * chunk[_Y, i] + chunk[_SLOPE_X, i] * chunk[_X, i]
        chunk[_OWN, i] = max(center[i] + offset, _MIN_INVERSE)


@compile_loop
def _compute_cell_weights(
    chunk: np.ndarray, inverses: np.ndarray, index: int, ranges: np.ndarray, weights: np.ndarray
) -> None:
    """Give a low weight to a cell on the ray's own surface, since it adds no information."""
    row, col = np.float32(index // 3 - 1), np.float32(index % 3 - 1)
    own_weight = np.float32(index == _OWN_CELL)
    for i in range(len(ranges)):
        down, right, own = chunk[_Y, i] - row, chunk[_X, i] - col, chunk[_OWN, i]
        inverse = inverses[i] + chunk[_SLOPE_Y, i] * down + chunk[_SLOPE_X, i] * right
        inverse = max(inverse, _MIN_INVERSE)
        difference = abs(inverse - own) / max(inverse, own) + _MIN_CELL_DIFFERENCE
        ranges[i] = _ONE / inverse
        weights[i] = own_weight + _CELL_WEIGHT * np.sqrt(difference) / (_ONE + down * down)


@compile_loop
def _compute_point_weights(
    chunk: np.ndarray,
    points: np.ndarray,
    cells_per_degree: np.float32,
    ranges: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Give a high weight to a point near the ray that was measured from a similar viewpoint."""
    turn = np.float32(360)
    for i in range(len(ranges)):
        down = chunk[_ZENITH, i] - points[ZENITH, i]
        right = chunk[_AZIMUTH, i] - points[AZIMUTH, i]
        right -= turn * np.rint(right / turn)
        angle, own = np.sqrt(down * down + right * right), chunk[_OWN, i]
        inverse = _ONE / points[RANGE, i]
        parallax = points[BASELINE, i] * inverse + _MIN_PARALLAX
        inverse += chunk[_SLOPE_Y, i] * min(max(down / chunk[_ROW_HEIGHT, i], -_ONE), _ONE)
        inverse += chunk[_SLOPE_X, i] * min(max(right * cells_per_degree, -_ONE), _ONE)
        inverse = max(inverse, _MIN_INVERSE)
        tolerance = _OCCLUSION_TOLERANCE * (_ONE + _OCCLUSION_PARALLAX / parallax)
        occlusion = max(own - inverse, _ZERO) / (own * tolerance)
        spread = angle / (_MIN_SUPPORT_DEG + _SUPPORT_PER_UNCERTAINTY_DEG * chunk[_UNCERTAINTY, i])
        error = np.sqrt((angle + _ANGLE_PER_PARALLAX_DEG * parallax) * parallax)
        ranges[i] = _ONE / inverse
        weights[i] = _POINT_WEIGHT / (
            error * (_ONE + spread * spread) * (_ONE + occlusion * occlusion)
        )


@compile_loop
def _summarize_samples(ranges: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Fill the first three of the five rows of `out` as `combine_samples` describes them."""
    medians, cell_fractions, excesses, totals, cumulative = out[0], out[1], out[2], out[3], out[4]
    count = len(medians)
    for i in range(count):
        cell_weight = point_weight = _ZERO
        for k in range(_CELL_COUNT):
            cell_weight += weights[k, i]
        for k in range(_CELL_COUNT, _SAMPLE_COUNT):
            point_weight += weights[k, i]
        totals[i] = cell_weight + point_weight
        cell_fractions[i] = cell_weight / totals[i]
    medians[:], excesses[:] = _INF, _ZERO
    for k in range(_SAMPLE_COUNT):
        limits, cumulative[:] = ranges[k], _ZERO
        for other in range(_SAMPLE_COUNT):
            for i in range(count):
                weight = weights[other, i]
                cumulative[i] += weight if ranges[other, i] <= limits[i] else _ZERO
        for i in range(count):
            limit = limits[i]
            medians[i] = min(medians[i], limit if cumulative[i] >= _HALF * totals[i] else _INF)
    for k in range(_SAMPLE_COUNT):
        for i in range(count):
            excesses[i] += weights[k, i] / totals[i] * max(ranges[k, i] - medians[i], _ZERO)
