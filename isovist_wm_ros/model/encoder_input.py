"""The input of the encoder: a downsampled depth image, and floor plan statistics per column."""

import numpy as np

from isovist_wm_ros.isovist.jit import compile_kernel
from isovist_wm_ros.isovist.projection import GridParams

# The rows after the bands, in m, or 0 for none. Horizontal ranges: of observed free space, of the
# nearest surface at eye level, and of the farthest above it. Then the heights of the last two.
FREE_RANGE, WALL_RANGE, SKYLINE_RANGE, WALL_HEIGHT, SKYLINE_HEIGHT = range(5)
COLUMN_STATISTIC_COUNT = 5
# Eye level ends this far above the sensor, plus the slope times the horizontal range.
EYE_BAND_HEIGHT_M, EYE_BAND_SLOPE = np.float32(0.5), np.float32(0.03)
_INF = np.float32(np.inf)


@compile_kernel
def build_encoder_input(
    grid: GridParams, depth: np.ndarray, band_count: int, column_count: int
) -> np.ndarray:
    """Return (band_count + COLUMN_STATISTIC_COUNT, column_count) float32.

    A band holds its nearest range: `max_range` for no return, and 0 if it is unobserved.
    """
    rows, cols = depth.shape
    max_range, zero = np.float32(grid.max_range), np.float32(0)
    nearest = np.full((band_count + 1, cols), _INF)  # the last row is for the wall
    farthest = np.zeros((2, cols), np.float32)  # the free range and the skyline range
    wall, free, skyline = nearest[band_count], farthest[0], farthest[1]
    for row in range(rows):
        band, ranges, elevation = (
            nearest[row * band_count // rows],
            depth[row],
            grid.elevations[row],
        )
        sine, cosine = np.sin(elevation), np.cos(elevation)
        for col in range(cols):
            capped = max_range if ranges[col] > max_range else ranges[col]
            band[col] = capped if capped < band[col] else band[col]
        for col in range(cols):
            horizontal, height = ranges[col] * cosine, ranges[col] * sine
            is_at_eye_level = (height > np.float32(-0.25)) & (
                height < EYE_BAND_SLOPE * horizontal + EYE_BAND_HEIGHT_M
            )
            wall[col] = horizontal if is_at_eye_level & (horizontal < wall[col]) else wall[col]
        for col in range(cols):
            horizontal, height = ranges[col] * cosine, ranges[col] * sine
            horizontal = horizontal if horizontal < _INF else zero
            free[col] = max(free[col], horizontal if height < np.float32(0.5) else zero)
            skyline[col] = max(skyline[col], horizontal if height > np.float32(1) else zero)

    out, width = (
        np.zeros((band_count + COLUMN_STATISTIC_COUNT, column_count), np.float32),
        cols // column_count,
    )
    for column in range(column_count):
        for band in range(band_count + 1):
            minimum = _INF
            for col in range(column * width, (column + 1) * width):
                minimum = min(minimum, nearest[band, col])
            out[band + WALL_RANGE * (band == band_count), column] = (
                minimum if minimum < _INF else zero
            )
        maxima = farthest[:, column * width : (column + 1) * width]
        out[band_count + FREE_RANGE, column] = (
            out[band_count + WALL_RANGE, column] or maxima[0].max()
        )
        out[band_count + SKYLINE_RANGE, column] = maxima[1].max()
    _add_heights(grid, depth, out[band_count:])
    return out


@compile_kernel
def _add_heights(grid: GridParams, depth: np.ndarray, statistics: np.ndarray) -> None:
    cols = depth.shape[1]
    width, zero = cols // statistics.shape[1], np.float32(0)
    for range_row, height_row in ((WALL_RANGE, WALL_HEIGHT), (SKYLINE_RANGE, SKYLINE_HEIGHT)):
        distances, highest = np.repeat(statistics[range_row], width), np.zeros(cols, np.float32)
        for row in range((grid.elevations > 0).sum()):
            ranges, elevation = depth[row], grid.elevations[row]
            sine, cosine = np.sin(elevation), np.cos(elevation)
            for col in range(cols):
                is_on_surface = abs(ranges[col] * cosine - distances[col]) < np.float32(1)
                highest[col] = max(highest[col], ranges[col] * sine if is_on_surface else zero)
        for col in range(cols):
            statistics[height_row, col // width] = max(
                statistics[height_row, col // width], highest[col]
            )
