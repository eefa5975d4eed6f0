"""Isovist casting time, the loading time of a large city, and how loading scales."""

import ctypes
import multiprocessing
import re
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import open3d as o3d
import osmium

from benchmarks.harness import DATA_DIRECTORY, BenchmarkRow, measure_median_ms
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.scenes import load_scene
from isovist_wm_ros.scenes.walks import city_walks

PARIS = DATA_DIRECTORY / "cities/paris/centre_west.osm.pbf"
MUNICH = DATA_DIRECTORY / "cities/munich/altstadt.osm.pbf"


def run() -> Iterator[BenchmarkRow]:
    yield from _measure_casting(str(PARIS) if PARIS.exists() else "procedural:7")
    if PARIS.exists():
        yield _measure_loading()
        yield from _measure_scaling()


def _measure_casting(source: str) -> Iterator[BenchmarkRow]:
    scene = load_scene(source)
    poses = [walk[0] for walk in city_walks(scene, 10, 2, seed=0)]
    caster = o3d.t.geometry.RaycastingScene()
    caster.add_triangles(scene.vertices.astype(np.float32), scene.triangles.astype(np.uint32))

    for grid in (Grid(), Grid.lidar()):
        directions = [grid.directions @ pose[:3, :3].T for pose in poses]
        rays = [
            o3d.core.Tensor(
                np.dstack(np.broadcast_arrays(pose[:3, 3], direction)).astype(np.float32)
            )
            for pose, direction in zip(poses, directions, strict=True)
        ]
        measured_ms, baseline_ms = measure_median_ms(
            lambda grid=grid: [scene.isovist(grid, pose) for pose in poses],
            lambda rays=rays: [caster.cast_rays(batch)["t_hit"].numpy() for batch in rays],
            repeats=15,
        )
        name = f"isovist of {grid.rows}×{grid.cols} in {scene.name}"
        yield BenchmarkRow(
            name, measured_ms / 10, "Open3D, rays ready made", baseline_ms / 10, target=1.25
        )


def _measure_loading() -> BenchmarkRow:
    def assemble_areas() -> int:
        return sum(item.is_area() for item in osmium.FileProcessor(PARIS).with_areas())

    measured_ms, baseline_ms = measure_median_ms(
        lambda: load_scene(PARIS), assemble_areas, repeats=3
    )
    return BenchmarkRow(
        f"load {PARIS.name}", measured_ms, "pyosmium pass with areas", baseline_ms, target=5
    )


def _measure_scaling() -> Iterator[BenchmarkRow]:
    costs = []
    with TemporaryDirectory() as directory:
        for copy_count in (1, 10):
            path = Path(directory) / f"{copy_count}.osm.pbf"
            _write_tiled_city(MUNICH, path, copy_count)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                costs.append(executor.submit(_measure_first_isovist, path).result())
    (small_time, small_memory), (seconds, memory) = costs
    yield BenchmarkRow(
        "ten Munichs: load and first cast", seconds, "one", small_time, "s of CPU", target=12
    )
    yield BenchmarkRow(
        "ten Munichs: added peak memory", memory, "one", small_memory, "MB", target=12
    )


def _write_tiled_city(source: Path, target: Path, copy_count: int) -> None:
    """Write copies of a city side by side, each with its own ids."""
    with osmium.SimpleWriter(target) as writer:
        for entity_type in (osmium.osm.NODE, osmium.osm.WAY, osmium.osm.RELATION):
            for copy in range(copy_count):
                id_offset = copy << 36
                for item in osmium.FileProcessor(source, entity_type):
                    if item.is_node():
                        changes = {"location": (item.lon + 0.03 * copy, item.lat)}
                    elif item.is_way():
                        changes = {"nodes": [node.ref + id_offset for node in item.nodes]}
                    else:
                        changes = {
                            "members": [
                                (member.type, member.ref + id_offset, member.role)
                                for member in item.members
                            ]
                        }
                    writer.add(item.replace(id=item.id + id_offset, **changes))


def _measure_first_isovist(path: Path) -> tuple[float, float]:
    """Return the CPU seconds and peak megabytes to load `path` and cast, excluding imports."""

    def read_memory_mb(field: str) -> float:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3

    load_scene(DATA_DIRECTORY / "cities/paris/place_des_vosges.osm").isovist(Grid(), np.eye(4))
    ctypes.CDLL(None).malloc_trim(0)  # otherwise the small city reuses the freed memory
    initial_mb, start_s = read_memory_mb("VmRSS"), time.process_time()
    load_scene(path).isovist(Grid(), np.eye(4))
    return time.process_time() - start_s, read_memory_mb("VmHWM") - initial_mb
