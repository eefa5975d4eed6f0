"""Randomized trajectories: step length, mount height, lateral offset, turns, stops and tilt."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d, minimum_filter1d

from isovist_wm_ros.scenes.free_space import FLOOR_STREET_TYPE, UP, has_line_of_sight
from isovist_wm_ros.scenes.routes import compute_arc_lengths, compute_left_normals, interpolate_rows
from isovist_wm_ros.scenes.scene import EYE_HEIGHT_M, Scene
from isovist_wm_ros.scenes.walks import Trajectory, make_level_poses
from isovist_wm_ros.simulation.agent_paths import is_beside_route
from isovist_wm_ros.simulation.lidar_models import LidarModel
from isovist_wm_ros.simulation.object_shapes import make_ego_vehicle

_PATH_SPACING_M = 0.5  # between consecutive points of a path
_PATH_MARGIN_M = 40.0  # before the first frame and after the last, for other traffic
_STATIONARY_PROBABILITY = 0.15
_SLOW_PROBABILITY = 0.2
_SLOW_STEP_RANGE_M = (0.01, 0.15)
_FULL_VIBRATION_STEP_M = 0.1  # below this step, a wheeled platform vibrates proportionally less


@dataclass(frozen=True)
class Platform:
    """The vehicle or person that carries the sensor. Angles are standard deviations in degrees."""

    speed_range: tuple[float, float]  # m/s
    turn_radius: float
    wall_clearance: float
    tilt_deg: float
    yaw_noise: float  # of the heading about the direction of travel
    height_noise: float  # standard deviation, m


PLATFORMS = {
    "car": Platform((3.0, 16.0), 4.0, 1.5, tilt_deg=0.4, yaw_noise=0.3, height_noise=0.01),
    "robot": Platform((0.5, 2.5), 1.2, 0.7, tilt_deg=1.0, yaw_noise=2.0, height_noise=0.005),
    "hand": Platform((0.6, 1.5), 1.0, 0.7, tilt_deg=8.0, yaw_noise=25.0, height_noise=0.08),
}


@dataclass(frozen=True)
class MotionProfile:
    """The motion parameters of one walk."""

    platform: str
    mount_height: float  # m above the ground
    step_m: float  # m per frame
    frame_count: int
    pan_rate: float = 0.0  # radians per frame, for a sensor that pans while it moves

    @property
    def route_length(self) -> float:
        return self.step_m * self.frame_count + 2 * _PATH_MARGIN_M


def sample_motion_profiles(
    rng: np.random.Generator, sensor: LidarModel | None, frame_count: int, count: int
) -> list[MotionProfile]:
    """Return `count` profiles on one platform that suits `sensor`; None is the ideal sensor."""
    platform = str(rng.choice(sensor.platforms if sensor else ["car", "car", "hand", "robot"]))
    mount_height = {
        "car": np.clip(rng.normal(1.9, 0.2), 1.4, 2.5),
        "robot": rng.uniform(0.3, 1.5),
        "hand": rng.uniform(1.2, 2.0),
    }[platform]
    is_panning = (
        sensor is not None
        and sensor.field_of_view_deg < 360
        and platform != "car"
        and rng.random() < 0.5
    )
    profiles = []
    for _ in range(count):
        if sensor is None:
            step = rng.uniform(2.0, 6.0) if rng.random() < 0.5 else 0.1 * 60.0 ** rng.random()
        elif platform == "car":
            step = rng.triangular(0.2, 0.5, 2.0) if rng.random() < 0.5 else rng.uniform(0.3, 1.1)
        else:
            step = 0.2 if is_panning else rng.uniform(0.2, 0.7)
        pan_rate = rng.uniform(-0.35, 0.35) if is_panning else 0.0
        profiles.append(MotionProfile(platform, float(mount_height), step, frame_count, pan_rate))
    return profiles


def sample_slow_variant(profile: MotionProfile, rng: np.random.Generator) -> MotionProfile:
    """Return `profile` or, at random, its stationary or slow variant."""
    random_value = rng.random()
    if random_value < _STATIONARY_PROBABILITY:
        return replace(profile, step_m=0.0)
    if random_value < _STATIONARY_PROBABILITY + _SLOW_PROBABILITY:
        return replace(profile, step_m=min(profile.step_m, rng.uniform(*_SLOW_STEP_RANGE_M)))
    return profile


def simulate_trajectory(
    scene: Scene, route: np.ndarray, profile: MotionProfile, rng: np.random.Generator
) -> Trajectory:
    """Return a trajectory near the (N, 3) `route`, reducing the deviation until it is clear."""
    platform, frame_count = PLATFORMS[profile.platform], profile.frame_count
    # On streets, terrain would block the rays that detect a low wall.
    has_streets = (
        scene.streets is not None and (scene.streets.street_types != FLOOR_STREET_TYPE).any()
    )
    for deviation_scale in (1.0, 0.5, 0.2):
        path = _perturb_route(scene, route, platform, deviation_scale, rng)
        mount_height = profile.mount_height
        margin = 0.05 + 3 * platform.height_noise
        is_inside_walls = has_streets or is_beside_route(scene, route, path).all()
        if is_inside_walls and _is_clear(scene, path, mount_height, margin):
            break
    else:
        deviation_scale, path, mount_height = 0.0, route, EYE_HEIGHT_M

    arc_lengths = compute_arc_lengths(path)
    distances = _sample_distances(profile, rng)
    distances = np.clip(
        distances + arc_lengths[-1] / 2 - distances[-1] * rng.uniform(0.45, 0.55),
        0,
        arc_lengths[-1],
    )
    dx, dy, dz = (
        interpolate_rows(distances + 0.4, arc_lengths, path)
        - interpolate_rows(distances - 0.4, arc_lengths, path)
    ).T
    positions = interpolate_rows(distances, arc_lengths, path) + mount_height * UP
    vibration = (
        1.0 if profile.platform == "hand" else min(profile.step_m / _FULL_VIBRATION_STEP_M, 1)
    )
    positions[:, 2] += (
        deviation_scale
        * vibration
        * platform.height_noise
        * sample_smooth_noise(rng, frame_count, 2.0).clip(-3, 3)
    )
    headings = np.arctan2(dy, dx) + profile.pan_rate * np.arange(frame_count)
    headings += np.radians(vibration * platform.yaw_noise) * sample_smooth_noise(
        rng, frame_count, 4.0
    )

    tilt_noise = [
        sample_smooth_noise(rng, frame_count, 4.0) + 0.15 * rng.normal(size=frame_count)
        for _ in range(2)
    ]
    tilts = (
        np.radians(vibration * platform.tilt_deg)
        * rng.uniform(0.4, 1.3)
        * np.column_stack(tilt_noise)
    )
    if profile.platform != "hand":
        tilts[:, 1] -= np.arctan2(dz, np.hypot(dx, dy))
    period = max(0.1, profile.step_m / rng.uniform(*platform.speed_range))
    ego_vehicle = (
        make_ego_vehicle(rng, mount_height)
        if profile.platform == "car" and rng.random() < 0.4
        else None
    )
    poses = make_level_poses(positions, headings)
    return Trajectory(poses, period * np.arange(frame_count), tilts, path, distances, ego_vehicle)


def sample_smooth_noise(rng: np.random.Generator, count: int, scale: float) -> np.ndarray:
    """Return (count,) noise of unit variance, correlated over about `scale` samples."""
    pad = int(4 * scale) + 1
    noise = gaussian_filter1d(rng.normal(size=count + 2 * pad), scale)[pad:-pad]
    return noise * np.sqrt(2 * np.sqrt(np.pi) * scale)


def _sample_distances(profile: MotionProfile, rng: np.random.Generator) -> np.ndarray:
    """Return the (T,) distance traveled in m. The speed drifts, and 20% of walks include a stop."""
    speed_factor = np.clip(
        1 + rng.uniform(0, 0.25) * sample_smooth_noise(rng, profile.frame_count, 8.0), 0.3, 1.5
    )
    if rng.random() < 0.2:
        frames_from_stop = np.abs(
            np.arange(profile.frame_count) - rng.uniform(0, profile.frame_count)
        )
        speed_factor *= np.clip((frames_from_stop - rng.uniform(1, 4)) / rng.uniform(3, 12), 0, 1)
    return profile.step_m * (np.cumsum(speed_factor) - speed_factor[0])


def _perturb_route(
    scene: Scene,
    route: np.ndarray,
    platform: Platform,
    deviation_scale: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return an (N, 3) path on the ground: `route` smoothed and offset laterally."""
    arc_lengths = compute_arc_lengths(route)
    path = interpolate_rows(np.arange(0, arc_lengths[-1], _PATH_SPACING_M), arc_lengths, route)
    smoothing_sigma = (
        deviation_scale * platform.turn_radius * rng.uniform(0.6, 1.3) / _PATH_SPACING_M
    )
    path = gaussian_filter1d(path, smoothing_sigma, axis=0, mode="nearest")

    left = compute_left_normals(path)
    clearance = scene.cast(path + UP, np.stack([left, -left])) - platform.wall_clearance
    clearance = minimum_filter1d(clearance.clip(0, 3.0), 13, axis=1)
    offset = rng.uniform(-2, 2) + rng.uniform(0, 0.8) * sample_smooth_noise(rng, len(path), 24.0)
    offset = gaussian_filter1d(
        (deviation_scale * offset).clip(-clearance[1], clearance[0]), 4.0, mode="nearest"
    )
    path += offset[:, None] * left

    drop = scene.cast(path + UP, -UP)
    path[:, 2] += gaussian_filter1d(np.where(drop < 2, 1 - drop, 0), 2.0, mode="nearest")
    return path


def _is_clear(scene: Scene, path: np.ndarray, mount_height: float, margin: float) -> bool:
    sensor = path + mount_height * UP
    test_lines = sensor + np.multiply.outer([-margin, 0, margin], UP)[:, None]
    return bool(
        has_line_of_sight(scene, test_lines[:, :-1], test_lines[:, 1:]).all()
        and (scene.cast(sensor, -UP) < mount_height + 0.5).all()
        and not scene.is_solid(sensor).any()
    )
