"""The tiles of a map, under a memory budget and with copy-on-write snapshots."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from isovist_wm_ros.mapping.cells import CELL_DTYPE, TILE_SIZE

TileKey = tuple[int, int]  # index along the world's x and y axes
LAYER_BYTES = TILE_SIZE**2 * CELL_DTYPE.itemsize
_NO_LAYERS = np.zeros((0, TILE_SIZE, TILE_SIZE), CELL_DTYPE)


class TileStore:
    """Tiles that gain layers on demand. The least recently updated ones are evicted."""

    def __init__(self, max_bytes: float) -> None:
        self.nbytes = 0
        self._max_bytes = max_bytes
        self._tiles: OrderedDict[TileKey, np.ndarray] = OrderedDict()
        self._shared_keys: set[TileKey] = set()

    def get_tile(self, key: TileKey) -> np.ndarray:
        """Return a tile for reading. It has no layers if nothing is stored at `key`."""
        return self._tiles.get(key, _NO_LAYERS)

    def get_writable_tile(self, key: TileKey) -> np.ndarray:
        """Return a tile that no snapshot refers to."""
        if key in self._shared_keys:
            self._shared_keys.remove(key)
            self._tiles[key] = self._tiles[key].view(np.uint8).copy().view(CELL_DTYPE)
        return self.get_tile(key)

    def apply_kernel(self, key: TileKey, kernel: Callable[..., int], *arguments: Any) -> None:
        """Call `kernel(tile, start, *arguments)` until it returns -1.

        Any other result is the index of an item whose cell has no layer left. The tile then gains
        a layer, and the kernel resumes at that index.
        """
        tile, start = self.get_writable_tile(key), 0
        while (start := kernel(tile, start, *arguments)) >= 0:
            grown = np.zeros((len(tile) + 1, TILE_SIZE, TILE_SIZE), CELL_DTYPE)
            grown[:-1].view(np.uint8)[...] = tile.view(np.uint8)  # faster than field by field
            self._tiles[key] = tile = grown
            self.nbytes += LAYER_BYTES
        if len(tile):
            self._tiles.move_to_end(key)
        while self.nbytes > self._max_bytes:
            evicted_key, evicted_tile = self._tiles.popitem(last=False)
            self._shared_keys.discard(evicted_key)
            self.nbytes -= evicted_tile.nbytes

    def take_snapshot(self) -> dict[TileKey, np.ndarray]:
        """Return all tiles, oldest first. Later updates do not modify them."""
        self._shared_keys = set(self._tiles)
        return dict(self._tiles)
