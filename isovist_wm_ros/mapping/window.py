"""A flat view of the map around the robot, on the robot's own level."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_loop
from isovist_wm_ros.mapping.cells import (
    DROP,
    HIDDEN,
    LEVEL_GAP_M,
    MEASURED,
    NO_HAZARD,
    SOLID,
    TILE_SIZE,
    has_intervals,
    is_used,
)
from isovist_wm_ros.mapping.settings import MapSettings
from isovist_wm_ros.mapping.tiles import TileStore
from isovist_wm_ros.mapping.traversability import (
    ANCHORED,
    BLOCKED,
    HOLLOW,
    OCCUPIED,
    PROVISIONAL,
    UNKNOWN,
    SurfaceGrid,
    classify_cells,
    make_surface_grid,
)

_VOID_MARGIN_M, _DROP_MARGIN_M = 0.06, 0.02  # noise of the bound on a void's surface
_MAX_BLOCK_SIZE_M = 1.7  # on the steepest ground, a block rises by less than LEVEL_GAP_M


@dataclass(frozen=True)
class MapWindow:
    """Square grids indexed [y, x], aligned with the world's axes as nav_msgs/OccupancyGrid is."""

    origin_xy: np.ndarray  # the low corner of cell [0, 0]: a whole number of cells
    resolution: float
    occupancy: np.ndarray  # int8: UNKNOWN, FREE or OCCUPIED
    clearance: np.ndarray  # float32 headroom: 0 if occupied, NaN if unknown, +inf if none was seen

    def get_cell_centers(self) -> np.ndarray:
        """Return the (rows, cols, 2) world coordinates of the cells' centers."""
        y, x = np.indices(self.occupancy.shape)
        return self.origin_xy + (np.stack([x, y], axis=-1) + 0.5) * self.resolution

    def get_occupancy(self, xy: np.ndarray) -> np.ndarray:
        """Return the occupancy at (..., 2) world points; UNKNOWN outside the window."""
        index = np.floor((np.asarray(xy) - self.origin_xy) / self.resolution)
        is_inside = ((index >= 0) & (index < len(self.occupancy))).all(axis=-1)
        index = np.where(is_inside[..., None], index, 0).astype(int)
        return np.where(is_inside, self.occupancy[index[..., 1], index[..., 0]], UNKNOWN)


def build_window(
    tiles: TileStore,
    moving_cells: np.ndarray,
    ground_position: tuple[float, float, float],
    settings: MapSettings,
) -> MapWindow:
    """Return the window centered on `ground_position`, with (N, 2) `moving_cells` occupied."""
    size, resolution = settings.window_cell_count, settings.resolution
    x, y = (math.floor(value / resolution) - size // 2 for value in ground_position[:2])
    surfaces = make_surface_grid(size)
    block_bits = int(np.clip(math.log2(_MAX_BLOCK_SIZE_M / resolution), 0, 3))
    ground = np.full(((size >> block_bits) + 2,) * 2, ground_position[2], np.float32)
    for i, j in product(*(_order_tiles_outward(first, size) for first in (x, y))):
        corner = i * TILE_SIZE - x, j * TILE_SIZE - y
        tile = tiles.get_tile((i, j))
        _draw_tile(tile, corner, block_bits, ground_position[2], ground, surfaces)
    occupancy, clearance = classify_cells(surfaces, settings)
    cells = moving_cells - (x, y)
    columns, rows = cells[((cells >= 0) & (cells < size)).all(axis=1)].T
    occupancy[rows, columns], clearance[rows, columns] = OCCUPIED, 0.0
    return MapWindow(np.array([x, y]) * resolution, resolution, occupancy, clearance)


def _order_tiles_outward(first_cell: int, size: int) -> list[int]:
    """Return the tile indices that cover `size` cells along one axis, from the center outward."""
    center = (first_cell + size // 2) // TILE_SIZE
    indices = range(first_cell // TILE_SIZE, (first_cell + size - 1) // TILE_SIZE + 1)
    return sorted(indices, key=lambda index: abs(index - center))


@compile_loop
def _draw_tile(
    tile: np.ndarray,
    corner: tuple[int, int],
    block_bits: int,
    center_z: float,
    ground: np.ndarray,
    surfaces: SurfaceGrid,
) -> None:
    """Draw the level of `tile` that continues the ground at the window's center.

    `corner` is the tile's (x, y) in the window. `ground` holds a height for each block of cells,
    whose side is 2**block_bits. It propagates outward from block to block, so it follows hills and
    ramps and never jumps to the deck above.
    """
    size, block_size = len(surfaces.flags) - 2, 1 << block_bits
    shift_x, shift_y = -corner[0] % block_size, -corner[1] % block_size
    center_x, center_y = (size // 2 + shift_x) // block_size, (size // 2 + shift_y) // block_size
    span_x = _find_block_span(corner[0] + shift_x, size + shift_x, center_x, block_size)
    span_y = _find_block_span(corner[1] + shift_y, size + shift_y, center_y, block_size)
    for rank_y in range(span_y[2] - span_y[0]):
        block_y = _get_block(span_y, rank_y)
        top = block_y * block_size - shift_y
        for rank_x in range(span_x[2] - span_x[0]):
            block_x = _get_block(span_x, rank_x)
            left, dx, dy = block_x * block_size - shift_x, block_x - center_x, block_y - center_y
            inner_x = block_x - np.sign(dx) if 2 * abs(dx) >= abs(dy) else block_x
            inner_y = block_y - np.sign(dy) if 2 * abs(dy) >= abs(dx) else block_y
            z = ground[block_y, block_x] = ground[inner_y, inner_x]
            for offset in range(0, block_size if len(tile) else 0, 2):  # along the block's diagonal
                row, col = np.uint32(top + offset - corner[1]), np.uint32(left + offset - corner[0])
                layer = _select_layer(tile, row, col, z, center_z)
                if layer >= 0 and tile[layer, row, col]["hazard"] == NO_HAZARD:
                    ground[block_y, block_x] = tile[layer, row, col]["floor"]
                    break
    for y in range(max(corner[1], 0), min(corner[1] + TILE_SIZE, size) if len(tile) else 0):
        row, levels = np.uint32(y - corner[1]), ground[(y + shift_y) >> block_bits]
        for x in range(max(corner[0], 0), min(corner[0] + TILE_SIZE, size)):
            col, z = np.uint32(x - corner[0]), levels[np.uint32(x + shift_x) >> block_bits]
            layer = _select_layer(tile, row, col, z, center_z)
            if layer >= 0:
                cell = tile[np.uint32(layer), row, col]
                _draw_cell(cell, surfaces, np.uint32(y + 1), np.uint32(x + 1))


@compile_inline
def _select_layer(
    tile: np.ndarray, row: np.uint32, col: np.uint32, z: float, center_z: float
) -> int:
    """Return a cell's layer on the level of `z`, else on that of `center_z`, else -1."""
    best_layer, best_cost = -1, np.float32(2 * LEVEL_GAP_M)
    for layer in range(len(tile)):
        cell = tile[layer, row, col]
        if is_used(cell):
            cost = abs(cell["floor"] - z)
            if cost >= np.float32(LEVEL_GAP_M):  # unobserved terrain may lie in between
                cost = np.float32(LEVEL_GAP_M + abs(cell["floor"] - center_z))
            if cost < best_cost:
                best_layer, best_cost = layer, cost
    return best_layer


@compile_inline
def _draw_cell(cell: np.void, surfaces: SurfaceGrid, row: np.uint32, col: np.uint32) -> None:
    hazard, floor, flags = cell["hazard"], cell["floor"], BLOCKED * (cell["hazard"] >= DROP)
    if hazard == NO_HAZARD:
        surfaces.heights[row, col], surfaces.headrooms[row, col] = floor, cell["ceiling"] - floor
        flags = ANCHORED * cell["is_anchored"] + PROVISIONAL * (cell["support"] < MEASURED)
    elif hazard in (SOLID, HIDDEN):
        surfaces.max_heights[row, col] = -np.inf
    elif has_intervals(cell):
        surfaces.heights[row, col] = floor + cell["top"] / 1000
    else:
        surfaces.heights[row, col] = floor if cell["support"] == MEASURED else np.nan
        margin = _DROP_MARGIN_M if hazard == DROP else _VOID_MARGIN_M
        surfaces.max_heights[row, col], flags = floor + margin, flags | HOLLOW
    surfaces.flags[row, col] = flags


@compile_inline
def _find_block_span(
    first_cell: int, cell_count: int, center: int, block_size: int
) -> tuple[int, int, int]:
    """Return the first, innermost and end block of the tile at `first_cell`, along one axis."""
    end_cell = min(first_cell + TILE_SIZE, cell_count)
    first, end = max(first_cell, 0) // block_size, -(-end_cell // block_size)
    return first, min(max(center, first), end), end


@compile_inline
def _get_block(span: tuple[int, int, int], rank: int) -> int:
    """Return the block of `span` at `rank` in an order that runs outward from the innermost."""
    _, innermost, end = span
    return innermost + rank if innermost + rank < end else end - 1 - rank
