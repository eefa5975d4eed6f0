"""Isovist measures at many viewpoints in a scene."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.isovist.measures import compute_measures, compute_surprise
from isovist_wm_ros.parallel import map_jobs
from isovist_wm_ros.scenes.free_space import UP, find_floors, has_line_of_sight
from isovist_wm_ros.scenes.loading import is_in_box
from isovist_wm_ros.scenes.routes import find_walkable_streets
from isovist_wm_ros.scenes.scene import EYE_HEIGHT_M, Scene
from isovist_wm_ros.scenes.walks import WALK_STEP_M
from isovist_wm_ros.visualization.report import ProgressDisplay

if TYPE_CHECKING:
    from isovist_wm_ros.model import Forecaster

MAX_VIEWPOINTS = 2_000_000
_BATCH_SIZE = 512  # viewpoints per job
_MIN_PARALLEL_VIEWPOINTS = 12_000  # below this, starting workers costs more than it saves
_STRIP_WIDTH_M = 400.0  # viewpoints are sorted by strip, so a batch needs a small scene crop
_SLICE_AZIMUTHS = Grid(2, 720).azimuths
_SLICE_DIRECTIONS = np.column_stack(
    [np.cos(_SLICE_AZIMUTHS), np.sin(_SLICE_AZIMUTHS), 0 * _SLICE_AZIMUTHS]
)
_APPROACH_STEP_COUNT = 4  # frames observed before the forecast at a viewpoint


def sample_viewpoints(
    scene: Scene, spacing: float | None = None, use_lattice: bool = False
) -> np.ndarray:
    """Return (N, 4) sensor x, y, z and heading, along the streets or else on a square lattice."""
    size = np.ptp(scene.bounds, axis=0)[:2]
    use_lattice = (
        use_lattice or scene.streets is None or not len(scene.streets.select_center_lines().edges)
    )
    if spacing is None:
        spacing = float(np.clip(np.sqrt(size.prod()) / 50, 0.1, 10.0)) if use_lattice else 10.0
    if not 0 < spacing < math.inf:
        raise InputError(f"--spacing must be positive and finite, got {spacing}")
    viewpoints = _sample_lattice(scene, spacing) if use_lattice else _sample_streets(scene, spacing)
    if not len(viewpoints):
        raise InputError(
            f"{scene.name} has no free viewpoint at a spacing of {spacing:g} m. "
            "Try a smaller --spacing, or see what was read with `isovist-wm info`"
        )
    strips = np.floor(viewpoints[:, 0] / _STRIP_WIDTH_M)
    return viewpoints[np.lexsort([viewpoints[:, 1] * (-1) ** strips, strips])]


def measure_scene(
    scene: Scene,
    viewpoints: np.ndarray,
    grid: Grid,
    *,
    model: str | None = None,
    worker_count: int | None = None,
    scheduler: str | None = None,
    show_progress: ProgressDisplay = iter,
) -> dict[str, np.ndarray]:
    """Return an (N,) array for each measure, and for surprise if `model` names a checkpoint."""
    if worker_count is None and len(viewpoints) < _MIN_PARALLEL_VIEWPOINTS and not model:
        worker_count = 1
    thread_count = 0 if worker_count == 1 and not scheduler else 1
    crop_radius = max(grid.max_range, _read_max_range(model)) + _APPROACH_STEP_COUNT * WALK_STEP_M
    geometry = replace(scene, streets=None)
    batches = [
        _ViewpointBatch(geometry.crop(part[:, :2], crop_radius, thread_count), part, grid, model)
        for part in np.array_split(viewpoints, math.ceil(len(viewpoints) / _BATCH_SIZE))
    ]
    results = map_jobs(_ViewpointBatch.measure_viewpoints, batches, worker_count, scheduler)
    parts = [part for _, part in zip(show_progress(batches), results, strict=True)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _check_viewpoint_count(count: float, spacing: float) -> None:
    if count > MAX_VIEWPOINTS:
        raise InputError(
            f"a spacing of {spacing:g} m gives {count:,.0f} viewpoints, over the limit of "
            f"{MAX_VIEWPOINTS:,}. Raise --spacing"
        )


def _sample_streets(scene: Scene, spacing: float) -> np.ndarray:
    streets = find_walkable_streets(scene, max_building_distance_m=1e6)
    lengths = streets.lengths
    _check_viewpoint_count(lengths.sum() / spacing, spacing)
    end_distances = np.cumsum(lengths)
    distances = np.arange(spacing / 2, lengths.sum(), spacing)
    edge_indices = np.searchsorted(end_distances, distances).clip(max=len(end_distances) - 1)
    start, end = streets.nodes[streets.edges[edge_indices].T]
    forward = (end - start) / lengths[edge_indices, None]
    positions = (
        end - (end_distances[edge_indices] - distances)[:, None] * forward + EYE_HEIGHT_M * UP
    )
    return np.column_stack([positions, np.arctan2(forward[:, 1], forward[:, 0])])


def _sample_lattice(scene: Scene, spacing: float) -> np.ndarray:
    lower, upper = scene.bounds[:, :2]
    _check_viewpoint_count(math.prod(float(side) / spacing + 1 for side in upper - lower), spacing)
    axes = [np.arange(lower[axis] + spacing / 2, upper[axis], spacing) for axis in (0, 1)]
    if not all(map(len, axes)):
        return np.empty((0, 4))
    ground, is_roof = find_floors(scene, np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2))
    positions = ground[~is_roof] + EYE_HEIGHT_M * UP
    positions = positions[~scene.is_solid(positions)]
    if scene.box:
        positions = positions[is_in_box(scene, positions, scene.box)]
    return np.column_stack([positions, np.zeros(len(positions))])


def _read_max_range(model: str | None) -> float:
    if not model:
        return 0.0
    from isovist_wm_ros.model import read_checkpoint_grid

    return read_checkpoint_grid(model).max_range


@cache
def _load_forecaster(model: str, thread_count: int) -> Forecaster:
    import torch

    from isovist_wm_ros.model import Forecaster

    if thread_count:
        torch.set_num_threads(thread_count)
    return Forecaster.load(model)


@dataclass(frozen=True)
class _ViewpointBatch:
    scene: Scene
    viewpoints: np.ndarray
    grid: Grid
    model: str | None

    def measure_viewpoints(self) -> dict[str, np.ndarray]:
        rows = []
        slices = self.scene.cast(self.viewpoints[:, None, :3], _SLICE_DIRECTIONS)
        for viewpoint, slice_ranges in zip(self.viewpoints, slices, strict=True):
            row = compute_measures(
                self.grid, self.scene.isovist(self.grid, make_level_pose(*viewpoint)), slice_ranges
            )
            del row["observed"]  # always 1, since ray casting covers every direction
            rows.append(
                row | {"surprise": self._measure_surprise(viewpoint)} if self.model else row
            )
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}

    def _measure_surprise(self, viewpoint: np.ndarray) -> float:
        """Return the surprise after a straight approach along the first unobstructed heading."""
        forecaster, position = _load_forecaster(self.model, self.scene.thread_count), viewpoint[:3]
        for heading in viewpoint[3] + np.pi * np.array([0, 1, 0.5, -0.5]):
            step = WALK_STEP_M * np.array([np.cos(heading), np.sin(heading), 0])
            approach = position - np.arange(_APPROACH_STEP_COUNT, 0, -1)[:, None] * step
            approach = approach[has_line_of_sight(self.scene, position, approach)]
            if len(approach):
                break
        else:
            return math.nan
        forecaster.reset()
        for x, y, z in approach:
            pose = make_level_pose(x, y, z, heading)
            forecaster.observe(self.scene.isovist(forecaster.grid, pose), pose)
        pose = make_level_pose(position[0], position[1], position[2], heading)
        truth = self.scene.isovist(forecaster.grid, pose)
        return compute_surprise(forecaster.grid, truth, forecaster.forecast(pose[None]).depth[0])
