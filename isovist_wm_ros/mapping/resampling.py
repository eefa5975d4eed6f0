"""Resample a saved map into a world frame with another origin, heading or resolution."""

import math
from itertools import product

import numpy as np

from isovist_wm_ros.isovist import get_heading
from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.mapping.cells import (
    NO_HAZARD,
    TILE_SIZE,
    add_obstacle,
    find_layer,
    has_intervals,
    is_used,
)
from isovist_wm_ros.mapping.storage import StoredMap
from isovist_wm_ros.mapping.tiles import TileStore

_CELL_COUNT = TILE_SIZE**2


def resample_map(
    stored: StoredMap, world_from_saved: Pose, resolution: float, tiles: TileStore
) -> None:
    """Add every layer of `stored` to `tiles`, whose cells have a side of `resolution` meters."""
    yaw = float(get_heading(world_from_saved))
    rotation = np.array([[math.cos(yaw), -math.sin(yaw)], [math.sin(yaw), math.cos(yaw)]])
    linear = rotation * (stored.settings.resolution / resolution)  # saved cells to world cells
    corner_offsets = TILE_SIZE * np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) @ linear.T
    for index, key in enumerate(stored.keys):
        layer = stored.build_layer(index)
        layer["floor"] += world_from_saved[2, 3]
        layer["ceiling"] += world_from_saved[2, 3]
        origin = linear @ (key * TILE_SIZE) + world_from_saved[:2, 3] / resolution
        corners = (origin + corner_offsets) / TILE_SIZE
        first, end = np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0))
        for i, j in product(*map(range, first.astype(int), end.astype(int))):
            tile_from_layer = np.eye(3)
            tile_from_layer[:2] = np.column_stack([linear, origin - (i * TILE_SIZE, j * TILE_SIZE)])
            layer_from_tile = np.linalg.inv(tile_from_layer)
            tiles.apply_kernel((i, j), _add_layer, layer, tile_from_layer, layer_from_tile)


@compile_kernel
def _add_layer(
    tile: np.ndarray,
    start: int,
    layer: np.ndarray,
    tile_from_layer: np.ndarray,
    layer_from_tile: np.ndarray,
) -> int:
    """Look up each cell of `tile`, so that no hole opens; then transfer each hazard of `layer`."""
    for index in range(start, 2 * _CELL_COUNT):
        y, x = divmod(index % _CELL_COUNT, TILE_SIZE)
        is_lookup = index < _CELL_COUNT
        if is_lookup:
            u, v = _transform_point(layer_from_tile, x + 0.5, y + 0.5)
        elif layer[y, x]["hazard"] != NO_HAZARD:
            hit_x, hit_y = layer[y, x]["hit_x"] + 0.5, layer[y, x]["hit_y"] + 0.5
            u, v = _transform_point(tile_from_layer, x + hit_x / 256, y + hit_y / 256)
        else:
            continue
        if not (0 <= u < TILE_SIZE and 0 <= v < TILE_SIZE):
            continue
        source = layer[int(v), int(u)] if is_lookup else layer[y, x]
        if not is_used(source):
            continue
        if not is_lookup:
            y, x = int(v), int(u)
        target_layer = find_layer(tile, y, x, source["floor"])
        if target_layer < 0:
            return index
        target = tile[target_layer, y, x]
        if has_intervals(source) and has_intervals(target):
            floor = source["floor"]
            for bottom, top in (
                (source["bottom"], source["gap_bottom"]),
                (source["gap_top"], source["top"]),
            ):
                add_obstacle(
                    target, source["hazard"], floor, floor + bottom / 1000, floor + top / 1000
                )
        elif not is_used(target) or source["hazard"] > target["hazard"]:
            tile[target_layer, y, x] = source
        if not is_lookup:
            target["hit_x"], target["hit_y"] = int(256 * (u % 1)), int(256 * (v % 1))
    return -1


@compile_inline
def _transform_point(transform: np.ndarray, x: float, y: float) -> tuple[float, float]:
    return (
        transform[0, 0] * x + transform[0, 1] * y + transform[0, 2],
        transform[1, 0] * x + transform[1, 1] * y + transform[1, 2],
    )
