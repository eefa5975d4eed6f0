"""Wall time of commands, with start-up and output, beside a lower bound for their work."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import open3d as o3d

from benchmarks.harness import DATA_DIRECTORY, BenchmarkRow, measure_median_ms
from benchmarks.scans import write_drive_bag
from isovist_wm_ros.datasets.dataset import Dataset
from isovist_wm_ros.evaluation.measures.sampling import sample_viewpoints
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.model.checkpoint import Checkpoint
from isovist_wm_ros.recordings import Recording
from isovist_wm_ros.scenes import Scene, load_scene

MUNICH = DATA_DIRECTORY / "cities/munich/altstadt.osm.pbf"
CITY = str(MUNICH) if MUNICH.exists() else "procedural:7"


def run() -> Iterator[BenchmarkRow]:
    bare_python = [sys.executable, "-c", "pass"]
    measured, baseline = measure_median_ms(
        lambda: time_command("--help"), lambda: subprocess.run(bare_python), repeats=9
    )
    yield BenchmarkRow("--help", measured, "python -c pass", baseline, target=10)
    with TemporaryDirectory() as name:
        directory = Path(name)
        yield from _benchmark_scene_commands(directory)
        yield _benchmark_training(directory)
        bags = [
            DATA_DIRECTORY / "lidar/kitti_city",
            write_drive_bag(directory / "drive", 128, 2048, 150),
        ]
        for bag in filter(Path.exists, bags):
            recording = Recording(bag)
            point_count = recording.summarize()["points in the first scan"]
            outputs = [f"--out={directory}/export.{suffix}" for suffix in ("mcap", "yaml", "pcd")]
            for command, options in (("evaluate", []), ("export", outputs)):
                name = f"{command}, {point_count:,} points a scan"
                measured = time_command(command, bag, *options)
                yield BenchmarkRow(name, measured, "its length", recording.duration_s, "s", 1)


def time_command(*arguments: object) -> float:
    """Return the wall time of one `isovist-wm` command, in seconds."""
    start = time.perf_counter()
    command = Path(sys.executable).with_name("isovist-wm")
    subprocess.run([command, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def _benchmark_scene_commands(directory: Path) -> Iterator[BenchmarkRow]:
    scene = load_scene(CITY, plain=True)
    for walk_count in (300, 3000):
        out = directory / f"walks-{walk_count}"
        measured = time_command("dataset", CITY, "--plain", "--walks", walk_count, "--out", out)
        positions = np.vstack([walk.poses[:, :3, 3] for walk in Dataset(out).get_walks()])
        yield BenchmarkRow(
            f"dataset, {len(positions):,} frames",
            measured,
            "Open3D",
            _time_ray_casting(scene, positions),
            "s",
            2,
        )
    for spacing in (10, 1):
        out, positions = directory / f"{spacing}.gpkg", sample_viewpoints(scene, spacing)[:, :3]
        measured = time_command("measure", CITY, "--plain", "--spacing", spacing, "--out", out)
        yield BenchmarkRow(
            f"measure, {len(positions):,} viewpoints",
            measured,
            "Open3D",
            _time_ray_casting(scene, positions),
            "s",
            2,
        )


def _time_ray_casting(scene: Scene, positions: np.ndarray) -> float:
    """Return Open3D's time in seconds for an isovist at each position, extrapolated from 300."""
    caster = o3d.t.geometry.RaycastingScene()
    caster.add_triangles(scene.vertices.astype(np.float32), scene.triangles.astype(np.uint32))
    sample = positions[np.linspace(0, len(positions) - 1, 300).astype(int), None, None]
    rays = np.concatenate(np.broadcast_arrays(sample, Grid().directions), axis=-1)
    tensor = o3d.core.Tensor(rays.astype(np.float32))
    return (
        measure_median_ms(lambda: caster.cast_rays(tensor), repeats=3)[0]
        / 1e3
        * len(positions)
        / len(sample)
    )


def _benchmark_training(directory: Path) -> BenchmarkRow:
    time_command("train", directory / "walks-300", "--steps", 40, "--out", directory / "model")
    provenance = Checkpoint.load(directory / "model").provenance
    waiting = 100 * provenance["waiting"] / provenance["seconds"]
    return BenchmarkRow("train: waiting for samples", waiting, "the whole run", 100, "%", 0.2)
