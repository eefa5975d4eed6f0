"""The `lidar` model on CUDA beside one CPU thread. Without a GPU there are no rows."""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np
import torch
from synthetic_recording import cast_room_ranges, make_beam_directions

from benchmarks.harness import DATA_DIRECTORY, BenchmarkRow, measure_median_ms
from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.recordings import Recording

Scan = tuple[np.ndarray, Pose]  # (N, 3) points in the isovist frame, and `world_from_isovist`


def run() -> Iterator[BenchmarkRow]:
    if not torch.cuda.is_available():
        return
    torch.set_num_threads(1)
    inputs = {
        f"{beams * cols:,} points": _simulate_room(beams, cols)
        for beams, cols in ((16, 900), (128, 2048))
    }
    if (path := DATA_DIRECTORY / "lidar/vls128_scooters").exists():
        frames = Recording(path).read_frames(Grid.lidar())
        inputs[path.name] = [(frame.points, frame.world_from_isovist) for frame in frames]
    for name, scans in inputs.items():
        cuda, cpu = (_make_operations(device, scans) for device in ("cuda", "cpu"))
        for operation, (function, repeats) in cuda.items():
            # Timed in turn: after a long CPU call, the GPU's clock and the caches are cold.
            (measured,) = measure_median_ms(function, repeats=repeats)
            (baseline,) = measure_median_ms(cpu[operation][0], repeats=repeats)
            yield BenchmarkRow(f"{operation}, {name}", measured, "one CPU thread", baseline)


def _simulate_room(beam_count: int, column_count: int) -> list[Scan]:
    directions = make_beam_directions(np.linspace(-22.5, 22.5, beam_count), column_count)
    poses = [make_level_pose(x, 0, 1.6) for x in np.arange(-10, 12, 0.5)]
    return [
        ((directions * cast_room_ranges(pose[:3, 3], directions)[:, None]).astype("f4"), pose)
        for pose in poses
    ]


def _make_operations(device: str, scans: list[Scan]) -> dict[str, tuple[Callable[[], object], int]]:
    """Return functions to time, with their repeat counts, on a forecaster with a filled memory."""
    forecaster, indices, round_trip = (
        Forecaster.load("lidar", device),
        count(),
        scans + scans[-2:0:-1],
    )
    offsets = np.random.default_rng(0).uniform((0, -3, 0, -1), (6, 3, 0, 1), (64, 4))
    views = np.array([[make_level_pose(*offset)] for offset in offsets])

    def run_step() -> None:
        index = next(indices)
        points, pose = round_trip[index % len(round_trip)]
        forecaster.observe(forecaster.grid.from_points(points), pose, timestamp=index / 10)
        forecaster.forecast(pose @ views[0], timestamps=[index / 10 + 1])

    for points, pose in scans:
        forecaster.observe(forecaster.grid.from_points(points), pose)
    paths = scans[-1][1] @ views
    return {
        "one forecast": (lambda: forecaster.forecast(paths[0]), 50),
        "64 views": (lambda: forecaster.forecast_batch(paths), 3),
        "scan to forecast with tracking": (run_step, 80),
    }
