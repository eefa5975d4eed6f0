"""The free space of the observed map, and of OctoMap, against mesh ground truth.

Each row pools four windows from a 25 m drive with each sensor. OctoMap is slow, so only the
first sensor's drive is repeated with it.
"""

import importlib.util
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import DATA_DIRECTORY, BenchmarkRow
from benchmarks.mapping import SETTINGS, project_octomap
from benchmarks.mapping_accuracy.drives import GRID, SimulatedScan, count_cells, simulate_drive
from benchmarks.mapping_accuracy.ground_truth import GroundTruth, compute_ground_truth, sample_route
from benchmarks.mapping_accuracy.sites import build_site
from isovist_wm_ros.mapping import FREE, ObservedMap
from isovist_wm_ros.scenes import Scene, load_scene
from isovist_wm_ros.simulation.lidar_models import LIDAR_MODELS

_MOUNTS = (  # sensor and height in m
    ("vlp16", 0.7),
    ("vlp16", 0.3),
    ("vlp16", 2.0),
    ("xt32", 0.5),
    ("hdl32", 1.5),
    ("os1-128", 1.0),
    ("livox-mid70", 0.5),
)
_WORLDS = (  # name, file, and a point above the floor on which the drive starts
    ("small_warehouse", "small_warehouse/worlds/small_warehouse.world", (0.0, 0.0, 1.0)),
    ("parking_garage", "parking_garage/model.sdf", (20.0, 0.0, 14.0)),
)
_SITE_SEEDS = (4, 5, 6)  # the map's constants were tuned on small_warehouse and on sites 1 to 3
_SCAN_COUNT, _STEP_M, _WINDOW_PERIOD = 100, 0.25, 25
_LIMITS_PERCENT = {
    "free but not drivable": 0.5,
    "floor in view not free": 10.0,
    "inner floor in view not free": 10.0,
}


def run() -> Iterator[BenchmarkRow]:
    for name, path, start in _WORLDS:
        if (DATA_DIRECTORY / "worlds" / path).exists():
            yield from measure_scene(name, load_scene(DATA_DIRECTORY / "worlds" / path), start)
    for seed in _SITE_SEEDS:
        yield from measure_scene(f"site {seed}", build_site(seed), (0.0, 0.0, 1.0))


def measure_scene(name: str, scene: Scene, point: tuple[float, ...]) -> Iterator[BenchmarkRow]:
    """Yield the rows of drives that start on the floor under `point`."""
    start = np.array(point) - (0, 0, float(scene.cast(point, (0, 0, -1))))
    truth, rng = compute_ground_truth(scene, start, SETTINGS), np.random.default_rng(0)
    route = sample_route(truth, start, _SCAN_COUNT, _STEP_M, rng)
    for index, (sensor, height) in enumerate(_MOUNTS):
        scans = list(simulate_drive(scene, truth, route, LIDAR_MODELS[sensor], height, rng))
        names = [f"{name}, {sensor} at {height} m: {measure}" for measure in _LIMITS_PERCENT]
        errors = compute_error_percentages(count_map_cells(scans, truth))
        for row_name, error, limit in zip(names, errors, _LIMITS_PERCENT.values(), strict=True):
            yield BenchmarkRow(row_name, error, "limit", limit, "%", 1.0)
        if index == 0 and importlib.util.find_spec("pyoctomap"):
            baselines = compute_error_percentages(count_octomap_cells(scans, truth))
            for row_name, error, baseline in zip(names, errors, baselines, strict=True):
                yield BenchmarkRow(row_name, error, "OctoMap", baseline, "%")


def count_map_cells(scans: list[SimulatedScan], truth: GroundTruth) -> np.ndarray:
    observed, counts = ObservedMap(SETTINGS), np.zeros((3, 2), int)
    for count, scan in enumerate(scans, 1):
        observed.update(GRID, scan.depth, scan.world_from_isovist, scan.world_from_base[2, 3])
        if count % _WINDOW_PERIOD == 0:
            occupancy = observed.get_window(scan.world_from_base).get_occupancy(truth.xy)
            counts += count_cells(occupancy == FREE, truth, scan.is_in_view)
    return counts


def count_octomap_cells(scans: list[SimulatedScan], truth: GroundTruth) -> np.ndarray:
    from pyoctomap import OcTree

    tree, counts = OcTree(SETTINGS.resolution), np.zeros((3, 2), int)
    for count, scan in enumerate(scans, 1):
        # Heights are relative to the floor, so that it lies in the middle of a layer of voxels.
        origin = scan.world_from_isovist[:3, 3] - (0, 0, scans[0].world_from_base[2, 3] - 0.1)
        points = GRID.to_points(scan.depth) @ scan.world_from_isovist[:3, :3].T + origin
        tree.insertPointCloud(points, origin, SETTINGS.size / 2, discretize=True)
        if count % _WINDOW_PERIOD == 0:
            counts += count_cells(
                project_octomap(tree, truth.xy, 0.0) == FREE, truth, scan.is_in_view
            )
    return counts


def compute_error_percentages(counts: np.ndarray) -> list[float]:
    return (100 * counts[:, 0] / counts[:, 1]).tolist()
