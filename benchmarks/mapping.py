"""The observed map beside OctoMap on the same scans, and its cost late in a long drive."""

import sys
import time
from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.ndimage import binary_dilation

from benchmarks.harness import DATA_DIRECTORY, BenchmarkRow, measure_median_ms
from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.mapping import FREE, OCCUPIED, UNKNOWN, MapSettings, MapWindow, ObservedMap
from isovist_wm_ros.recordings import Recording
from isovist_wm_ros.scenes import Scene, load_scene
from isovist_wm_ros.scenes.scene import EYE_HEIGHT_M
from isovist_wm_ros.scenes.walks import city_walks

SETTINGS = MapSettings()
Scan = tuple[np.ndarray, np.ndarray, float]  # depth, world_from_isovist and ground_z
_F1_ERROR = "1 − F1 of occupied cells"


def run() -> Iterator[BenchmarkRow]:
    scene = load_scene("procedural:1000:organic", plain=True)
    poses = city_walks(scene, 1, 12)[0]
    yield measure_long_drive(scene.isovist(Grid.lidar(), poses[0]))
    try:
        from pyoctomap import OcTree
    except ImportError:
        print("mapping: `pip install pyoctomap` adds the rows against OctoMap", file=sys.stderr)
        return

    for name, grid in (("64×128", Grid()), ("128×1024", Grid.lidar())):
        scans = [(scene.isovist(grid, pose), pose, pose[2, 3] - EYE_HEIGHT_M) for pose in poses]
        observed, tree = ObservedMap(SETTINGS), OcTree(SETTINGS.resolution)
        yield measure_update(f"ideal {name}", grid, scans, observed, tree, target=1 / 20)
        window = observed.get_window(poses[-1] @ make_level_pose(0, 0, -EYE_HEIGHT_M))
        solid_corners = find_solid_corners(scene, window, poses[-1][2, 3])
        measured = compute_errors(window.occupancy, solid_corners)
        octomap_occupancy = project_octomap(tree, window.get_cell_centers(), scans[-1][2])
        baseline = compute_errors(octomap_occupancy, solid_corners)
        for metric, value in measured.items():
            target = 1.0 if metric == _F1_ERROR else None
            yield BenchmarkRow(
                f"map, {name}: {metric}", value, "OctoMap", baseline[metric], "%", target
            )

    if (recording := DATA_DIRECTORY / "lidar" / "opencalib_road").exists():
        frames = islice(Recording(recording).read_frames(Grid.lidar()), 30)
        scans = [(f.depth, f.world_from_isovist, f.world_from_base[2, 3]) for f in frames]
        maps = ObservedMap(SETTINGS), OcTree(SETTINGS.resolution)
        yield measure_update("real 64-beam scan", Grid.lidar(), scans, *maps, target=1 / 100)


def measure_update(
    name: str, grid: Grid, scans: list[Scan], observed: ObservedMap, tree, target: float
) -> BenchmarkRow:
    """Return median update times. OctoMap gets precomputed points and its faster insertion."""
    # In separate loops: directly after an OctoMap update, the caches are cold.
    times = np.empty((2, len(scans)))
    for index, (depth, pose, ground_z) in enumerate(scans):
        start = time.perf_counter()
        observed.update(grid, depth, pose, ground_z)
        times[0, index] = time.perf_counter() - start
    for index, (depth, pose, _) in enumerate(scans):
        points = grid.to_points(depth) @ pose[:3, :3].T + pose[:3, 3]
        start = time.perf_counter()
        tree.insertPointCloud(points, pose[:3, 3].copy(), SETTINGS.size / 2, discretize=True)
        times[1, index] = time.perf_counter() - start
    measured, baseline = 1e3 * np.median(times, axis=1)
    return BenchmarkRow(f"map update, {name}", measured, "OctoMap", baseline, target=target)


def measure_long_drive(depth: np.ndarray) -> BenchmarkRow:
    def make_step_function(driven_m: int):
        observed, x = ObservedMap(SETTINGS), 0.0

        def run_step(step_m: float = 1.0) -> None:
            nonlocal x
            x += step_m
            observed.update(Grid.lidar(), depth, make_level_pose(x, 0, EYE_HEIGHT_M), 0.0)
            observed.get_window(make_level_pose(x, 0, 0))

        for _ in range(driven_m // 10):
            run_step(10.0)
        return run_step

    late, early = measure_median_ms(make_step_function(10_000), make_step_function(100), repeats=60)
    return BenchmarkRow("map update and window after 10 km", late, "after 100 m", early, target=1.2)


def project_octomap(tree, xy: np.ndarray, ground_z: float) -> np.ndarray:
    """Return the occupancy at (..., 2) `xy` as octomap_server flattens the robot's height band.

    Occupied takes precedence over free, and free over unknown.
    """
    points = xy.reshape(-1, 2)
    heights = np.arange(1.5 * SETTINGS.resolution, SETTINGS.robot_height, SETTINGS.resolution)
    labels = [
        tree.getLabels(np.column_stack([points, np.full(len(points), ground_z + height)]))
        for height in heights
    ]
    return np.choose(np.max(labels, axis=0) + 1, [UNKNOWN, FREE, OCCUPIED]).reshape(xy.shape[:-1])


def find_solid_corners(scene: Scene, window: MapWindow, z: float) -> np.ndarray:
    """Return (4, rows, cols) bool: whether each corner of each cell is inside the mesh."""
    corners = window.resolution / 2 * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
    xy = window.get_cell_centers() + corners[:, None, None]
    return scene.is_solid(np.concatenate([xy, np.full_like(xy[..., :1], z)], axis=-1))


def compute_errors(occupancy: np.ndarray, solid_corners: np.ndarray) -> dict[str, float]:
    """Return error percentages by name. Walls are matched to within one cell."""
    is_solid, is_occupied = solid_corners.any(axis=0), occupancy == OCCUPIED
    is_wall, neighborhood = is_solid & ~solid_corners.all(axis=0), np.ones((3, 3), bool)
    precision = binary_dilation(is_wall, neighborhood)[is_occupied].mean()
    recall = binary_dilation(is_occupied, neighborhood)[is_wall].mean()
    return {
        _F1_ERROR: 100 * (1 - 2 * precision * recall / (precision + recall)),
        "occupied cells off any wall": 100 * (1 - precision),
        "free cells that touch a building": 100 * is_solid[occupancy == FREE].mean(),
        "open cells not found free": 100 * np.mean(occupancy[~is_solid] != FREE),
    }
