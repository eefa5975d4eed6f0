"""Simulated drives through meshes, and the errors of an occupancy grid against them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.ndimage import binary_erosion

from benchmarks.mapping_accuracy.ground_truth import GroundTruth
from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.isovist.scan_conversion import ScanConverter
from isovist_wm_ros.scenes import Scene
from isovist_wm_ros.simulation.lidar_models import LidarModel

GRID = Grid.lidar()
VIEW_RANGE_M = 10.0


@dataclass(frozen=True)
class SimulatedScan:
    depth: np.ndarray
    world_from_isovist: Pose
    world_from_base: Pose
    is_in_view: np.ndarray  # the drivable cells within VIEW_RANGE_M that a scan so far had in view


def simulate_drive(
    scene: Scene, truth: GroundTruth, route: Pose, lidar: LidarModel, height: float, rng: Generator
) -> Iterator[SimulatedScan]:
    """Yield a scan for each base pose of `route`, from a level `lidar` at `height` meters.

    A cell is in view if its center is inside the field of view and not occluded, even if it lies
    between two beams.
    """
    converter, is_in_view = ScanConverter(GRID), np.zeros_like(truth.is_drivable)
    floor_points = np.dstack([truth.xy, truth.floor_z + 0.01])[truth.is_drivable]
    for world_from_base in route:
        pose = world_from_base @ make_level_pose(0, 0, height)
        rotation, origin = pose[:3, :3], pose[:3, 3]
        azimuths, elevations = (
            a.ravel() for a in np.broadcast_arrays(*lidar.sample_beams(rng)[:2])
        )
        horizontal = np.cos(elevations)
        directions = np.column_stack(
            [horizontal * np.cos(azimuths), horizontal * np.sin(azimuths), np.sin(elevations)]
        )
        ranges = scene.cast(origin, directions @ rotation.T)
        ranges += rng.normal(0, lidar.range_noise_m, len(ranges))
        is_return = (ranges < GRID.max_range) & (
            rng.random(len(ranges)) > lidar.dropout_probability
        )
        depth = converter.convert(directions[is_return] * ranges[is_return, None], np.eye(3))

        offsets = floor_points - origin
        cell_indices = GRID.cells(offsets @ rotation)
        is_visible = converter.get_visible_mask(np.eye(3)).ravel()[cell_indices] & (
            cell_indices >= 0
        )
        is_visible &= np.linalg.norm(offsets[:, :2], axis=1) <= VIEW_RANGE_M
        distances = np.linalg.norm(offsets[is_visible], axis=1)
        is_visible[is_visible] = (
            scene.cast(origin, offsets[is_visible] / distances[:, None]) >= distances
        )
        is_in_view = is_in_view.copy()
        is_in_view[truth.is_drivable] |= is_visible
        yield SimulatedScan(depth, pose, world_from_base, is_in_view)


def count_cells(is_free: np.ndarray, truth: GroundTruth, is_in_view: np.ndarray) -> np.ndarray:
    """Return (3, 2) counts of errors and of cells.

    The rows are free cells that are not drivable, cells in view that are not free, and the same
    without the cells next to an undrivable one, which range noise occupies.
    """
    is_inner = is_in_view & binary_erosion(truth.is_drivable)
    pairs = (~truth.is_drivable, is_free), (~is_free, is_in_view), (~is_free, is_inner)
    return np.array([(is_error[cells].sum(), cells.sum()) for is_error, cells in pairs])
