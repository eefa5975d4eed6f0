"""Interpolation of a sparse range image: between firings in a row, then between beams."""

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.isovist.projection import GridParams

SMALL_GAP_CODE = 60  # of a cell about half a degree from a measured one
NO_ROW_SINE = np.float32(9)  # in place of the sine of a row's elevation, where there is no row
_ZERO, _INF = np.float32(0), np.float32(np.inf)

Neighborhood = tuple[np.float32, np.float32, np.float32, np.float32, np.float32]  # columns -2 to 2


@compile_inline
def to_inf_if_missing(distance: np.float32) -> np.float32:
    """Return `distance`, or +inf if it is 0 or NaN."""
    return distance if distance > 0 else _INF


@compile_inline
def fill_from_row(row: Neighborhood, above: np.float32, below: np.float32) -> np.float32:
    """Return the center's range, else the nearer of its neighbors', else +inf.

    Columns -2 and 2 count only if the adjacent rows have no value, since those are closer.
    """
    center = to_inf_if_missing(row[2])
    adjacent = min(to_inf_if_missing(row[1]), to_inf_if_missing(row[3]))
    outer = min(to_inf_if_missing(row[0]), to_inf_if_missing(row[4]))
    outer = _INF if min(to_inf_if_missing(above), to_inf_if_missing(below)) < _INF else outer
    return center if center < _INF else (adjacent if adjacent < _INF else outer)


@compile_inline
def interpolate_rows(
    top: np.float32,
    top_sine: np.float32,
    bottom: np.float32,
    bottom_sine: np.float32,
    sine: np.float32,
) -> np.float32:
    """Return the range at an elevation between two others, given by their sines; 0 if unknown.

    On the ground or a wall, inverse range is linear in the sine. Across an edge, the result is
    the range of the closer row.
    """
    fraction = (top_sine - sine) / max(top_sine - bottom_sine, np.float32(1e-9))
    step = abs(top - bottom)
    rise, drop = abs(top * top_sine - bottom * bottom_sine), -bottom * bottom_sine
    max_rise = np.float32(0.1) * drop + min(np.float32(0.03) * step, drop / 2)
    is_ground = (top > bottom) & (rise < max_rise)
    is_continuous = (step < _INF) & (is_ground | (step < np.float32(0.1) * bottom))
    closer = top if fraction < np.float32(0.5) else bottom
    value = top * bottom / (bottom + fraction * (top - bottom)) if is_continuous else closer
    return value if value < _INF else _ZERO


@compile_inline
def encode_gap(
    measured: np.float32, top_sine: np.float32, bottom_sine: np.float32, sine: np.float32
) -> np.int8:
    """Return 0 for a measured cell, else a code that rises with the angle to the nearest value."""
    angle = min(top_sine - sine, sine - bottom_sine) + np.float32(0.003)
    code = np.float32(127) * angle / (angle + np.float32(0.012))
    return np.int8(_ZERO if to_inf_if_missing(measured) < _INF else code)


@compile_kernel
def count_extra_passes(grid: GridParams) -> np.ndarray:
    """Return (rows,) repeats of the horizontal fill: in a tall row, many columns are close by."""
    counts = np.empty(grid.rows, np.int32)
    for row in range(grid.rows):
        above, below = max(row - 1, 0), min(row + 1, grid.rows - 1)
        height = (grid.elevations[above] - grid.elevations[below]) / (below - above)
        counts[row] = int(height / np.cos(grid.elevations[row]) * grid.cols / (2 * np.pi) / 1.5)
    return counts


@compile_kernel
def fill_gaps(grid: GridParams, sparse: np.ndarray, filled: np.ndarray, gaps: np.ndarray) -> None:
    """Write `sparse` to `filled` with its gaps (0, NaN or inf) interpolated, and 0 elsewhere.

    `gaps` gets the int8 codes of `encode_gap`.
    """
    rows, cols = sparse.shape
    sines, extra_passes = np.sin(grid.elevations), count_extra_passes(grid)
    line, padded = np.empty(cols, np.float32), np.empty(cols + 4, np.float32)
    zeros = np.zeros(cols, np.float32)
    # For each cell, the closest value at or above it and the sine of that value's row.
    tops, top_sines = np.empty((rows, cols), np.float32), np.empty((rows, cols), np.float32)
    latest, latest_sines = np.full(cols, _INF), np.full(cols, NO_ROW_SINE)
    for row in range(rows):
        pad_row(sparse[row], padded)
        _fill_row(padded, sparse[max(row - 1, 0)], sparse[min(row + 1, rows - 1)], line)
        for _ in range(extra_passes[row]):
            pad_row(line, padded)
            _fill_row(padded, zeros, zeros, line)
        _update_latest(line, sines[row], latest, latest_sines)
        _copy_row(latest, tops[row])
        _copy_row(latest_sines, top_sines[row])
    bottoms, bottom_sines = np.full(cols, _INF), np.full(cols, -NO_ROW_SINE)
    for row in range(rows - 1, -1, -1):
        _select_own_row(tops[row], top_sines[row], sines[row], line)
        _update_latest(line, sines[row], bottoms, bottom_sines)
        _interpolate_row(tops[row], top_sines[row], bottoms, bottom_sines, sines[row], filled[row])
        _encode_gaps(sparse[row], top_sines[row], bottom_sines, sines[row], gaps[row])


@compile_inline
def pad_row(row: np.ndarray, padded: np.ndarray) -> None:
    """Fill `padded` with `row` and a circular margin on both sides."""
    cols = len(row)
    margin = (len(padded) - cols) // 2
    _copy_row(row, padded[margin:])
    for col in range(margin):
        padded[col], padded[margin + cols + col] = row[cols - margin + col], row[col]


@compile_inline
def get_neighborhood(padded: np.ndarray, col: int) -> Neighborhood:
    """Return columns `col` - 2 to `col` + 2 of a row with a margin of 2."""
    return padded[col], padded[col + 1], padded[col + 2], padded[col + 3], padded[col + 4]


# Each loop over a row is a function of its own, since only then does Numba vectorize it.


@compile_kernel
def _copy_row(values: np.ndarray, out: np.ndarray) -> None:
    """Several times as fast as a slice assignment, which Numba does not vectorize."""
    for i in range(len(values)):
        out[i] = values[i]


@compile_kernel
def _fill_row(padded: np.ndarray, above: np.ndarray, below: np.ndarray, out: np.ndarray) -> None:
    for col in range(len(out)):
        out[col] = fill_from_row(get_neighborhood(padded, col), above[col], below[col])


@compile_kernel
def _update_latest(
    line: np.ndarray, sine: np.float32, values: np.ndarray, sines: np.ndarray
) -> None:
    """Where `line` is finite, copy it to `values` and write `sine` to `sines`."""
    # Arithmetic in place of a condition, which would compile to a slow masked store.
    for col in range(len(line)):
        new, old = line[col], values[col]
        values[col] = min(new, max(old, _INF if new < _INF else _ZERO))
    for col in range(len(line)):
        is_new = np.float32(line[col] < _INF)
        sines[col] = is_new * sine + (np.float32(1) - is_new) * sines[col]


@compile_kernel
def _select_own_row(
    values: np.ndarray, sines: np.ndarray, sine: np.float32, out: np.ndarray
) -> None:
    """Fill `out` with the values that come from the row at `sine`, and +inf elsewhere."""
    for col in range(len(out)):
        out[col] = max(values[col], _ZERO if sines[col] < sine + np.float32(1e-5) else _INF)


@compile_kernel
def _interpolate_row(
    tops: np.ndarray,
    top_sines: np.ndarray,
    bottoms: np.ndarray,
    bottom_sines: np.ndarray,
    sine: np.float32,
    out: np.ndarray,
) -> None:
    for col in range(len(out)):
        out[col] = interpolate_rows(
            tops[col], top_sines[col], bottoms[col], bottom_sines[col], sine
        )


@compile_kernel
def _encode_gaps(
    measured: np.ndarray,
    top_sines: np.ndarray,
    bottom_sines: np.ndarray,
    sine: np.float32,
    out: np.ndarray,
) -> None:
    for col in range(len(out)):
        out[col] = encode_gap(measured[col], top_sines[col], bottom_sines[col], sine)
