"""A step of each shipped model: beside one convolution, its own network, and early in a drive."""

import statistics
import time
from collections.abc import Callable, Iterator
from itertools import count

import numpy as np
import torch

from benchmarks.harness import DATA_DIRECTORY, BenchmarkRow, measure_median_ms
from benchmarks.scans import simulate_scans
from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.recordings import Recording
from isovist_wm_ros.scenes import load_scene
from isovist_wm_ros.scenes.walks import city_walks

Scan = tuple[np.ndarray, np.ndarray]  # points and their pose
_CURRENT_FROM_TARGET = make_level_pose(8, 0, 0)[None]


def run() -> Iterator[BenchmarkRow]:
    inputs = {
        f"{beams} × {cols} simulated": simulate_scans(beams, cols)
        for beams, cols in ((16, 900), (128, 2048))
    }
    if (drive := DATA_DIRECTORY / "lidar/kitti_city").exists():
        frames = Recording(drive).read_frames(Forecaster.load("lidar").grid)
        inputs["kitti_city"] = [(scan.points, scan.world_from_isovist) for scan in frames][:40]

    convolution, image = torch.nn.Conv2d(64, 64, 3, padding=1), torch.randn(1, 64, 64, 512)
    for name, scans in inputs.items():
        step = _make_lidar_step(Forecaster.load("lidar", "cpu"), scans)
        with torch.inference_mode():
            measured, baseline = measure_median_ms(step, lambda: convolution(image), repeats=100)
        yield BenchmarkRow(f"lidar step, {name}", measured, "one Conv2d", baseline, target=1.5)

    scans = inputs["16 × 900 simulated"]
    late, early = (
        _make_lidar_step(Forecaster.load("lidar", "cpu"), scans, m) for m in (10_000, 100)
    )
    measured, baseline = measure_median_ms(late, early, repeats=100)
    yield BenchmarkRow("lidar step after 10 km", measured, "after 100 m", baseline, target=1.2)
    yield _benchmark_city_step()
    if torch.cuda.is_available():
        steps = (
            _make_lidar_step(Forecaster.load("lidar", name), scans) for name in ("cuda", "cpu")
        )
        measured, baseline = measure_median_ms(*steps, repeats=100)
        yield BenchmarkRow(
            f"lidar step, {torch.cuda.get_device_name()}", measured, "the CPU", baseline
        )


def _make_lidar_step(
    forecaster: Forecaster, scans: list[Scan], prior_distance_m: int = 0
) -> Callable[[], None]:
    """Return a function that bins, observes and forecasts the next scan, with a filled memory."""
    grid, indices = forecaster.grid, count()
    depth, start = grid.from_points(scans[0][0]), scans[0][1]
    for behind in range(prior_distance_m, 0, -5):
        forecaster.observe(depth, start @ make_level_pose(-behind, 0, 0))
    round_trip = scans + scans[-2:0:-1]

    def run_step() -> None:
        points, pose = round_trip[next(indices) % len(round_trip)]
        forecaster.observe(grid.from_points(points), pose)
        forecaster.forecast(pose @ _CURRENT_FROM_TARGET)

    for _ in scans:
        run_step()
    return run_step


def _benchmark_city_step() -> BenchmarkRow:
    forecaster, scene = Forecaster.load("city", "cpu"), load_scene("procedural:7", plain=True)
    network_time = [0.0]

    def make_timing_hook(sign: int) -> Callable[..., None]:
        return lambda *_: network_time.__setitem__(0, network_time[0] + sign * time.perf_counter())

    for module in forecaster.engine.network.children():
        module.register_forward_pre_hook(make_timing_hook(-1))
        module.register_forward_hook(make_timing_hook(1))
    times = []
    for poses in city_walks(scene, 4, 24):
        forecaster.reset(keep_map=True)
        for frame, pose in enumerate(poses[:-1]):
            depth, network_time[0], start = (
                scene.isovist(forecaster.grid, pose),
                0.0,
                time.perf_counter(),
            )
            forecaster.observe(depth, pose)
            forecaster.forecast(poses[frame + 1, None])
            times += [(time.perf_counter() - start, network_time[0])] * (frame >= 8)
    measured, baseline = (1e3 * statistics.median(column) for column in zip(*times, strict=True))
    return BenchmarkRow("city step", measured, "its forward passes", baseline, target=2)
