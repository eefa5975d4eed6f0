"""The persistent latent map: sparse tiles of learned features, with a layer for each level."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from itertools import product

import numpy as np
import torch
from torch import Tensor

from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.model.constants import (
    MAP_CELL_SIZE_M,
    MAP_MAX_WEIGHT,
    MAP_TILE_CELLS,
    MAP_WINDOW_CELLS,
    MAP_WRITE_RADIUS_M,
)
from isovist_wm_ros.model.map_features import (
    MAP_CHANNEL_COUNT,
    accumulate_map_features,
    get_map_level,
    get_window_center,
    project_features_to_map,
    to_planar_poses,
)

BUDGET_MB = 128  # the least recently written tiles are evicted first
_TILE_SHAPE = MAP_CHANNEL_COUNT, MAP_TILE_CELLS, MAP_TILE_CELLS
_UPDATE_CELLS = 2 * math.ceil(MAP_WRITE_RADIUS_M / MAP_CELL_SIZE_M) + 2

TileKey = tuple[int, int, int]  # the tile's index along x and y, and its level
Region = tuple[slice, slice, slice]  # of (channels, x, y)


class LatentMap:
    """A write replaces a tile and never modifies it, so a snapshot only needs references."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.tiles: OrderedDict[TileKey, Tensor] = OrderedDict()
        self._capacity = BUDGET_MB * 2**20 // (4 * math.prod(_TILE_SHAPE))

    def add_frame(self, columns: Tensor, memory_from_isovist: Pose) -> None:
        """Accumulate one frame's encoded columns, of shape (1, channels, cols)."""
        center = get_window_center(memory_from_isovist)
        planar_pose = torch.from_numpy(to_planar_poses(center, memory_from_isovist[None]))
        update = project_features_to_map(columns, planar_pose.to(self.device), _UPDATE_CELLS)[0]
        for (i, j), in_tile, in_update in _iter_overlaps(center, _UPDATE_CELLS):
            key = (i, j, get_map_level(memory_from_isovist))
            previous = self.tiles.pop(key, None)
            tile = update.new_zeros(_TILE_SHAPE) if previous is None else previous.clone()
            tile[in_tile] = accumulate_map_features(
                tile[in_tile], update[in_update], MAP_MAX_WEIGHT
            )
            self.tiles[key] = tile
        while len(self.tiles) > self._capacity:
            self.tiles.popitem(last=False)

    def read_window(self, center: np.ndarray, level: int) -> Tensor:
        """Return the window around a cell corner, summed over `level` and its two neighbors.

        Its shape is (1, MAP_CHANNEL_COUNT, MAP_WINDOW_CELLS, MAP_WINDOW_CELLS).
        """
        window = torch.zeros(
            MAP_CHANNEL_COUNT, MAP_WINDOW_CELLS, MAP_WINDOW_CELLS, device=self.device
        )
        for (i, j), in_tile, in_window in _iter_overlaps(center, MAP_WINDOW_CELLS):
            for layer in range(level - 1, level + 2):
                if (tile := self.tiles.get((i, j, layer))) is not None:
                    window[in_window].add_(tile[in_tile])
        return window[None]


def _iter_overlaps(
    center: np.ndarray, cell_count: int
) -> Iterator[tuple[tuple[int, int], Region, Region]]:
    """Yield each tile that a window touches, and their overlap in tile and in window indices."""

    def iter_axis(first: int) -> Iterator[tuple[int, slice, slice]]:
        for tile in range(first // MAP_TILE_CELLS, (first + cell_count - 1) // MAP_TILE_CELLS + 1):
            origin = tile * MAP_TILE_CELLS
            start, end = max(first, origin), min(first + cell_count, origin + MAP_TILE_CELLS)
            yield tile, slice(start - origin, end - origin), slice(start - first, end - first)

    for x, y in product(*(iter_axis(int(index) - cell_count // 2) for index in center)):
        yield (x[0], y[0]), (slice(None), x[1], y[1]), (slice(None), x[2], y[2])
