"""The cost of tracking: a `lidar` step with timestamps beside the same step without them."""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from benchmarks.harness import DATA_DIRECTORY, BenchmarkRow, measure_median_ms
from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.recordings import Recording
from isovist_wm_ros.simulation.primitives import CYLINDER, intersect_rays, make_primitives

Scan = tuple[np.ndarray, np.ndarray]  # depth and its pose
_SCAN_COUNT, _WARM_UP_COUNT, _PERIOD_S = 70, 20, 0.1


def run() -> Iterator[BenchmarkRow]:
    grid = Grid.lidar()
    inputs = {f"{people} people": simulate_crowd(grid, people) for people in (0, 100)}
    if (drive := DATA_DIRECTORY / "lidar/vls128_scooters").exists():
        frames = Recording(drive).read_frames(grid)
        inputs[drive.name] = [(frame.depth, frame.world_from_isovist) for frame in frames]
    for name, scans in inputs.items():
        tracking, static = (Forecaster.load("lidar", "cpu") for _ in range(2))
        steps = _make_step(tracking, scans, True), _make_step(static, scans, False)
        measured, baseline = measure_median_ms(*steps, repeats=_SCAN_COUNT - _WARM_UP_COUNT - 1)
        label = f"lidar step, {name} ({len(tracking.get_tracks())} tracks)"
        yield BenchmarkRow(label, measured, "without timestamps", baseline, target=4 / 3)


def simulate_crowd(grid: Grid, person_count: int) -> list[Scan]:
    """Return scans of a walled square in which people circle a slow robot, at 1.3 m/s."""
    rng = np.random.default_rng(0)
    radii = np.linspace(4, 30, person_count)
    angles = rng.uniform(0, 2 * np.pi, person_count)
    rates = rng.choice([-1.3, 1.3], person_count) / radii
    x, y = 35 * np.array([[1, -1, 0, 0], [0, 0, 1, -1]])
    walls = make_primitives((x, y, 3), (np.where(x, 1, 40), np.where(y, 1, 40), 3))
    ground = make_primitives((0, 0, -1), (200, 200, 1))
    rows = np.abs(grid.elevations) < np.radians(22.5)  # those of a 128-beam sensor
    rays = grid.directions[rows].reshape(-1, 3)
    scans = []
    for time_s in _PERIOD_S * np.arange(_SCAN_COUNT):
        xy = radii * np.exp(1j * (angles + rates * time_s))
        people = make_primitives((xy.real, xy.imag, 0.87), (0.22, 0.22, 0.87), CYLINDER)
        pose = make_level_pose(0.5 * time_s - 2, 0, 2.0)
        ranges, intensities = np.full((2, len(rays)), np.inf, np.float32)
        primitives = np.vstack([ground, walls, people])
        intersect_rays(primitives, pose[:3, 3].copy(), 0 * rays, rays, ranges, intensities, 0)
        depth = np.full(grid.shape, np.nan, np.float32)
        depth[rows] = ranges.reshape(-1, grid.cols)
        scans.append((depth, pose))
    return scans


def _make_step(forecaster: Forecaster, scans: list[Scan], is_timed: bool) -> Callable[[], None]:
    """Return a function that observes the next scan and forecasts 1 s ahead, warmed up."""
    indices = count()

    def run_step() -> None:
        index = next(indices)
        (depth, pose), time_s = scans[index], _PERIOD_S * index
        forecaster.observe(depth, pose, timestamp=time_s if is_timed else None)
        forecaster.forecast((pose @ make_level_pose(0.5, 0, 0))[None], timestamps=[time_s + 1])

    for _ in range(_WARM_UP_COUNT):
        run_step()
    return run_step
