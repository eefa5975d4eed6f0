"""Remove the thin fragments that a moving object leaves between the beams.

The tracker misses some returns from legs and outlines, and all before it confirms a track. No beam
may pass through such a return again. Positions are in cells from the corner of a block of tiles.
"""

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.mapping.cells import (
    MIN_TALL_HEIGHT_MM,
    NO_HAZARD,
    STATIC_HIT_COUNT,
    TILE_SIZE,
    has_intervals,
)

_RADIUS_M = 0.4
_MAX_HIT_COUNT, _MAX_AGE = 6, 20  # in scans; a boom or a pallet that was mapped earlier stays


@compile_inline
def mark_mover(is_near_mover: np.ndarray, x: int, y: int, resolution: float) -> None:
    """Set the cells around (x, y), where a moving object is or has just been."""
    radius = round(_RADIUS_M / resolution)
    for row in range(max(y - radius, 0), min(y + radius + 1, len(is_near_mover))):
        for col in range(max(x - radius, 0), min(x + radius + 1, len(is_near_mover))):
            is_near_mover[row, col] = True


@compile_kernel
def mark_moving_hits(is_near_mover: np.ndarray, hits: np.ndarray, resolution: float) -> None:
    for hit in hits:
        mark_mover(is_near_mover, int(hit.x), int(hit.y), resolution)


@compile_kernel
def remove_residue(tile: np.ndarray, corner: tuple[int, int], is_near_mover: np.ndarray) -> None:
    """Remove the thin, recent obstacles next to a mover. The scan then adds those that it hits."""
    for y in range(TILE_SIZE):
        row = is_near_mover[corner[1] + y, corner[0] :]
        for x in range(TILE_SIZE):
            for layer in range(len(tile) if row[x] else 0):
                cell = tile[layer, y, x]
                height_mm = max(cell["gap_bottom"] - cell["bottom"], cell["top"] - cell["gap_top"])
                if (
                    has_intervals(cell)
                    and height_mm < MIN_TALL_HEIGHT_MM
                    and cell["age"] <= _MAX_AGE
                    and cell["hits_until_static"] >= STATIC_HIT_COUNT - _MAX_HIT_COUNT
                ):
                    cell["hazard"] = NO_HAZARD
