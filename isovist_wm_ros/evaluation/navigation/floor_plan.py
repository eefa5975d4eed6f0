"""The ground truth of a level part of a scene as a grid, and smooth paths on it."""

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter1d, label

from isovist_wm_ros.planning.grid_search import GridSearch
from isovist_wm_ros.planning.paths import PosePath
from isovist_wm_ros.scenes.free_space import UP
from isovist_wm_ros.scenes.scene import Scene
from isovist_wm_ros.simulation.primitives import find_contacts

CELL_SIZE_M = 0.2
RADIUS_M = 14.0
_PROBE_HEIGHTS_M = (0.12, 0.6, 1.1, 1.6)
_OPAQUE_PROBE_INDEX = 2  # an obstacle of this height hides most of a person
_HEADROOM_M, _FLOOR_TOLERANCE_M = 1.9, 0.08
_PREFERRED_GAP_M = 0.5  # between a body and an obstacle
_SMOOTHING_CELLS = 2.0


class FloorPlan:
    """A square of cells around the ground point `center`. Positions are (..., 2) scene xy."""

    def __init__(self, scene: Scene, primitives: np.ndarray, center: np.ndarray) -> None:
        count = round(2 * RADIUS_M / CELL_SIZE_M)
        self._origin_xy = center[:2] - RADIUS_M
        y, x = (np.indices((count, count)) + 0.5) * CELL_SIZE_M
        self._xy = self._origin_xy + np.stack([x, y], axis=-1)
        floor = np.dstack([self._xy, np.full(x.shape, center[2])])
        probes = floor + np.multiply.outer(_PROBE_HEIGHTS_M, UP)[:, None, None]
        is_hit = find_contacts(primitives, probes.reshape(-1, 3), CELL_SIZE_M / 2)[1]
        is_hit = is_hit.reshape(probes.shape[:-1])
        for direction in np.eye(3)[:2]:
            is_hit |= scene.cast(probes - CELL_SIZE_M / 2 * direction, direction) <= CELL_SIZE_M
        floor_errors = np.abs(scene.cast(floor + _HEADROOM_M * UP, -UP) - _HEADROOM_M)
        components = label(~is_hit.any(axis=0) & (floor_errors < _FLOOR_TOLERANCE_M))[0]
        is_free = (components > 0) & (components == components[count // 2, count // 2])
        self._clearances = CELL_SIZE_M * distance_transform_edt(np.pad(is_free[1:-1, 1:-1], 1))
        self._is_opaque = is_hit[_OPAQUE_PROBE_INDEX]

    def get_free_positions(self, clearance_m: float) -> np.ndarray:
        """Return the (N, 2) positions that are at least `clearance_m` from any obstacle."""
        return self._xy[self._clearances >= clearance_m]

    def is_hidden(self, positions: np.ndarray, viewpoint: np.ndarray) -> np.ndarray:
        """Return the mask of the nearby (N, 2) `positions` that are hidden from `viewpoint`."""
        rows, cols = self._to_cells(np.linspace(viewpoint, positions, 80))
        return self._is_opaque[rows, cols].any(axis=0)

    def find_path(self, waypoints: np.ndarray, clearance_m: float) -> PosePath | None:
        """Return a smooth path through (K, 2) `waypoints` that keeps `clearance_m`, or None."""
        penalties = (1 - (self._clearances - clearance_m) / _PREFERRED_GAP_M).clip(0)
        costs = np.where(self._clearances >= clearance_m, 1 + 4 * penalties**2, np.inf)
        start, *goals = self._to_cells(waypoints).T
        cells = start[None]
        for goal in goals:
            if (leg := GridSearch(costs.shape, goal).find_path(costs, cells[-1])) is None:
                return None
            cells = np.vstack([cells, leg[1:]])
        xy = gaussian_filter1d(self._xy[tuple(cells.T)], _SMOOTHING_CELLS, axis=0, mode="nearest")
        is_clear = (
            self._clearances[tuple(self._to_cells(xy))].min() >= clearance_m - CELL_SIZE_M / 2
        )
        return PosePath.from_xy(xy) if is_clear else None

    def _to_cells(self, xy: np.ndarray) -> np.ndarray:
        """Return the (2, ...) rows and columns of positions."""
        return np.moveaxis((xy - self._origin_xy) // CELL_SIZE_M, -1, 0)[::-1].astype(int)
