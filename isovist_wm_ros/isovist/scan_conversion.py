"""LiDAR scans to depth images that distinguish no return (+inf) from unobserved (NaN).

No driver reports the direction of a missed beam, so the field of view is estimated from returns.
Angles are in degrees in the sensor frame: zenith from +z, azimuth as in a Grid.
"""

import numpy as np

from isovist_wm_ros.isovist.grid import Grid
from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.isovist.projection import project_points

_DEGREE_GRID = Grid(180, 360)  # its image coordinates are zenith and azimuth
_BINS_PER_DEGREE = 20  # of zenith
_BIN_COUNT = 180 * _BINS_PER_DEGREE + 1
_COLUMN_COUNT = 2048  # of azimuth
_MAX_FIRING_STEP_COLUMNS = 32  # between two firings of one beam
_RING_TOLERANCE_DEG = 0.6  # parallax: beams do not start at the sensor's origin
_RANDOM_GAP_DEG = 2.0  # the largest gap that a scanner without rings leaves unsampled
_FIELD_OF_VIEW_MARGIN_DEG = np.array([[-0.1], [0.1]], np.float32)


class ScanConverter:
    """Converts the scans of one sensor, and estimates its field of view from the first scan on.

    The beams of a spinning sensor form rings, which give the direction of each miss. For any other
    pattern, only a large gap among the returns of one scan counts as no return.
    """

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._histogram = np.zeros((_BIN_COUNT, 3))  # summed over the scans that had rings
        self._ring_zeniths = np.empty(0)
        self._zenith_bounds = _make_empty_bounds()

    def convert(
        self,
        points: np.ndarray,
        isovist_from_sensor: np.ndarray,
        *,
        deskewed: np.ndarray | None = None,
        masked: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the (rows, cols) depth of (N, 3) sensor-frame `points`, given a (3, 3) rotation.

        `deskewed` holds the same points in the isovist frame, corrected for motion, and is binned
        instead of them. `masked` holds other sensor-frame returns, such as those from the robot's
        body, whose directions stay unobserved.
        """
        rotation = _to_transform(isovist_from_sensor)
        if deskewed is None:
            depth = self.grid.from_points(points, rotation)
        else:
            depth = self.grid.from_points(deskewed)
        masked_returns = to_spherical(np.empty((0, 3)) if masked is None else masked)
        misses = self._estimate_miss_directions(to_spherical(points), masked_returns, rotation)
        depth[np.isnan(depth) & ~np.isnan(self.grid.from_points(misses, rotation))] = np.inf
        return depth

    def get_visible_mask(self, isovist_from_sensor: np.ndarray) -> np.ndarray:
        """Return the (rows, cols) bool field of view, including the gaps between beams."""
        rotation = _to_transform(isovist_from_sensor)
        top, bottom = self._get_field_of_view(rotation)
        zenith, azimuth, _ = to_spherical(self.grid.directions.reshape(-1, 3), rotation.T)
        is_visible = _is_within_bounds(zenith, azimuth, -_close_gaps(-top), _close_gaps(bottom))
        return is_visible.reshape(self.grid.shape)

    def _get_field_of_view(self, isovist_from_sensor: np.ndarray) -> np.ndarray:
        """Return the (2, columns) minimum and maximum zenith that the sensor covers.

        Rings above a return point at the sky. Rings below every return so far are occluded, since
        they would otherwise have hit the ground.
        """
        top, bottom = self._zenith_bounds
        if len(self._ring_zeniths) and isovist_from_sensor[2, 2] > 0.5:
            top = np.minimum(top, self._ring_zeniths[0])
        elif len(self._ring_zeniths) and isovist_from_sensor[2, 2] < -0.5:
            bottom = np.maximum(bottom, self._ring_zeniths[-1])
        return np.array([top, bottom], np.float32) + _FIELD_OF_VIEW_MARGIN_DEG

    def _estimate_miss_directions(
        self, returns: np.ndarray, masked_returns: np.ndarray, isovist_from_sensor: np.ndarray
    ) -> np.ndarray:
        """Update the beam pattern, and return the (N, 3) sensor-frame directions of no return."""
        histogram, bounds, firing_azimuths = _compute_scan_statistics(returns)
        np.minimum(self._zenith_bounds[0], bounds[0], out=self._zenith_bounds[0])
        np.maximum(self._zenith_bounds[1], bounds[1], out=self._zenith_bounds[1])
        has_rings = _has_rings(histogram)
        if has_rings:
            self._histogram += histogram
            self._ring_zeniths = _find_peak_zeniths(self._histogram)
        beam_zeniths = self._ring_zeniths if has_rings else _find_peak_zeniths(histogram)
        if not len(beam_zeniths):
            return np.empty((0, 3))

        bin_zeniths = (np.arange(_BIN_COUNT) + 0.5) / _BINS_PER_DEGREE
        beam_of_bin = np.searchsorted((beam_zeniths[1:] + beam_zeniths[:-1]) / 2, bin_zeniths)
        has_return = np.zeros((len(beam_zeniths), _COLUMN_COUNT), np.uint8)
        _mark_returns(returns, beam_of_bin, has_return)
        gap_counts = _count_gaps(has_return)
        if not gap_counts.any():
            return np.empty((0, 3))
        _mark_returns(masked_returns, beam_of_bin, has_return)

        median_gap, wide_gap = np.searchsorted(gap_counts.cumsum() / gap_counts.sum(), (0.5, 0.9))
        regular_counts = gap_counts[: int(1.5 * median_gap) + 1]
        firing_step = float(np.average(np.arange(len(regular_counts)), weights=regular_counts))
        if has_rings:
            bounds = self._get_field_of_view(isovist_from_sensor)
            radii = _RING_TOLERANCE_DEG, int(max(0.75 * median_gap, 1))
        else:
            radii = _RANDOM_GAP_DEG, int(max(2 * wide_gap, _RANDOM_GAP_DEG * _COLUMN_COUNT / 360))
        return _sample_gaps(has_return, beam_zeniths, firing_azimuths, bounds, firing_step, *radii)


def to_spherical(points: np.ndarray, sensor_from_points: np.ndarray | None = None) -> np.ndarray:
    """Return (3, N) zenith, azimuth and range [m]. The range is 0 for an invalid point."""
    spherical = np.empty((3, len(points)), np.float32)
    transform = np.eye(4) if sensor_from_points is None else sensor_from_points.copy()
    points = np.ascontiguousarray(points, np.float32)
    project_points(_DEGREE_GRID.params, points, transform, spherical)
    return spherical


def _to_transform(rotation: np.ndarray) -> np.ndarray:
    transform = np.eye(4)
    transform[:3, :3] = rotation[:3, :3]
    return transform


def _has_rings(histogram: np.ndarray) -> bool:
    """Return whether returns concentrate at some zeniths far beyond the sampling noise."""
    weights, _, squared_weights = histogram.T
    window = np.full(_BINS_PER_DEGREE + 1, 1 / (_BINS_PER_DEGREE + 1))
    mean = np.convolve(weights, window, "same")
    noise = np.convolve(squared_weights, window, "same") ** 0.5
    return bool(np.maximum(np.abs(weights - mean) - noise, 0).sum() > 0.7 * weights.sum())


@compile_kernel
def _find_peak_zeniths(histogram: np.ndarray) -> np.ndarray:
    """Return the zeniths of the local maxima, except those in the tail of a far stronger beam."""
    weights = histogram[:, 0].copy()
    is_peak = np.zeros(_BIN_COUNT, np.bool_)
    for i in range(_BIN_COUNT):
        if weights[i] > 0 and weights[i] >= weights[max(i - 2, 0) : i + 3].max():
            neighborhood = weights[max(i - _BINS_PER_DEGREE, 0) : i + _BINS_PER_DEGREE + 1]
            is_peak[i] = weights[i] > 0.1 * neighborhood.max()
    return histogram[is_peak, 1] / weights[is_peak]


@compile_inline
def _to_column(azimuth: float) -> np.uint32:
    column = azimuth * np.float32(_COLUMN_COUNT / 360)
    return np.uint32(np.minimum(column, np.float32(_COLUMN_COUNT - 1)))


@compile_inline
def _to_bin(zenith: float) -> np.uint32:
    return np.uint32(np.abs(zenith) * np.float32(_BINS_PER_DEGREE))


@compile_kernel
def _make_empty_bounds() -> np.ndarray:
    bounds = np.full((2, _COLUMN_COUNT), np.inf, np.float32)
    bounds[1] = -np.inf
    return bounds


@compile_kernel
def _compute_scan_statistics(returns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the histogram, zenith bounds and firing azimuths of (3, N) spherical `returns`.

    The (bins, 3) histogram sums weight, weight × zenith and weight². For each column, the bounds
    are the minimum and maximum zenith, and the firing azimuth is that of one return, or NaN.
    """
    histogram, bounds = np.zeros((_BIN_COUNT, 3)), _make_empty_bounds()
    firing_azimuths = np.full(_COLUMN_COUNT, np.nan, np.float32)
    for i in range(returns.shape[1]):
        zenith, azimuth, distance = returns[0, i], returns[1, i], returns[2, i]
        if distance > 0:
            row, col = _to_bin(zenith), _to_column(azimuth)
            weight = np.float64(min(distance, np.float32(20))) ** 2  # parallax falls with range
            histogram[row, 0] += weight
            histogram[row, 1] += weight * zenith
            histogram[row, 2] += weight * weight
            bounds[0, col] = min(bounds[0, col], zenith)
            bounds[1, col] = max(bounds[1, col], zenith)
            firing_azimuths[col] = azimuth
    return histogram, bounds, firing_azimuths


@compile_kernel
def _mark_returns(returns: np.ndarray, beam_of_bin: np.ndarray, has_return: np.ndarray) -> None:
    """Set the (beams, columns) entry of `has_return` for each of the spherical `returns`."""
    for i in range(returns.shape[1]):
        if returns[2, i] > 0:
            beam = np.uint32(beam_of_bin[_to_bin(returns[0, i])])
            has_return[beam, _to_column(returns[1, i])] = 1


@compile_kernel
def _count_gaps(has_return: np.ndarray) -> np.ndarray:
    """Return the histogram of column distances between consecutive returns, for up to 16 beams."""
    gap_counts = np.zeros(_COLUMN_COUNT, np.int64)
    for beam in has_return[:: 1 + len(has_return) // 16]:
        columns = np.flatnonzero(beam)
        for i in range(1, len(columns)):
            gap_counts[columns[i] - columns[i - 1]] += 1
    return gap_counts[: 4 * _MAX_FIRING_STEP_COLUMNS]


@compile_kernel
def _dilate_returns(has_return: np.ndarray, radius: int) -> np.ndarray:
    """Return the (columns,) mask within `radius` columns of a return of any of the beams."""
    padded = np.zeros(_COLUMN_COUNT + 2 * radius, np.uint8)
    union = padded[radius : radius + _COLUMN_COUNT]
    for beam in has_return:
        for col in range(_COLUMN_COUNT):
            union[col] |= beam[col]
    padded[:radius] = union[_COLUMN_COUNT - radius :]
    padded[radius + _COLUMN_COUNT :] = union[:radius]
    dilated = np.zeros(_COLUMN_COUNT, np.uint8)
    for shift in range(2 * radius + 1):
        shifted = padded[shift:]
        for col in range(_COLUMN_COUNT):
            dilated[col] |= shifted[col]
    return dilated


@compile_kernel
def _sample_gaps(
    has_return: np.ndarray,
    beam_zeniths: np.ndarray,
    firing_azimuths: np.ndarray,
    bounds: np.ndarray,
    firing_step: float,
    zenith_radius: float,
    column_radius: int,
) -> np.ndarray:
    """Return (N, 3) directions in the gaps of each beam, one every `firing_step` columns.

    A gap has no return within `zenith_radius` degrees and `column_radius` columns. A direction
    requires a return of another beam at its azimuth, which excludes blind sectors, lost packets
    and the columns between firings.
    """
    directions, count = np.empty((has_return.size, 3), np.float32), 0
    xs, ys = -np.cos(np.radians(firing_azimuths)), np.sin(np.radians(firing_azimuths))
    for zenith in beam_zeniths:
        first = np.searchsorted(beam_zeniths, zenith - zenith_radius)
        last = np.searchsorted(beam_zeniths, zenith + zenith_radius)
        is_near_return = _dilate_returns(has_return[first:last], column_radius)
        horizontal, z = np.sin(np.radians(zenith)), np.cos(np.radians(zenith))
        next_firing = -firing_step
        for col in range(_COLUMN_COUNT):
            if is_near_return[col] or col < next_firing - 0.5 * firing_step:
                continue
            if not np.isnan(firing_azimuths[col]) and bounds[0, col] <= zenith <= bounds[1, col]:
                directions[count, 0] = horizontal * xs[col]
                directions[count, 1] = horizontal * ys[col]
                directions[count, 2] = z
                count += 1
                next_firing = max(next_firing, col - 0.5 * firing_step) + firing_step
    return directions[:count]


@compile_kernel
def _close_gaps(bound: np.ndarray) -> np.ndarray:
    """Return the circular morphological closing of a (columns,) `bound` over one firing step."""
    radius = _MAX_FIRING_STEP_COLUMNS // 2
    padded = np.concatenate((bound[-2 * radius :], bound, bound[: 2 * radius]))
    dilated = np.full(_COLUMN_COUNT + 2 * radius, -np.inf, np.float32)
    for shift in range(2 * radius + 1):
        np.maximum(dilated, padded[shift : shift + len(dilated)], dilated)
    closed = np.full(_COLUMN_COUNT, np.inf, np.float32)
    for shift in range(2 * radius + 1):
        np.minimum(closed, dilated[shift : shift + _COLUMN_COUNT], closed)
    return closed


@compile_kernel
def _is_within_bounds(
    zenith: np.ndarray, azimuth: np.ndarray, top: np.ndarray, bottom: np.ndarray
) -> np.ndarray:
    is_within = np.empty(len(zenith), np.bool_)
    for i in range(len(zenith)):
        col = _to_column(azimuth[i])
        is_within[i] = (top[col] <= zenith[i]) & (zenith[i] <= bottom[col])
    return is_within
