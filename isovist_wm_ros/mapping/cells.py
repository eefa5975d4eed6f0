"""The state of one map cell on one level. A tile is a (layers, TILE_SIZE, TILE_SIZE) array."""

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline

TILE_SIZE = 64  # cells along a side
LEVEL_GAP_M = 1.2  # floors further apart than this are different levels

# Values of `support`, the evidence that a cell has a floor, from weakest to strongest.
UNSUPPORTED = 0
EXTRAPOLATED = 1  # between the last ground return and a nearby obstacle
INTERPOLATED = 2  # between two returns from one ground surface
MEASURED = 3  # a ground return in the cell, or two that are close on either side of it

# Values of `hazard`. DROP and above are published as occupied, the others as unknown.
NO_HAZARD = 0
HIDDEN = 1  # a recent obstacle was occluded, and may have left
VOID = 2  # a beam passed under the level of the floor
SUSPECT = 3  # a return above the floor that an unobserved ramp would also explain
DROP = 4  # the edge of a void
RAISED = 5  # an obstacle that a later scan may show to be ground
SOLID = 6  # an obstacle that is too high and too steep to be ground

CELL_DTYPE = np.dtype(
    [
        ("floor", np.float32),  # world z of the ground, m
        ("ceiling", np.float32),  # world z of the lowest surface above the robot, or +inf
        # The occupied heights above `floor` are [bottom, gap_bottom] and [gap_top, top], in mm.
        # A single interval has gap_bottom == gap_top == top.
        ("bottom", np.int16),
        ("gap_bottom", np.int16),
        ("gap_top", np.int16),
        ("top", np.int16),
        ("hit_x", np.uint8),  # position of a return from the obstacle, in 1/256 of the cell
        ("hit_y", np.uint8),
        ("spacing", np.uint8),  # between the isovist columns that found the obstacle, cm
        ("evidence", np.int8),  # for the hazard
        ("hits_until_static", np.uint8),
        ("age", np.uint8),  # scans since the obstacle was last hit
        ("view_count", np.uint8),  # scans that saw the floor, and not from under an obstacle
        ("is_anchored", np.bool_),  # the floor was seen nearby, level with the robot's own
        ("support", np.uint8),
        ("hazard", np.uint8),
    ]
)

MAX_EVIDENCE = 16
CONFIRMED_VOID_EVIDENCE = 8  # from here on, a void does not expire and its neighbors are not free
TRUSTED_VIEW_COUNT = 4  # from here on, a shadow does not remove the floor
STATIC_HIT_COUNT = 20  # scans that must hit an obstacle before occlusion can no longer remove it
MIN_TALL_HEIGHT_MM = 300  # any scan with a line of sight detects such an obstacle again
_MIN_GAP_MM = 60  # closer height intervals are merged


@compile_inline
def is_used(cell: np.void) -> bool:
    return (cell["support"] | cell["hazard"]) != 0


@compile_inline
def has_intervals(cell: np.void) -> bool:
    return (cell["hazard"] >= RAISED) | (cell["hazard"] == SUSPECT)


@compile_inline
def find_layer(tile: np.ndarray, y: int, x: int, floor: float) -> int:
    """Return the layer of cell [y, x] on the level of `floor`, else an unused layer, else -1."""
    best_layer, best_distance = -1, LEVEL_GAP_M
    for layer in range(len(tile)):
        cell = tile[layer, y, x]
        if not is_used(cell):
            best_layer = layer if best_layer < 0 else best_layer
        elif abs(cell["floor"] - floor) < best_distance:
            best_layer, best_distance = layer, abs(cell["floor"] - floor)
    return best_layer


@compile_inline
def to_millimeters(height_m: float) -> int:
    return round(min(max(1000 * height_m, -32000.0), 32000.0))


@compile_inline
def set_interval(cell: np.void, bottom_mm: int, top_mm: int) -> None:
    cell["bottom"] = bottom_mm
    cell["gap_bottom"] = cell["gap_top"] = cell["top"] = top_mm


@compile_inline
def add_interval(cell: np.void, bottom_mm: int, top_mm: int) -> None:
    """Extend the occupied heights. Of the gaps that result, only the largest stays open."""
    gap_bottom, gap_top = int(cell["gap_bottom"]), int(cell["gap_top"])
    if bottom_mm < gap_top and top_mm > gap_bottom:
        if bottom_mm - gap_bottom > gap_top - top_mm:
            gap_top = bottom_mm
        else:
            gap_bottom = top_mm
    if bottom_mm - cell["top"] > gap_top - gap_bottom:
        gap_bottom, gap_top = int(cell["top"]), bottom_mm
    if cell["bottom"] - top_mm > gap_top - gap_bottom:
        gap_bottom, gap_top = top_mm, int(cell["bottom"])
    set_interval(cell, min(cell["bottom"], bottom_mm), max(cell["top"], top_mm))
    if gap_top - gap_bottom >= _MIN_GAP_MM:
        cell["gap_bottom"], cell["gap_top"] = gap_bottom, gap_top


@compile_inline
def add_obstacle(cell: np.void, hazard: int, floor: float, bottom: float, top: float) -> None:
    """Occupy the world heights [bottom, top] of a cell whose ground is at about `floor`."""
    is_new = not has_intervals(cell)
    if is_new and cell["support"] != MEASURED:
        cell["floor"], cell["support"] = floor, UNSUPPORTED
    bottom_mm, top_mm = to_millimeters(bottom - cell["floor"]), to_millimeters(top - cell["floor"])
    if is_new:
        set_interval(cell, bottom_mm, top_mm)
        cell["ceiling"], cell["spacing"] = np.inf, 255
        cell["hits_until_static"] = STATIC_HIT_COUNT
    else:
        add_interval(cell, bottom_mm, top_mm)
    cell["hazard"], cell["evidence"] = max(cell["hazard"], hazard), MAX_EVIDENCE
