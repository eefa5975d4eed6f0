"""Randomized trajectories."""

import numpy as np
import pytest
from shapely import box

from isovist_wm_ros.datasets.generation import generate_dataset
from isovist_wm_ros.datasets.settings import DatasetSettings
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.scenes import load_scene
from isovist_wm_ros.scenes.extrusion import build_prism_mesh
from isovist_wm_ros.scenes.routes import RouteSampler, find_walkable_streets
from isovist_wm_ros.scenes.scene import Building, Scene
from isovist_wm_ros.simulation.motion_profiles import (
    MotionProfile,
    sample_slow_variant,
    simulate_trajectory,
)


def test_trajectory_stays_inside_an_arena_with_walls_below_the_sensor():
    walls = Building(box(-2.5, -2.5, 2.5, 2.5) - box(-2.35, -2.35, 2.35, 2.35), 0.5)
    scene = Scene("arena", *build_prism_mesh([Building(box(-50, -50, 50, 50), 0, -0.1), walls]))
    sampler, rng = RouteSampler(find_walkable_streets(scene)), np.random.default_rng(0)
    profile = MotionProfile("robot", mount_height=1.2, step_m=0.5, frame_count=32)
    for _ in range(20):
        (route,) = sampler.sample_routes(rng, [profile.route_length])
        assert np.abs(simulate_trajectory(scene, route, profile, rng).poses[:, :2, 3]).max() < 2.35


@pytest.mark.parametrize("platform", ["car", "robot"])
def test_stationary_wheeled_platform_has_a_constant_pose_at_10_hz(platform):
    scene, rng = load_scene("procedural:1:office"), np.random.default_rng(0)
    profile = MotionProfile(platform, mount_height=1.5, step_m=0.0, frame_count=8)
    (route,) = RouteSampler(find_walkable_streets(scene)).sample_routes(rng, [profile.route_length])
    walk = simulate_trajectory(scene, route, profile, rng)
    assert not np.ptp(walk.poses, axis=0).any()
    assert not np.ptp(walk.tilts, axis=0).any()
    np.testing.assert_allclose(np.diff(walk.times), 0.1)


@pytest.mark.parametrize("clutter", [False, True])
def test_datasets_have_stationary_walks_only_with_traffic(clutter, tmp_path):
    settings = DatasetSettings(
        grid=Grid(rows=16, cols=32), varied=True, clutter=clutter, walks=24, frames=8
    )
    generate_dataset(["procedural:1:office"], tmp_path / "dataset", settings, workers=1)
    (shard_directory,) = (tmp_path / "dataset/shards").iterdir()
    positions = np.load(shard_directory / "poses.npy")[:, :2, 3].reshape(24, 8, 2)
    max_steps = np.linalg.norm(np.diff(positions, axis=1), axis=2).max(axis=1)
    assert (max_steps == 0).any() == clutter


def test_slow_variants_are_stationary_slow_or_unchanged():
    profile, rng = MotionProfile("car", 1.9, step_m=1.0, frame_count=8), np.random.default_rng(0)
    steps = np.array([sample_slow_variant(profile, rng).step_m for _ in range(2000)])
    fractions = np.mean([steps == 0, (steps > 0) & (steps <= 0.15), steps == 1], axis=1)
    np.testing.assert_allclose(fractions, [0.15, 0.2, 0.65], atol=0.03)
