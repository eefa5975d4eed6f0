"""The observed map of a whole drive as one grid."""

import math

import numpy as np

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.mapping import UNKNOWN, ObservedMap

MAX_CELL_COUNT = 10**9
_WINDOW_SPACING_M = 5.0
_BORDER_CELL_COUNT = 20


class WholeMap:
    """Joins the windows of `observed_map` along a trajectory, so that it follows the robot's level.

    Where the trajectory passes on several levels, an obstacle on any of them is occupied.
    """

    def __init__(self, observed_map: ObservedMap) -> None:
        self.observed_map = observed_map
        self._world_from_bases: list[Pose] = []  # the windows' centers; the last is the latest pose

    def add_pose(self, world_from_base: Pose) -> None:
        poses = self._world_from_bases
        if len(poses) > 1 and math.dist(poses[-1][:3, 3], poses[-2][:3, 3]) < _WINDOW_SPACING_M:
            poses.pop()
        poses.append(world_from_base)

    def build_grid(self, max_side: int | None = None) -> tuple[np.ndarray, float, np.ndarray]:
        """Return the minimum corner, the cell size in m, and the int8 occupancy indexed [y, x].

        Moving objects are left out. With `max_side`, blocks of cells are merged to fit it.
        """
        settings = self.observed_map.settings
        centers = np.array(self._world_from_bases)[:, :2, 3] // settings.resolution
        margin = settings.window_cell_count // 2 + 2
        first_cell = centers.min(axis=0).astype(int) - margin
        size = np.ptp(centers, axis=0).astype(int) + 2 * margin
        factor = math.ceil(size.max() / max_side) if max_side else 1
        width, height = (size // factor + 1).tolist()
        if width * height > MAX_CELL_COUNT:
            raise InputError(
                f"the map would have {width:,} × {height:,} cells, over the limit of "
                f"{MAX_CELL_COUNT:,}. Raise --resolution, or select a part with --start and --end"
            )
        occupancy = np.full((height, width), UNKNOWN, np.int8)
        for pose in self._world_from_bases:
            window = self.observed_map.get_window(pose, is_static=True)
            # A border cell's state depends on neighbors that the window does not contain.
            cells = window.occupancy[1:-1, 1:-1]
            x, y = np.rint(window.origin_xy / settings.resolution).astype(int) + 1 - first_cell
            rows, cols = np.nonzero(cells != UNKNOWN)
            indices = (rows + y) // factor * width + (cols + x) // factor
            np.maximum.at(occupancy.ravel(), indices, cells[rows, cols])
        xs, ys = (_find_known_range(occupancy.max(axis=axis)) for axis in (0, 1))
        origin_xy = (first_cell + factor * np.array([xs.start, ys.start])) * settings.resolution
        return origin_xy, factor * settings.resolution, occupancy[ys, xs]


def _find_known_range(states: np.ndarray) -> slice:
    """Return the range of the known `states` with a border; all of them if none is known."""
    is_known = states != UNKNOWN
    first, end = int(is_known.argmax()), len(states) - int(is_known[::-1].argmax())
    return slice(max(first - _BORDER_CELL_COUNT, 0), end + _BORDER_CELL_COUNT)
