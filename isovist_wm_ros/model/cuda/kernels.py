"""CUDA kernels. They only index arrays: the arithmetic is that of the CPU kernels.

Unless stated, a thread handles one cell, with x for the column, y for the row and z for the batch.
"""

from typing import Any

import numpy as np
from numba import cuda

from isovist_wm_ros.isovist.jit import compile_inline
from isovist_wm_ros.isovist.projection import get_transform_row, look_up_row, project_point
from isovist_wm_ros.model.candidates.evidence import encode_cell_state, encode_height, encode_range
from isovist_wm_ros.model.candidates.gap_filling import (
    NO_ROW_SINE,
    encode_gap,
    fill_from_row,
    interpolate_rows,
)
from isovist_wm_ros.model.candidates.points import (
    AGE_COUNT,
    BACKGROUND_LAYER,
    GAP_CHANNELS,
    LAYER_COUNT,
    MEDIAN_LAYER,
    compute_median3,
    compute_median5,
    encode_difference,
    find_filled_column,
    select_background,
)
from isovist_wm_ros.model.readout import (
    MAX_COMPONENT_COUNT,
    MIN_TOTAL_WEIGHT,
    QUANTILE_LEVELS,
    apply_max_range,
    get_present_weight,
    update_quantile,
    widen_interval,
)

# Each target has a sparse image for each age, then these two.
NEAREST_IMAGE, FARTHEST_IMAGE, IMAGE_COUNT = range(AGE_COUNT, AGE_COUNT + 3)
_FIRST_GAP_CHANNEL, _FIRST_ENCODED_CHANNEL = GAP_CHANNELS.start, GAP_CHANNELS.stop
_ZERO, _INF = np.float32(0), np.float32(np.inf)


@compile_inline
def _wrap_column(col: int, cols: int) -> int:
    """Return `col` modulo `cols` without a division, for -cols <= col < 2 cols."""
    return col + cols * (col < 0) - cols * (col >= cols)


@compile_inline
def _read_neighborhood(row: np.ndarray, col: int) -> tuple[Any, Any, Any, Any, Any]:
    """Return columns `col` - 2 to `col` + 2 of a circular row."""
    cols = len(row)
    left = row[_wrap_column(col - 2, cols)], row[_wrap_column(col - 1, cols)]
    right = row[_wrap_column(col + 1, cols)], row[_wrap_column(col + 2, cols)]
    return left[0], left[1], row[col], right[0], right[1]


@cuda.jit
def splat_frames(
    frame_pool: np.ndarray,  # (slots, rows, cols)
    slots: np.ndarray,  # (B, frames) of each source frame in the pool
    ages: np.ndarray,  # (B, frames); negative for padding
    target_from_frames: np.ndarray,  # (B, frames, 4, 4)
    directions: np.ndarray,
    row_table: np.ndarray,
    max_range: np.float32,
    image_bits: np.ndarray,  # (B, IMAGE_COUNT, rows, cols) int32 view of the float32 images
) -> None:
    """Reproject one cell of each source frame. Positive floats are ordered as their bits are."""
    col, row, batch = cuda.grid(3)
    _, rows, cols = frame_pool.shape
    if col >= cols:
        return
    for index in range(slots.shape[1]):
        age, depth = ages[batch, index], frame_pool[slots[batch, index], row, col]
        if age < 0 or not depth < _INF:
            continue
        ray, matrix = directions[row, col], target_from_frames[batch, index]
        position, target_col, distance = project_point(
            (ray[0] * depth, ray[1] * depth, ray[2] * depth),
            get_transform_row(matrix, 0),
            get_transform_row(matrix, 1),
            get_transform_row(matrix, 2),
            cols,
        )
        target_row = look_up_row(row_table, position)
        if 0 < distance < max_range and 0 <= target_row < rows:
            r, c, bits = int(target_row), int(target_col), np.float32(distance).view(np.int32)
            cuda.atomic.min(image_bits, (batch, age, r, c), bits)
            cuda.atomic.max(image_bits, (batch, FARTHEST_IMAGE, r, c), bits)
            if age < AGE_COUNT - 1:
                cuda.atomic.min(image_bits, (batch, NEAREST_IMAGE, r, c), bits)


@cuda.jit
def fill_rows(
    sparse: np.ndarray, extra_passes: np.ndarray, lines: np.ndarray, temporary: np.ndarray
) -> None:
    """Fill gaps horizontally in (N, rows, cols) images. One thread block handles a whole row."""
    first, row, image = cuda.grid(3)
    (_, rows, cols), stride = sparse.shape, cuda.blockDim.x
    line, buffer = lines[image, row], temporary[image, row]
    above, below = sparse[image, max(row - 1, 0)], sparse[image, min(row + 1, rows - 1)]
    for col in range(first, cols, stride):
        line[col] = fill_from_row(
            _read_neighborhood(sparse[image, row], col), above[col], below[col]
        )
    for _ in range(extra_passes[row]):
        cuda.syncthreads()
        for col in range(first, cols, stride):
            buffer[col] = fill_from_row(_read_neighborhood(line, col), _ZERO, _ZERO)
        cuda.syncthreads()
        for col in range(first, cols, stride):
            line[col] = buffer[col]


@cuda.jit
def fill_columns(
    sparse: np.ndarray, lines: np.ndarray, sines: np.ndarray, filled: np.ndarray, gaps: np.ndarray
) -> None:
    """Fill gaps vertically between the rows of `lines`. One thread handles a whole column."""
    col, _, image = cuda.grid(3)
    _, rows, cols = sparse.shape
    if col >= cols:
        return
    top_row, top, top_sine, bottom, bottom_sine = rows, _INF, NO_ROW_SINE, _INF, -NO_ROW_SINE
    for row in range(rows - 1, -1, -1):
        if top_row > row:  # search upward for the next value
            top_row = row
            while top_row >= 0 and lines[image, top_row, col] == _INF:
                top_row -= 1
            top = lines[image, top_row, col] if top_row >= 0 else _INF
            top_sine = sines[top_row] if top_row >= 0 else NO_ROW_SINE
        if top_row == row:
            bottom, bottom_sine = top, top_sine
        filled[image, row, col] = interpolate_rows(top, top_sine, bottom, bottom_sine, sines[row])
        gaps[image, row, col] = encode_gap(
            sparse[image, row, col], top_sine, bottom_sine, sines[row]
        )


@cuda.jit
def find_source_columns(filled: np.ndarray, source_columns: np.ndarray) -> None:
    """Write the (B, cols) nearest filled column of the nearest-range image. y is unused."""
    col, _, batch = cuda.grid(3)
    if col < filled.shape[3]:
        source_columns[batch, col] = find_filled_column(filled[batch, NEAREST_IMAGE, 0], col)


@compile_inline
def _compute_vertical_median(image: np.ndarray, row: int, col: int) -> np.float32:
    above, below = max(row - 1, 0), min(row + 1, len(image) - 1)
    return compute_median3(image[above, col], image[row, col], image[below, col])


@cuda.jit
def write_candidates(
    filled: np.ndarray,  # (B, IMAGE_COUNT, rows, cols), as is the next
    gaps: np.ndarray,
    source_columns: np.ndarray,
    ground_ranges: np.ndarray,  # (B, rows)
    sines: np.ndarray,
    previous_images: np.ndarray,  # (B, rows, cols), as is the next
    newest_images: np.ndarray,
    column_shifts: np.ndarray,  # (B, 2) of those two, in [0, cols)
    ranges: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Write one cell of `ranges` and `evidence`, in the layout of PointCandidateBuilder."""
    col, row, batch = cuda.grid(3)
    cols = filled.shape[3]
    if col >= cols:
        return
    nearest, columns = filled[batch, NEAREST_IMAGE], _read_neighborhood(source_columns[batch], col)
    median = compute_median5(
        (
            _compute_vertical_median(nearest, row, columns[0]),
            _compute_vertical_median(nearest, row, columns[1]),
            _compute_vertical_median(nearest, row, columns[2]),
            _compute_vertical_median(nearest, row, columns[3]),
            _compute_vertical_median(nearest, row, columns[4]),
        )
    )
    layers, channels = ranges[batch, :, row, col], evidence[batch, :, row, col]
    layers[MEDIAN_LAYER] = median
    for age in range(AGE_COUNT):
        layers[1 + age] = filled[batch, age, row, col]
        channels[_FIRST_GAP_CHANNEL + age] = gaps[batch, age, row, col]
    layers[BACKGROUND_LAYER] = select_background(
        _read_neighborhood(filled[batch, FARTHEST_IMAGE, row], col)
    )
    for layer in range(1, LAYER_COUNT):
        channels[layer - 1] = encode_difference(layers[layer], median)
    layers[LAYER_COUNT] = ground_ranges[batch, row]
    layers[LAYER_COUNT + 1] = previous_images[
        batch, row, _wrap_column(col + column_shifts[batch, 0], cols)
    ]
    newest = newest_images[batch, row, _wrap_column(col + column_shifts[batch, 1], cols)]
    channels[_FIRST_ENCODED_CHANNEL] = encode_range(median)
    channels[_FIRST_ENCODED_CHANNEL + 1] = encode_height(median * sines[row])
    channels[_FIRST_ENCODED_CHANNEL + 2] = encode_cell_state(newest)


@cuda.jit
def read_out_quantiles(
    max_range: np.float32,
    ranges: np.ndarray,
    components: np.ndarray,
    return_probability: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write one cell of `out`. The arguments are those of the CPU kernel, with a batch axis."""
    col, row, batch = cuda.grid(3)
    (_, reprojected_count, rows, cols), (_, _, count, block_rows, block_cols) = (
        ranges.shape,
        components.shape,
    )
    if col >= cols:
        return
    block_row, block_col = row * block_rows // rows, col * block_cols // cols
    block = components[batch, :, :, block_row, block_col]
    values = cuda.local.array(MAX_COMPONENT_COUNT, np.float32)
    weights = cuda.local.array(MAX_COMPONENT_COUNT, np.float32)
    total_weight = MIN_TOTAL_WEIGHT
    for k in range(count):
        values[k] = block[1, k] * (
            ranges[batch, k, row, col] if k < reprojected_count else np.float32(1)
        )
        weights[k] = get_present_weight(block[0, k], values[k])
        total_weight += weights[k]
    scale = return_probability[batch, block_row, block_col] / total_weight
    median = lower = upper = _INF
    for k in range(count):
        cumulative = _ZERO
        for other in range(count):
            cumulative += weights[other] if values[other] <= values[k] else _ZERO
        median = update_quantile(median, QUANTILE_LEVELS[0], values[k], cumulative * scale)
        lower = update_quantile(lower, QUANTILE_LEVELS[1], values[k], cumulative * scale)
        upper = update_quantile(upper, QUANTILE_LEVELS[2], values[k], cumulative * scale)
    for k in range(count):
        lower, upper = widen_interval(lower, upper, values[k], block[2, k])
    out[batch, 0, row, col] = apply_max_range(median, max_range)
    out[batch, 1, row, col] = apply_max_range(lower, max_range)
    out[batch, 2, row, col] = apply_max_range(upper, max_range)
