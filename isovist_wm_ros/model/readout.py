"""The CPU kernel that reads quantiles out of weighted candidates, and its per-cell arithmetic."""

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_loop

TAIL_PROBABILITY = 0.05  # on each side of the interval
QUANTILE_LEVELS = tuple(np.array([0.5, TAIL_PROBABILITY, 1 - TAIL_PROBABILITY], np.float32))
MIN_TOTAL_WEIGHT = np.float32(1e-30)
MAX_COMPONENT_COUNT = 10  # no candidate layout has more
_ZERO, _INF = np.float32(0), np.float32(np.inf)

# The kernel works on chunks of a row, in one flat buffer with a line of _CHUNK values for each
# quantity. Constant offsets let LLVM prove that lines do not overlap, and so vectorize the loops.
_CHUNK = 128
_BLOCK_WEIGHTS, _FACTORS, _MARGINS, _VALUES, _WEIGHTS, _CUMULATIVE, _PROBABILITY = (
    _CHUNK * MAX_COMPONENT_COUNT * index for index in range(7)
)
_SCALE, _MEDIAN, _LOWER, _UPPER, _ONES, _BUFFER_SIZE = (
    _PROBABILITY + _CHUNK * index for index in range(1, 7)
)


@compile_inline
def get_present_weight(weight: np.float32, value: np.float32) -> np.float32:
    """Return `weight`, or 0 for an absent candidate."""
    return weight * np.float32(value > 0)


@compile_inline
def update_quantile(
    quantile: np.float32, level: np.float32, value: np.float32, cumulative_probability: np.float32
) -> np.float32:
    """Return the smallest value so far whose cumulative probability reaches `level`."""
    return min(quantile, value if cumulative_probability >= level else _INF)


@compile_inline
def widen_interval(
    lower: np.float32, upper: np.float32, value: np.float32, margin: np.float32
) -> tuple[np.float32, np.float32]:
    """Return bounds that include [value / margin, value * margin], unless either factor is 0."""
    near, far = value / margin, value * margin
    return min(lower, near if far > 0 else _INF), max(upper, far)


@compile_inline
def apply_max_range(value: np.float32, max_range: np.float32) -> np.float32:
    """Return `value`, or +inf from `max_range` on."""
    return max(value, _ZERO if value < max_range else _INF)


def read_out_quantiles(
    max_range: float,
    ranges: np.ndarray,
    components: np.ndarray,
    return_probability: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` (3, rows, cols) with the median, the lower bound and the upper bound.

    `ranges` holds the reprojected candidates of each cell, 0 where absent. The other arrays are per
    block of cells. `components` (3, K, ...) includes the learned candidates: each one's weight, its
    range factor, and the factor by which its own uncertainty widens the interval, or 0.
    """
    buffer = np.zeros(_BUFFER_SIZE, np.float32)  # components beyond K keep a weight of 0
    buffer[_ONES:] = 1
    _read_out_image(np.float32(max_range), ranges, components, return_probability, out, buffer)


@compile_loop
def _read_out_image(
    max_range: np.float32,
    ranges: np.ndarray,
    components: np.ndarray,
    return_probability: np.ndarray,
    out: np.ndarray,
    buffer: np.ndarray,
) -> None:
    (reprojected_count, rows, cols), (_, count, block_rows, block_cols) = (
        ranges.shape,
        components.shape,
    )
    height, width = rows // block_rows, cols // block_cols
    chunk_blocks = _CHUNK // width
    for block_row in range(block_rows):
        for first in range(0, block_cols, chunk_blocks):
            blocks, cells = (
                slice(first, first + chunk_blocks),
                slice(first * width, (first + chunk_blocks) * width),
            )
            _repeat_values(return_probability[block_row][blocks], width, buffer[_PROBABILITY:])
            for k in range(count):
                for part, start in enumerate((_BLOCK_WEIGHTS, _FACTORS, _MARGINS)):
                    _repeat_values(
                        components[part, k, block_row][blocks], width, buffer[start + k * _CHUNK :]
                    )
            for row in range(block_row * height, (block_row + 1) * height):
                for k in range(count):
                    candidate = ranges[k, row][cells] if k < reprojected_count else buffer[_ONES:]
                    _apply_component(candidate, buffer[k * _CHUNK :])
                _compute_quantiles(buffer, count)
                for bound, start in enumerate((_MEDIAN, _LOWER, _UPPER)):
                    _store_ranges(buffer[start:], max_range, out[bound, row][cells])


@compile_loop
def _apply_component(ranges: np.ndarray, lines: np.ndarray) -> None:
    """Compute one component's values and weights. `lines` is the buffer from its offset on."""
    for col in range(min(len(ranges), _CHUNK)):
        value = lines[_FACTORS + col] * ranges[col]
        lines[_VALUES + col] = value
        lines[_WEIGHTS + col] = get_present_weight(lines[_BLOCK_WEIGHTS + col], value)


@compile_loop
def _compute_quantiles(buffer: np.ndarray, count: int) -> None:
    """Compute the lines _MEDIAN, _LOWER and _UPPER from the first `count` components."""
    for col in range(_CHUNK):
        total_weight = MIN_TOTAL_WEIGHT
        for k in range(MAX_COMPONENT_COUNT):
            total_weight += buffer[_WEIGHTS + k * _CHUNK + col]
        buffer[_SCALE + col] = buffer[_PROBABILITY + col] / total_weight
    for k in range(count):
        lines = buffer[k * _CHUNK :]
        for col in range(_CHUNK):
            value, cumulative = lines[_VALUES + col], _ZERO
            for other in range(MAX_COMPONENT_COUNT):
                index = other * _CHUNK + col
                weight = buffer[_WEIGHTS + index]
                cumulative += weight if buffer[_VALUES + index] <= value else _ZERO
            lines[_CUMULATIVE + col] = cumulative * buffer[_SCALE + col]
    # Each result is stored once: a conditional update compiles to a masked store, which is slow.
    for col in range(_CHUNK):
        median = lower = upper = _INF
        for k in range(MAX_COMPONENT_COUNT):
            value, cumulative = (
                buffer[_VALUES + k * _CHUNK + col],
                buffer[_CUMULATIVE + k * _CHUNK + col],
            )
            median = update_quantile(median, QUANTILE_LEVELS[0], value, cumulative)
            lower = update_quantile(lower, QUANTILE_LEVELS[1], value, cumulative)
            upper = update_quantile(upper, QUANTILE_LEVELS[2], value, cumulative)
        for k in range(MAX_COMPONENT_COUNT):
            index = k * _CHUNK + col
            lower, upper = widen_interval(
                lower, upper, buffer[_VALUES + index], buffer[_MARGINS + index]
            )
        buffer[_MEDIAN + col], buffer[_LOWER + col], buffer[_UPPER + col] = median, lower, upper


@compile_loop
def _store_ranges(values: np.ndarray, max_range: np.float32, out: np.ndarray) -> None:
    for col in range(len(out)):
        out[col] = apply_max_range(values[col], max_range)


@compile_loop
def _repeat_values(values: np.ndarray, count: int, out: np.ndarray) -> None:
    if count == 4:  # the `lidar` block width; with a constant stride, the loop vectorizes
        for i in range(len(values)):
            out[4 * i] = out[4 * i + 1] = out[4 * i + 2] = out[4 * i + 3] = values[i]
        return
    for offset in range(count):
        for i in range(len(values)):
            out[np.uint32(i * count + offset)] = values[i]
