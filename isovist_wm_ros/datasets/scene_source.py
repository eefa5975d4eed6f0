"""Scenes to shards: sample all routes, then ray-cast each shard in a cropped scene."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from isovist_wm_ros.datasets.dataset import FOOTPRINT_CELL_COUNT, FOOTPRINT_CELL_SIZE_M
from isovist_wm_ros.datasets.manifest import Split
from isovist_wm_ros.datasets.moving_masks import compute_moving_masks
from isovist_wm_ros.datasets.settings import IDEAL, MAX_WALKS, DatasetSettings
from isovist_wm_ros.datasets.shards import WalkArrays, format_shard_name, write_shard
from isovist_wm_ros.datasets.splits import split_streets
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.scenes.routes import (
    MAX_BUILDING_DISTANCE_M,
    RouteSampler,
    find_walkable_streets,
    select_streets_in_box,
)
from isovist_wm_ros.scenes.scene import Scene, Streets
from isovist_wm_ros.scenes.walks import WALK_STEP_M, sample_protocol_walk
from isovist_wm_ros.simulation.clutter import Clutter
from isovist_wm_ros.simulation.lidar_models import LidarModel, select_lidar_model
from isovist_wm_ros.simulation.motion_profiles import (
    PLATFORMS,
    MotionProfile,
    sample_motion_profiles,
    sample_slow_variant,
    simulate_trajectory,
)
from isovist_wm_ros.simulation.scan_simulator import (
    SimulatedScene,
    cast_depth_images,
    simulate_depth_images,
)
from isovist_wm_ros.simulation.traffic import sample_traffic

_SHARD_DEPTH_CELLS = 2**24  # 2,048 frames on the default grid
_STRIP_WIDTH_M = 400.0  # walk groups in one strip share shards, which keeps the cropped scene small
_CROP_MARGIN_M = 30.0
_VARIED_MAX_BUILDING_DISTANCE_M = 80.0


@dataclass(frozen=True)
class WalkGroup:
    """One walk, or two that cross, with their common sensor and seed."""

    routes: list[np.ndarray]  # (N, 3) polylines on the ground, m
    motion_profiles: list[MotionProfile] | None  # None for the city protocol
    lidar_model: LidarModel | None  # None for ideal isovists
    split: Split
    seed: int


@dataclass(frozen=True)
class ShardJob:
    """The picklable inputs of one shard."""

    directory: Path
    scene: Scene
    groups: list[WalkGroup]
    settings: DatasetSettings

    def run(self) -> None:
        """Simulate the walks and write the shard."""
        walks: list[WalkArrays] = []
        for group in self.groups:
            walks += _simulate_walk_group(self.scene, group, self.settings, len(walks))
        write_shard(self.directory, walks)


def plan_shard_jobs(
    scene: Scene, source_index: int, settings: DatasetSettings, shards_directory: Path
) -> list[ShardJob]:
    """Return a job for each shard of `scene`. The seed and `source_index` determine the routes."""
    streets = find_walkable_streets(
        scene, _VARIED_MAX_BUILDING_DISTANCE_M if settings.varied else MAX_BUILDING_DISTANCE_M
    )
    rng = np.random.default_rng([settings.seed, source_index])
    samplers = _build_route_samplers(scene, streets, source_index, settings)
    groups = _sample_walk_groups(samplers, settings, rng)
    groups.sort(key=lambda group: _compute_serpentine_key(group.routes[0].mean(axis=0)))

    grid = settings.grid
    cells_per_group = len(groups[0].routes) * settings.frames * grid.rows * grid.cols
    groups_per_shard = math.ceil(_SHARD_DEPTH_CELLS / cells_per_group)
    walkable_scene = replace(scene, streets=streets)
    crop_radius = max(grid.max_range, FOOTPRINT_CELL_COUNT * FOOTPRINT_CELL_SIZE_M) + _CROP_MARGIN_M
    jobs = []
    for shard_index, start in enumerate(range(0, len(groups), groups_per_shard)):
        shard_groups = groups[start : start + groups_per_shard]
        xy = np.vstack([route for group in shard_groups for route in group.routes])[:, :2]
        directory = shards_directory / format_shard_name(source_index, shard_index)
        cropped_scene = walkable_scene.crop(xy, crop_radius)
        jobs.append(ShardJob(directory, cropped_scene, shard_groups, settings))
    return jobs


def _build_route_samplers(
    scene: Scene, streets: Streets, source_index: int, settings: DatasetSettings
) -> dict[Split, RouteSampler]:
    max_range = settings.grid.max_range
    if scene.box:
        streets = select_streets_in_box(scene, streets, scene.box, max_range + 5)
    bands = {} if settings.split else split_streets(streets, max_range)
    bands = bands or {settings.select_source_split(source_index): streets}
    return {split: RouteSampler(band, scene.name) for split, band in bands.items()}


def _sample_walk_groups(
    samplers: dict[Split, RouteSampler], settings: DatasetSettings, rng: Generator
) -> list[WalkGroup]:
    """Return walk groups for each split, in proportion to the split's street length."""
    lengths_m = np.array([sampler.length for sampler in samplers.values()])
    walk_count = (
        settings.walks_per_km * lengths_m.sum() / 1000 if settings.walks_per_km else settings.walks
    )
    group_size = 2 if settings.pairs else 1
    total_count = math.ceil(min(walk_count, MAX_WALKS) / group_size)
    cumulative_counts = np.round(total_count * np.cumsum(lengths_m) / lengths_m.sum())
    group_counts = np.diff(cumulative_counts, prepend=0).astype(int)

    groups = []
    for (split, sampler), group_count in zip(samplers.items(), group_counts, strict=True):
        is_indoors = sampler.is_on_free_floor
        for _ in range(group_count):
            lidar_model, profiles = None, None
            if settings.sensor != IDEAL:
                lidar_model = select_lidar_model(settings.sensor, rng, is_indoors)
            if settings.varied:
                profiles = sample_motion_profiles(rng, lidar_model, settings.frames, group_size)
                route_lengths = [profile.route_length for profile in profiles]
                # Short walks that all started at a junction would never reach a block's center.
                at_junction = rng.random() < max(0.3, profiles[0].step_m * settings.frames / 150)
            else:
                route_lengths = [settings.frames * WALK_STEP_M] * group_size
                at_junction = settings.pairs
            routes = sampler.sample_routes(rng, route_lengths, at_junction)
            groups.append(WalkGroup(routes, profiles, lidar_model, split, int(rng.integers(2**31))))
    return groups


def _compute_serpentine_key(position: np.ndarray) -> tuple[int, float]:
    """Return a sort key that orders strips by x, and alternates the y direction between them."""
    strip_index = math.floor(position[0] / _STRIP_WIDTH_M)
    return strip_index, position[1] * (-1) ** strip_index


def _simulate_walk_group(
    scene: Scene, group: WalkGroup, settings: DatasetSettings, first_walk_index: int
) -> list[WalkArrays]:
    """Return the group's walks, the first of which has `first_walk_index` in its shard."""
    rng = np.random.default_rng(group.seed)
    lidar_model, profiles = group.lidar_model, group.motion_profiles
    if profiles and settings.clutter:  # without traffic, a stationary walk repeats one frame
        profiles = [sample_slow_variant(profile, rng) for profile in profiles]
    if profiles:
        trajectories = [
            simulate_trajectory(scene, route, profile, rng)
            for route, profile in zip(group.routes, profiles, strict=True)
        ]
    else:
        trajectories = [sample_protocol_walk(route, settings.frames, rng) for route in group.routes]
    clutter, simulated_scene = None, SimulatedScene(scene, seed=group.seed)
    if settings.clutter:
        assert scene.streets is not None
        clutter = Clutter(scene, scene.streets, trajectories, rng)
        glazed_fraction = (
            rng.uniform(0, 0.4) if len(clutter.floor_points) else rng.uniform(0.4, 1.0)
        )
        ground_z = np.median(trajectories[0].ground_path[:, 2])
        simulated_scene = SimulatedScene(scene, clutter, glazed_fraction, ground_z, group.seed)

    # The odometry frame starts level with the platform, which is slightly tilted in the world.
    tilt_std_deg = 0.5 * PLATFORMS[profiles[0].platform].tilt_deg + 0.4 if profiles else 0.0
    odom_tilt = Rotation.from_euler("xy", rng.normal(0, tilt_std_deg, 2), degrees=True)
    walks = []
    for index, trajectory in enumerate(trajectories):
        agents = sample_traffic(scene, clutter, trajectory, rng) if clutter else []
        if lidar_model is None:
            depth = cast_depth_images(simulated_scene, agents, settings.grid, trajectory, rng)
            world_from_isovists, moving_masks = trajectory.poses, None
        else:
            depth, world_from_isovists = simulate_depth_images(
                simulated_scene, agents, settings.grid, lidar_model, trajectory, odom_tilt, rng
            )
            moving_masks = compute_moving_masks(
                settings.grid, depth, world_from_isovists, trajectory.times
            )
        walks.append(
            WalkArrays(
                depth,
                world_from_isovists,
                trajectory.times,
                _compute_footprint_masks(scene, trajectory.poses),
                group.split,
                sensor=lidar_model.name if lidar_model else IDEAL,
                partner_index=first_walk_index + 1 - index if len(trajectories) == 2 else None,
                moving_masks=moving_masks,
            )
        )
    return walks


def _compute_footprint_masks(scene: Scene, world_from_isovists: Pose) -> np.ndarray:
    """Return (T, 64, 8) packed bits, indexed [forward, left]: set where the cell is in a solid."""
    cell_count = FOOTPRINT_CELL_COUNT
    offsets = FOOTPRINT_CELL_SIZE_M * (np.arange(cell_count) - (cell_count - 1) / 2)
    forward, left, _, center = world_from_isovists[:, :3].transpose(2, 0, 1)[:, :, None]
    rows, columns = center + offsets[:, None] * forward, offsets[:, None] * left
    points = np.empty((len(world_from_isovists), cell_count, cell_count, 3))
    for axis in range(3):  # several times faster than broadcasting over a last axis of length 3
        np.add(rows[:, :, None, axis], columns[:, None, :, axis], out=points[..., axis])
    return np.packbits(scene.is_solid(points), axis=-1)
