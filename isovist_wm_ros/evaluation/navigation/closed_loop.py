"""One trip of an acceleration-limited robot whose speed comes from its simulated LiDAR alone."""

from collections import Counter
from collections.abc import Callable
from copy import copy
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from isovist_wm_ros.evaluation.navigation.crossings import GOAL_M, START_M, CrossingEpisode
from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.isovist.scan_conversion import ScanConverter
from isovist_wm_ros.mapping import MapSettings
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.planning.obstacles import build_obstacle_tree
from isovist_wm_ros.planning.occlusion import PERSON_RADIUS_M
from isovist_wm_ros.planning.paths import PosePath, transform_xy
from isovist_wm_ros.planning.settings import PlanningSettings
from isovist_wm_ros.planning.speed import (
    SpeedReason,
    compute_obstacle_speed,
    sample_lookahead_distances,
)
from isovist_wm_ros.runtime.world_model import WorldModel
from isovist_wm_ros.sensing.messages import SECOND_NS
from isovist_wm_ros.simulation.primitives import intersect_rays, place_objects

SCAN_PERIOD_S = 0.1  # also the delay from a scan to its command
TIMEOUT_S = 60.0
ACCELERATION_M_S2 = 1.0
MIN_MOVING_SPEED_M_S = 0.1  # a contact at a lower speed is not the robot's collision
ROBOT = PlanningSettings(robot_radius=0.3)
_MAP = MapSettings(size=20.0, robot_height=0.8)
_SENSOR_HEIGHT_M, _MIN_RANGE_M, _RANGE_NOISE_M = 0.5, 0.3, 0.02
_BEAMS = Grid(16, 450, row_edges=tuple(np.radians(np.linspace(16, -16, 17)))).directions.reshape(
    -1, 3
)
_APPROACH_SCAN_COUNT = 12  # on the way to the start, so that the blind ring has been seen

# From a time in s, `world_from_base` and (N, 3) sensor points, to a speed in m/s and its reason.
Controller = Callable[[float, Pose, np.ndarray], tuple[float, SpeedReason]]


class SpeedPolicy(Enum):
    """Every policy brakes for an obstacle on its path."""

    CONSTANT = "constant speed"
    OCCLUSIONS = "occlusions"
    TRACKS = "tracks"
    BOTH = "occlusions and tracks"


class Trip(NamedTuple):
    duration_s: float  # TIMEOUT_S if the robot did not arrive
    collision_count: int  # contacts that begin while the robot moves
    frontal_collision_count: int  # those of them with a person ahead of the robot's center
    stationary_contact_count: int
    reason_counts: dict[str, int]  # of the scans, by what limited the speed


def run_trip(
    episode: CrossingEpisode, policy: SpeedPolicy, max_speed: float, forecaster: Forecaster
) -> Trip:
    """Drive from rest at START_M to GOAL_M. A person who touches the robot walks on through it."""
    settings, rng = ROBOT.replace(max_speed=max_speed), np.random.default_rng(0)
    compute_speed = (
        _make_reactive_controller(episode.route, settings)
        if policy is SpeedPolicy.CONSTANT
        else _make_predictive_controller(episode.route, settings, policy, forecaster)
    )
    times = SCAN_PERIOD_S * np.arange(-_APPROACH_SCAN_COUNT, round(TIMEOUT_S / SCAN_PERIOD_S) + 1)
    person_poses = np.stack([person.compute_poses(times) for person in episode.pedestrians], axis=1)
    bodies = np.concatenate([person.primitives for person in episode.pedestrians], axis=1)
    was_touching = np.zeros(len(episode.pedestrians), bool)
    collision_count = frontal_count = stationary_count = 0
    reason_counts: Counter[str] = Counter()
    speed = command = progress_m = 0.0
    for index, (time_s, poses) in enumerate(zip(times, person_poses, strict=True)):
        if index <= _APPROACH_SCAN_COUNT:
            progress_m = START_M * index / _APPROACH_SCAN_COUNT
        behind, xy, ahead = episode.route.interpolate_xy(progress_m + np.array([-0.2, 0, 0.2]))
        base = make_level_pose(xy[0], xy[1], episode.ground_z, np.arctan2(*(ahead - behind)[::-1]))
        offsets = poses[:, :2] - xy
        is_touching = np.hypot(*offsets.T) < settings.robot_radius + PERSON_RADIUS_M
        is_new, was_touching = is_touching & ~was_touching, is_touching
        if index > _APPROACH_SCAN_COUNT and speed >= MIN_MOVING_SPEED_M_S:
            collision_count += int(is_new.sum())
            frontal_count += int(is_new[offsets @ base[:2, 0] > 0].sum())
        elif index > _APPROACH_SCAN_COUNT:
            stationary_count += int(is_new.sum())
        if progress_m >= GOAL_M:
            break

        positions = np.column_stack([poses[:, :2], np.full(len(poses), episode.ground_z)])
        points = _simulate_scan(episode, base, place_objects(bodies, positions, poses[:, 2]), rng)
        previous_command, (command, reason) = command, compute_speed(time_s, base, points)
        if index >= _APPROACH_SCAN_COUNT:
            reason_counts[reason.value] += 1
            limits = -settings.deceleration * SCAN_PERIOD_S, ACCELERATION_M_S2 * SCAN_PERIOD_S
            change = float(np.clip(previous_command - speed, *limits))
            progress_m, speed = progress_m + (speed + change / 2) * SCAN_PERIOD_S, speed + change
    return Trip(
        float(time_s), collision_count, frontal_count, stationary_count, dict(reason_counts)
    )


def _simulate_scan(
    episode: CrossingEpisode, world_from_base: Pose, people: np.ndarray, rng: Generator
) -> np.ndarray:
    """Return the (N, 3) returns of an instantaneous sweep, in the sensor's frame."""
    origin = world_from_base[:3, 3] + (0, 0, _SENSOR_HEIGHT_M)
    rays = _BEAMS @ world_from_base[:3, :3].T.astype(np.float32)
    ranges, primitives = episode.scene.cast(origin, rays), np.vstack([episode.clutter, people])
    seed = int(rng.integers(2**31))
    intersect_rays(primitives, origin, 0 * rays, rays, ranges, np.empty_like(ranges), seed)
    ranges += _RANGE_NOISE_M * rng.standard_normal(len(ranges), np.float32)
    is_return = np.isfinite(ranges) & (ranges > _MIN_RANGE_M)
    return _BEAMS.compress(is_return, axis=0) * ranges[is_return, None]


def _make_reactive_controller(route: PosePath, settings: PlanningSettings) -> Controller:
    """Return a controller that brakes for the current scan's returns, as a collision monitor."""
    distances, progress_m = sample_lookahead_distances(settings, _MAP.size / 2), 0.0
    max_range_m = distances[-1] + settings.robot_radius

    def compute_speed(_: float, base: Pose, points: np.ndarray) -> tuple[float, SpeedReason]:
        nonlocal progress_m
        progress_m = route.project_point(base[:2, 3], progress_m)[0]
        x, y, z = points.T
        is_obstacle = (z + _SENSOR_HEIGHT_M > _MAP.step_height) & (x * x + y * y < max_range_m**2)
        is_obstacle &= z + _SENSOR_HEIGHT_M < _MAP.robot_height
        tree = build_obstacle_tree(transform_xy(points[is_obstacle, :2], base))
        speed = compute_obstacle_speed(settings, route.interpolate_xy(progress_m + distances), tree)
        if speed < settings.max_speed:
            return speed, SpeedReason.OBSTACLE
        return settings.max_speed, SpeedReason.MAX_SPEED

    return compute_speed


def _make_predictive_controller(
    route: PosePath, settings: PlanningSettings, policy: SpeedPolicy, forecaster: Forecaster
) -> Controller:
    """Return a controller that follows the predictor's recommended speed."""
    if policy is SpeedPolicy.TRACKS:
        settings = settings.replace(pedestrian_speed=0.0)
    forecaster = copy(forecaster)
    forecaster.use_keyframes = forecaster.use_latent_map = False  # the speed reads neither
    world_model = WorldModel(forecaster, _MAP, planning_settings=settings)
    converter = ScanConverter(forecaster.grid)

    def compute_speed(time_s: float, base: Pose, points: np.ndarray) -> tuple[float, SpeedReason]:
        sensor, depth = (
            base @ make_level_pose(0, 0, _SENSOR_HEIGHT_M),
            converter.convert(points, np.eye(3)),
        )
        world_model.observe(IsovistFrame(round(time_s * SECOND_NS), "odom", sensor, base, depth))
        world_model.update_map()
        world_model.motion.set_plan(route, "", time_s)
        tracks = () if policy is SpeedPolicy.OCCLUSIONS else None
        return world_model.recommend_speed(time_s, tracks)[:2]

    return compute_speed
