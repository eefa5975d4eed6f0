"""The observed map: sparse tiles of cells, with one layer for each level of a location."""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import product

import numpy as np

from isovist_wm_ros.errors import InputError, PoseError, SettingsError
from isovist_wm_ros.isovist import Grid, get_heading
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.mapping.cells import TILE_SIZE
from isovist_wm_ros.mapping.clearing import clear_traversed_cells
from isovist_wm_ros.mapping.floor import add_floor, build_floor_lookup
from isovist_wm_ros.mapping.ground_plane import (
    estimate_ground_height,
    estimate_ground_slope,
    sample_low_returns,
)
from isovist_wm_ros.mapping.obstacles import add_hits, group_hits, project_hits
from isovist_wm_ros.mapping.polar_lookup import SensorPose
from isovist_wm_ros.mapping.polar_scan import PolarScan, build_polar_scan
from isovist_wm_ros.mapping.resampling import resample_map
from isovist_wm_ros.mapping.residue import mark_moving_hits, remove_residue
from isovist_wm_ros.mapping.settings import MapSettings
from isovist_wm_ros.mapping.storage import StoredArrays, decode_map, encode_map
from isovist_wm_ros.mapping.tiles import LAYER_BYTES, TileStore
from isovist_wm_ros.mapping.window import MapWindow, build_window

_FULL_RATE_CLEARING_CELLS = 100  # obstacles up to this distance are tested by every scan


class ObservedMap:
    """Where the robot can drive, according to its scans. Nothing in it is predicted."""

    def __init__(self, settings: MapSettings | None = None) -> None:
        self.settings = settings or MapSettings()
        # The side of the block of tiles that one scan can reach.
        self._tile_count = math.ceil((self.settings.window_cell_count + 4) / TILE_SIZE) + 1
        min_memory_mb = math.ceil(self._tile_count**2 * LAYER_BYTES / 1e6)
        if self.settings.memory_mb < min_memory_mb:
            raise SettingsError(
                f"memory_mb must be at least {min_memory_mb} to hold one scan, "
                f"got {self.settings.memory_mb:g}"
            )
        self.clear()

    @property
    def nbytes(self) -> int:
        return self._tiles.nbytes

    @property
    def base_height(self) -> float:
        """The estimated height of the base frame above the ground, in m."""
        return self._base_height

    def clear(self) -> None:
        self._tiles = TileStore(self.settings.memory_mb * 1e6)
        self._update_count = 0
        self._base_height = 0.0  # of the base frame above the ground, m
        self._base_height_counts: Counter[int] = Counter()  # scans by estimate in cm
        self._moving_cells = np.empty((0, 2), np.int64)  # (x, y) in the world

    def update(
        self,
        grid: Grid,
        depth: np.ndarray,
        world_from_isovist: Pose,
        ground_z: float,
        moving: np.ndarray | None = None,
        *,
        is_same_frame: bool = False,
    ) -> None:
        """Add one scan. `ground_z` is the world height of the base frame, on or above the ground.

        `moving` is a (rows, cols) mask of the returns from moving objects. They are not stored, and
        are occupied in windows until the next update. With `is_same_frame`, for the scans of
        further sensors, those of the previous update stay too.
        """
        if not (np.isfinite(world_from_isovist).all() and math.isfinite(ground_z)):
            raise PoseError("world_from_isovist or ground_z is not finite")
        if moving is not None and np.shape(moving) != grid.shape:
            raise InputError(f"a moving mask of shape {np.shape(moving)} does not fit {grid}")
        settings, depth, z = self.settings, grid.as_depth(depth), float(world_from_isovist[2, 3])
        plane = self._estimate_ground_plane(grid, depth, ground_z - z)
        scan = build_polar_scan(grid, depth, moving, plane, settings)

        position = world_from_isovist[:2, 3] / settings.resolution
        first_key = ((position - settings.window_cell_count // 2 - 2) // TILE_SIZE).astype(np.int64)
        x, y = (position - first_key * TILE_SIZE).tolist()
        heading = float(get_heading(world_from_isovist))
        sensor = SensorPose(x, y, z, math.cos(heading), math.sin(heading), settings.resolution)
        moving_hits = self._integrate_scan(scan, sensor, *first_key.tolist())

        block_cells = np.column_stack([moving_hits["x"], moving_hits["y"]]).astype(np.int64)
        kept_cells = self._moving_cells if is_same_frame else self._moving_cells[:0]
        self._moving_cells = np.concatenate([kept_cells, block_cells + first_key * TILE_SIZE])

    def get_window(self, world_from_base: Pose, *, is_static: bool = False) -> MapWindow:
        """Return the map around the base, on the level where it stands.

        With `is_static`, the moving objects of the latest scan are left out.
        """
        x, y, z = world_from_base[:3, 3].tolist()
        ground_position = x, y, z - self._base_height
        moving_cells = self._moving_cells[:0] if is_static else self._moving_cells
        return build_window(self._tiles, moving_cells, ground_position, self.settings)

    def to_arrays(self) -> StoredArrays:
        """Return a snapshot for `from_arrays`, which another thread may read during updates.

        It copies no cells: a list holds views of equal shape, to be stacked along a new first axis.
        """
        return encode_map(self.settings, self._base_height, self._tiles.take_snapshot())

    @classmethod
    def from_arrays(
        cls,
        arrays: Mapping[str, np.ndarray],
        world_from_saved: Pose | None = None,
        settings: MapSettings | None = None,
    ) -> "ObservedMap":
        """Return a saved map, rotated about z, translated, and resampled to `settings`."""
        stored = decode_map(arrays)
        loaded = cls(settings or stored.settings)
        loaded._base_height = stored.base_height
        # A file that exceeds memory_mb still loads whole.
        loaded._tiles = TileStore(
            max(loaded.settings.memory_mb * 1e6, len(stored.keys) * LAYER_BYTES)
        )
        world_from_saved = np.eye(4) if world_from_saved is None else world_from_saved
        resample_map(stored, world_from_saved, loaded.settings.resolution, loaded._tiles)
        return loaded

    def _integrate_scan(
        self, scan: PolarScan, sensor: SensorPose, first_i: int, first_j: int
    ) -> np.ndarray:
        """Update the block of tiles from key (first_i, first_j) on, and return the moving hits."""
        tiles, settings = self._tiles, self.settings
        lookup = build_floor_lookup(scan, sensor, self._tile_count * TILE_SIZE)
        hits = project_hits(scan, sensor, settings.robot_height)
        order, starts = group_hits(hits, self._tile_count)
        moving_hits = hits[order[starts[-2] :]]
        is_near_mover = np.zeros(lookup.heights.shape, bool)
        mark_moving_hits(is_near_mover, moving_hits, settings.resolution)
        # Clearing comes first for all tiles, because obstacles cast shadows across their borders.
        block, max_distance = [], settings.window_cell_count / 2
        full_rate_distance = max(lookup.radius, _FULL_RATE_CLEARING_CELLS)
        self._update_count += 1
        for index, (j, i) in enumerate(product(range(self._tile_count), repeat=2)):
            key, corner = (first_i + i, first_j + j), (i * TILE_SIZE, j * TILE_SIZE)
            x, y = sensor.x - corner[0], sensor.y - corner[1]
            distance = math.hypot(max(-x, x - TILE_SIZE, 0), max(-y, y - TILE_SIZE, 0))
            if distance <= max_distance:
                block.append((index, key, corner, distance))
                # Distant tiles take most of the time, so a pseudorandom half of them is skipped.
                if distance > full_rate_distance and hash((key, self._update_count)) % 2:
                    continue
                if len(tile := tiles.get_writable_tile(key)):
                    clear_traversed_cells(tile, corner, scan, sensor, is_near_mover)
        for index, key, corner, distance in block:
            if distance <= lookup.radius:
                remove_residue(tiles.get_writable_tile(key), corner, is_near_mover)
                tiles.apply_kernel(
                    key, add_floor, corner, scan, lookup, sensor, settings.step_height
                )
            if len(tile_order := order[starts[index] : starts[index + 1]]):
                tiles.apply_kernel(key, add_hits, hits, tile_order, settings.step_height)
        return moving_hits

    def _estimate_ground_plane(
        self, grid: Grid, depth: np.ndarray, base_z: float
    ) -> tuple[float, float, float]:
        """Return the ground's (height, x slope, y slope) in the isovist's frame.

        The base's height above the ground is constant, so it is the median over all scans.
        """
        samples = sample_low_returns(depth, grid.directions)
        height = estimate_ground_height(samples, base_z, self.settings.max_slope)
        if not math.isnan(height):
            counts = self._base_height_counts
            counts[round(100 * (base_z - height))] += 1
            heights_cm = sorted(counts)
            totals = np.cumsum([counts[height_cm] for height_cm in heights_cm])
            self._base_height = heights_cm[np.searchsorted(totals, totals[-1] / 2)] / 100
        height = base_z - self._base_height
        return height, *estimate_ground_slope(samples, height, self.settings.max_slope)
