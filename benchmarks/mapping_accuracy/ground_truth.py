"""The floor that a robot can reach in a mesh, by flood fill with ray casts, and routes on it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.ndimage import binary_erosion, distance_transform_edt, label, uniform_filter1d

from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.mapping import MapSettings
from isovist_wm_ros.planning.grid_search import GridSearch
from isovist_wm_ros.scenes import Scene

_SAMPLES_PER_CELL = 3  # along a side
_HALF_SIZE_M = 50.0
_ROBOT_RADIUS_CELLS = 3
_UP, _DOWN = np.array([0.0, 0.0, 1.0]), np.array([0.0, 0.0, -1.0])


@dataclass(frozen=True)
class GroundTruth:
    """Grids indexed [y, x] on the map's cells, centered on the world's origin."""

    xy: np.ndarray  # (rows, cols, 2) cell centers
    floor_z: np.ndarray  # at the center; NaN where the robot cannot reach it
    is_drivable: np.ndarray  # the robot can reach every sample in the cell, and no ledge is in it


def compute_ground_truth(scene: Scene, start: np.ndarray, settings: MapSettings) -> GroundTruth:
    """Return the floor that is connected to the point `start` within the limits of `settings`.

    Where decks overlap, a sample belongs to the one that the fill reaches first.
    """
    spacing = settings.resolution / _SAMPLES_PER_CELL
    size = round(2 * _HALF_SIZE_M / settings.resolution) * _SAMPLES_PER_CELL
    coordinates = (np.arange(size) + 0.5) * spacing - _HALF_SIZE_M
    floor_z = np.full((size, size), np.nan)
    frontier = np.searchsorted(coordinates, start[None, 1::-1])
    floor_z[tuple(frontier.T)] = start[2]
    probe_heights = np.linspace(settings.step_height + 0.01, settings.robot_height, 4)
    while len(frontier):
        reached = []
        for move in np.array([(0, 1), (1, 0), (0, -1), (-1, 0)]):
            targets = (frontier + move).clip(0, size - 1)
            is_new = np.isnan(floor_z[tuple(targets.T)])
            targets, z = targets[is_new], floor_z[tuple(frontier[is_new].T)]
            if not len(targets):
                continue
            points = np.column_stack([coordinates[targets[:, ::-1]], z])
            direction = np.array([*move[::-1], 0.0])
            probes = (points - spacing * direction)[:, None] + probe_heights[:, None] * _UP
            is_open = (scene.cast(probes, direction) > spacing).all(axis=1)
            depths, normals = scene.cast_with_normals(points + probe_heights[0] * _UP, _DOWN)
            points[:, 2] += probe_heights[0] - depths.clip(max=1.0)
            is_open &= np.abs(points[:, 2] - z) <= settings.step_height
            is_open &= np.abs(normals[:, 2]) >= np.cos(np.arctan(settings.max_slope))
            is_open &= scene.cast(points + 0.02 * _UP, _UP) > settings.robot_height - 0.02
            floor_z[tuple(targets[is_open].T)] = points[is_open, 2]
            reached.append(targets[is_open])
        frontier = np.concatenate([frontier[:0], *reached])
    centers = np.s_[_SAMPLES_PER_CELL // 2 :: _SAMPLES_PER_CELL]
    spans = np.ptp(floor_z.reshape((size // _SAMPLES_PER_CELL, _SAMPLES_PER_CELL) * 2), axis=(1, 3))
    # Both sides of a ramp's ledge are reachable. A span above robot_height is between two decks.
    is_drivable = (spans <= settings.step_height) | (spans > settings.robot_height)
    xy = np.stack(np.meshgrid(coordinates[centers], coordinates[centers]), axis=-1)
    return GroundTruth(xy, floor_z[centers, centers], is_drivable)


def sample_route(
    truth: GroundTruth, start: np.ndarray, pose_count: int, step_m: float, rng: Generator
) -> np.ndarray:
    """Return (pose_count, 4, 4) level base poses from `start` through random reachable goals."""
    is_open = binary_erosion(truth.is_drivable, iterations=_ROBOT_RADIUS_CELLS)
    is_open &= np.abs(truth.floor_z - start[2]) < 0.03
    cell = np.argwhere(is_open)[np.linalg.norm(truth.xy[is_open] - start[:2], axis=1).argmin()]
    components = label(is_open)[0]
    goals = np.argwhere(components == components[tuple(cell)])
    costs = np.where(is_open, 1 + 4 / distance_transform_edt(is_open).clip(1), np.inf)
    cells = cell[None]
    while len(cells) * np.ptp(truth.xy[0, :2, 0]) < pose_count * step_m * 1.2:
        path = GridSearch(is_open.shape, rng.choice(goals)).find_path(costs, cells[-1])
        cells = np.concatenate([cells, path[1:]])
    points = np.column_stack([truth.xy[tuple(cells.T)], truth.floor_z[tuple(cells.T)]])
    points = uniform_filter1d(points, 5, axis=0, mode="nearest")
    lengths = np.r_[0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))]
    x, y, z = (np.interp(step_m * np.arange(pose_count), lengths, axis) for axis in points.T)
    headings = np.arctan2(np.gradient(y), np.gradient(x))
    return np.array(list(map(make_level_pose, x, y, z, headings)))
