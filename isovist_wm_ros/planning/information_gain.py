"""The unobserved area that is expected to come into view from a set of viewpoints."""

import math

import numpy as np

from isovist_wm_ros.isovist.jit import compile_kernel
from isovist_wm_ros.mapping import OCCUPIED, UNKNOWN
from isovist_wm_ros.planning.local_map import LocalMap

MEAN_FREE_PATH_M = 15.0  # in unobserved space, between occluders that the prediction lacks
_RANGE_CELL_COUNT = 50  # map cells are pooled until the range is about this many
_MIN_VISIBILITY = 0.05  # at which a ray ends


def estimate_information_gains(
    local_map: LocalMap, viewpoints: np.ndarray, range_m: float
) -> np.ndarray:
    """Return the (B,) m² of the window that (B, K, 2) `viewpoints` are expected to reveal.

    A cell that several of the K viewpoints see counts once. Observed obstacles end a ray. In
    unobserved space, its visibility falls with distance and with the highest probability of solid
    so far: neighboring cells belong to one building, so their probabilities do not multiply.
    """
    window = local_map.window
    factor = max(round(range_m / _RANGE_CELL_COUNT / window.resolution), 1)
    resolution = factor * window.resolution
    unknown_fractions = _pool_occupancy(window.occupancy, factor)
    solid = local_map.resample_prediction(
        local_map.solid_probability, resolution, len(unknown_fractions)
    )
    free_probabilities = np.where(unknown_fractions < 0, 0, 1 - solid * unknown_fractions)
    cell_counts = _count_revealed_cells(
        unknown_fractions,
        free_probabilities.astype(np.float32),
        (viewpoints - window.origin_xy) / resolution,
        max(round(range_m / resolution), 1),
        resolution / MEAN_FREE_PATH_M,
    )
    return cell_counts * resolution**2


@compile_kernel
def _pool_occupancy(occupancy: np.ndarray, factor: int) -> np.ndarray:
    """Return the unknown fraction of each block of `factor`² cells; negative if one is occupied."""
    size = max(len(occupancy) // factor, 1)
    fractions = np.zeros((size, size), np.float32)
    for row in range(min(size * factor, len(occupancy))):
        for block in range(size):
            total = 0
            for col in range(block * factor, min((block + 1) * factor, len(occupancy))):
                value = occupancy[row, col]
                total += (value == UNKNOWN) - (value == OCCUPIED) * factor**2
            fractions[row // factor, block] += total / factor**2
    return fractions


@compile_kernel
def _count_revealed_cells(
    unknown_fractions: np.ndarray,
    free_probabilities: np.ndarray,
    viewpoints: np.ndarray,
    step_count: int,
    extinction: float,
) -> np.ndarray:
    """Return the (B,) expected cell counts. Lengths are in cells, and `extinction` is per cell."""
    size, ray_count = len(unknown_fractions), int(2 * math.pi * step_count)
    angles = (np.arange(ray_count) + 0.5) * (2 * math.pi / ray_count)
    cosines, sines = np.cos(angles), np.sin(angles)
    counts, revealed = np.zeros(len(viewpoints)), np.empty((size, size), np.float32)
    for path in range(len(viewpoints)):
        revealed[:], count = 0, 0.0
        for start_x, start_y in viewpoints[path]:
            for ray in range(ray_count):
                x, y, transmittance, free_probability = start_x, start_y, 1.0, 1.0
                row, col = np.uint32(0), np.uint32(0)
                for step in range(step_count):
                    x, y = x + cosines[ray], y + sines[ray]
                    if not (0 <= x < size and 0 <= y < size):
                        break
                    previous_row, previous_col = row, col
                    row, col = np.uint32(y), np.uint32(x)
                    unknown = unknown_fractions[row, col]
                    if unknown == 0:
                        continue
                    if unknown < 0 or (  # a diagonal wall has gaps between its cells' corners
                        step
                        and unknown_fractions[row, previous_col] < 0
                        and unknown_fractions[previous_row, col] < 0
                    ):
                        break
                    transmittance *= 1 - extinction * unknown
                    free_probability = min(free_probability, free_probabilities[row, col])
                    visibility = transmittance * free_probability
                    if visibility < _MIN_VISIBILITY:
                        break
                    increase = max(visibility - revealed[row, col], 0.0)
                    revealed[row, col] += increase
                    count += increase * unknown
        counts[path] = count
    return counts
