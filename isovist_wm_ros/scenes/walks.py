"""Walks of the city protocol: at eye height on the center line, facing forward, 5 m per frame."""

from dataclasses import dataclass

import numpy as np

from isovist_wm_ros.scenes.free_space import UP
from isovist_wm_ros.scenes.routes import (
    RouteSampler,
    compute_arc_lengths,
    find_walkable_streets,
    interpolate_rows,
)
from isovist_wm_ros.scenes.scene import EYE_HEIGHT_M, Scene

WALK_STEP_M = 5.0
_SPEED_M_PER_S = 8.0  # affects only the motion of simulated traffic between frames


@dataclass(frozen=True)
class Trajectory:
    """The ground-truth motion of a sensor."""

    poses: np.ndarray  # (T, 4, 4) level scene_from_isovist
    times: np.ndarray  # (T,) seconds
    tilts: np.ndarray  # (T, 2) roll and pitch of the sensor in radians
    ground_path: np.ndarray  # (N, 3) ground polyline, which extends beyond the first and last frame
    arc_lengths: np.ndarray  # (T,) arc length of each frame on `ground_path`, in meters
    ego_vehicle: np.ndarray | None = None  # ego-vehicle primitives, in the sensor's level frame


def city_walks(scene: Scene, count: int, frames: int, seed: int = 0) -> list[np.ndarray]:
    """Return `count` walks, each as (frames, 4, 4) scene_from_isovist poses."""
    return [poses for (poses,) in _sample_walk_groups(scene, count, 1, frames, seed)]


def sample_crossing_walks(
    scene: Scene, count: int, frames: int, seed: int = 0
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return `count` pairs of walks that meet at a junction halfway along both."""
    return [(first, second) for first, second in _sample_walk_groups(scene, count, 2, frames, seed)]


def sample_protocol_walk(route: np.ndarray, frames: int, rng: np.random.Generator) -> Trajectory:
    """Return `frames` poses along an (N, 3) `route`, from a random point of its first step."""
    route_distances = compute_arc_lengths(route)
    frame_distances = WALK_STEP_M * (np.arange(frames) + rng.random())
    segment = np.searchsorted(route_distances, frame_distances, side="right").clip(
        1, len(route) - 1
    )
    dx, dy, _ = (route[segment] - route[segment - 1]).T
    poses = make_level_poses(
        interpolate_rows(frame_distances, route_distances, route) + EYE_HEIGHT_M * UP,
        np.arctan2(dy, dx),
    )
    return Trajectory(
        poses,
        np.arange(frames) * WALK_STEP_M / _SPEED_M_PER_S,
        np.zeros((frames, 2)),
        route,
        frame_distances,
    )


def make_level_poses(positions: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """Return (T, 4, 4) level poses from (T, 3) positions and (T,) headings in radians."""
    poses = np.tile(np.eye(4), (len(positions), 1, 1))
    poses[:, 0, 0] = poses[:, 1, 1] = np.cos(headings)
    poses[:, 1, 0], poses[:, 0, 1] = np.sin(headings), -np.sin(headings)
    poses[:, :3, 3] = positions
    return poses


def _sample_walk_groups(
    scene: Scene, count: int, group_size: int, frames: int, seed: int
) -> list[list[np.ndarray]]:
    sampler = RouteSampler(find_walkable_streets(scene), scene.name)
    rng = np.random.default_rng(seed)
    groups = (
        sampler.sample_routes(rng, [frames * WALK_STEP_M] * group_size, group_size > 1)
        for _ in range(count)
    )
    return [[sample_protocol_walk(route, frames, rng).poses for route in group] for group in groups]
