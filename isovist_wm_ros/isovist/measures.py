"""Space syntax measures of an isovist, their 3D generalizations, and forecast surprise.

No return counts as `max_range`. Means exclude unobserved directions, and a measure that needs the
whole view is NaN if too little was observed.
"""

import numpy as np

from isovist_wm_ros.isovist.grid import Grid
from isovist_wm_ros.isovist.jit import compile_kernel

UNITS = {
    "observed": "fraction of the sphere",
    "volume": "m³",
    "sky_view": "fraction of the upper half",
    "sky_view_cos": "fraction, cosine-weighted",
    "radial_min": "m",
    "radial_mean": "m",
    "radial_max": "m",
    "entropy": "bits",
    "area": "m²",
    "perimeter": "m",
    "compactness": "4π area / perimeter²",
    "occlusivity": "m",
    "drift": "m",
    "level_min": "m",
    "level_mean": "m",
    "level_max": "m",
}
_MIN_OBSERVED_FRACTION = 0.9  # of a view, for the rest to be extrapolated
_ENTROPY_BIN_M = 1.0
_EYE_LEVEL_TOLERANCE_RAD = np.radians(1.5)  # rows this near the horizon represent it
_MAX_GAP_RAD = np.radians(3.0)  # between two observed azimuths that the slice interpolates


def compute_measures(
    grid: Grid, depth: np.ndarray, eye_level: np.ndarray | None = None
) -> dict[str, float]:
    """Return every measure in UNITS. `eye_level` gives horizontal ranges at a finer resolution."""
    depth = grid.as_depth(depth)
    if eye_level is None:
        eye_level = extract_eye_level_slice(grid, depth)
    values = (
        *_compute_3d_measures(grid, depth),
        *_compute_slice_measures(eye_level, float(grid.max_range)),
    )
    return dict(zip(UNITS, map(float, values), strict=True))


def compute_surprise(grid: Grid, depth: np.ndarray, forecast: np.ndarray) -> float:
    """Return the mean |ln(depth / forecast)| by solid angle: 0.1 is an error of about 10%."""
    capped = np.clip([grid.as_depth(depth), grid.as_depth(forecast)], 0.01, grid.max_range)
    error = np.abs(np.log(capped[0] / capped[1]))
    is_observed = ~np.isnan(error)
    return (
        float(np.average(error[is_observed], weights=grid.solid_angles[is_observed]))
        if is_observed.any()
        else np.nan
    )


def extract_eye_level_slice(grid: Grid, depth: np.ndarray) -> np.ndarray:
    """Return (cols,) horizontal ranges in m, each from the observed cell nearest the horizon.

    Of two rows equally near, the upper is taken, since the lower may meet the ground.
    """
    offsets = np.abs(grid.elevations - 1e-6)
    rows = np.argsort(offsets)[: max(np.sum(offsets <= _EYE_LEVEL_TOLERANCE_RAD), 1)]
    band = depth[rows] * np.cos(grid.elevations[rows, None])
    return band[np.argmax(~np.isnan(band), axis=0), np.arange(grid.cols)]


def _compute_3d_measures(grid: Grid, depth: np.ndarray) -> tuple[float, ...]:
    solid_angles = grid.solid_angles[:, 0]
    row_sums, histogram, nearest, farthest = _accumulate_ranges(
        depth, solid_angles, float(grid.max_range)
    )
    observed_counts, open_counts, range_sums, cube_sums = row_sums
    total = observed_counts @ solid_angles
    if total == 0:
        return (0.0, *[np.nan] * 7)
    observed = total / (4 * np.pi)
    volume = (
        cube_sums @ solid_angles / 3 / observed if observed >= _MIN_OBSERVED_FRACTION else np.nan
    )

    sines = np.sin(np.maximum(grid.edges, 0))
    sky_views = []
    for weight in -np.diff(sines) / grid.cols, -np.diff(sines**2) / grid.cols:
        sky_views.append(
            open_counts @ weight / (observed_counts @ weight)
            if observed_counts @ weight >= _MIN_OBSERVED_FRACTION
            else np.nan
        )
    probabilities = histogram[histogram > 0] / total
    entropy = probabilities @ np.log2(1 / probabilities)
    return (
        observed,
        volume,
        *sky_views,
        nearest,
        range_sums @ solid_angles / total,
        farthest,
        entropy,
    )


@compile_kernel
def _accumulate_ranges(
    depth: np.ndarray, solid_angles: np.ndarray, max_range: float
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Return the row sums, a histogram of solid angle by range, and the extreme ranges.

    The (4, rows) sums are the observed cells, the open cells, Σr and Σr³.
    """
    row_sums = np.zeros((4, len(depth)))
    histogram = np.zeros(int(max_range / _ENTROPY_BIN_M) + 1)
    nearest, farthest = np.inf, 0.0
    for row in range(len(depth)):
        for value in depth[row]:
            if value > 0:
                distance = min(np.float64(value), max_range)
                row_sums[0, row] += 1
                row_sums[1, row] += value > max_range
                row_sums[2, row] += distance
                row_sums[3, row] += distance**3
                histogram[int(distance / _ENTROPY_BIN_M)] += solid_angles[row]
                nearest, farthest = min(nearest, distance), max(farthest, distance)
    return row_sums, histogram, nearest, farthest


def _compute_slice_measures(ranges: np.ndarray, max_range: float) -> tuple[float, ...]:
    """Return the measures from "area" on, of the polygon through the horizontal ranges."""
    columns = np.flatnonzero(ranges > 0)
    pitch = 2 * np.pi / len(ranges)
    steps = np.diff(columns, append=columns[:1] + len(ranges))
    covered_count = steps[(steps == 1) | (steps * pitch <= _MAX_GAP_RAD)].sum()
    if covered_count < len(ranges):
        return (np.nan,) * 8
    radii = np.minimum(ranges[columns], max_range).astype(np.float64)
    area, perimeter, occlusivity, drift = _measure_polygon(radii, columns * pitch, max_range)
    compactness = 4 * np.pi * area / perimeter**2
    return area, perimeter, compactness, occlusivity, drift, radii.min(), radii.mean(), radii.max()


@compile_kernel
def _measure_polygon(
    radii: np.ndarray, angles: np.ndarray, max_range: float
) -> tuple[float, float, float, float]:
    """Return the area, perimeter, occluding edge length and distance to the centroid.

    An edge is occluding if it runs nearly along the line of sight and does not continue a
    neighbor, as a wall seen at a grazing angle does.
    """
    corners = radii * np.exp(1j * angles)
    edges = np.roll(corners, -1) - corners
    area = perimeter = occlusivity = 0.0
    moment = 0j
    for i in range(len(corners)):
        start, edge, next_index = corners[i], edges[i], (i + 1) % len(corners)
        triangle = (start.conjugate() * edge).imag / 2
        area += triangle
        moment += triangle * (2 * start + edge) / 3
        perimeter += abs(edge)
        radial_step = abs(radii[next_index] - radii[i])
        tangential_step = 2 * triangle / max(radii[i], radii[next_index])
        if radial_step > 5 * tangential_step and not (
            _is_collinear(edges[i - 1], edge) or _is_collinear(edge, edges[next_index])
        ):
            occlusivity += radial_step
    return area, perimeter, occlusivity, abs(moment) / area


@compile_kernel
def _is_collinear(first: complex, second: complex) -> bool:
    rotation = second * first.conjugate()
    return abs(rotation.imag) < 0.01 * rotation.real
