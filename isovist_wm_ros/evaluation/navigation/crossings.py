"""Short routes, and people who step out of hidden space and cross them.

People walk back and forth on a fixed schedule and never react, so every policy meets the same ones.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.interpolate import CubicHermiteSpline
from scipy.spatial import KDTree

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.evaluation.navigation.floor_plan import RADIUS_M, FloorPlan
from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.planning.paths import PosePath
from isovist_wm_ros.scenes.routes import RouteSampler
from isovist_wm_ros.scenes.scene import EYE_HEIGHT_M, Scene
from isovist_wm_ros.scenes.walks import Trajectory
from isovist_wm_ros.simulation.agent_classes import AGENT_CLASSES
from isovist_wm_ros.simulation.clutter import Clutter
from isovist_wm_ros.simulation.primitives import FIELD_COUNT, HALF_Z, X, Y, Z
from isovist_wm_ros.simulation.speed_profiles import plan_speed_profile

START_M, GOAL_M = 3.0, 13.0  # arc lengths of a trip; the route continues beyond both
_ROUTE_LENGTH_M = 16.5
_ROBOT_CLEARANCE_M, _PERSON_CLEARANCE_M = 0.6, 0.35
_CROSSING_RANGE_M = (START_M + 2.0, GOAL_M - 0.5)
_HIDDEN_FROM_M = (4.0, 3.0, 2.0)  # before the crossing, from where its origin cannot be seen
_ENDPOINT_RANGE_M = (2.0, 4.5)  # from the crossing
_MIN_ENDPOINT_OFFSET_M = 1.3  # from the route
_MAX_WALK_LENGTH_M = 10.0
# A person crosses the route. No speed avoids one who walks along it without reacting.
_LANE_HALF_WIDTH_M, _MAX_LENGTH_IN_LANE_M = 0.7, 2.2
_PAUSE_RANGE_S = (0.5, 3.0)
_MIN_CLUTTER_HEIGHT_M = 0.5  # curbs and grass would confine the robot and the people
_CROP_MARGIN_M = 40.0
_MAX_ROUTE_ATTEMPTS, _ATTEMPTS_PER_PERSON = 200, 8
_PERSON = next(item for item in AGENT_CLASSES if item.name == "person")


@dataclass(frozen=True)
class Pedestrian:
    path: PosePath
    profile: CubicHermiteSpline  # arc length over the seconds of one pass
    period_s: float  # of one pass and the pause after it
    phase_s: float
    primitives: np.ndarray  # (parts, 1, FIELD_COUNT) in the person's own frame

    def compute_poses(self, times: np.ndarray) -> np.ndarray:
        """Return the (T, 3) x, y and heading at `times` in s. A body is symmetric front to back."""
        pass_indices, pass_times = np.divmod(times + self.phase_s, self.period_s)
        distances = self.profile(pass_times.clip(max=self.profile.x[-1]))
        distances = np.where(pass_indices % 2, self.path.length - distances, distances)
        dx, dy = (
            self.path.interpolate_xy(distances + 0.2) - self.path.interpolate_xy(distances - 0.2)
        ).T
        return np.column_stack([self.path.interpolate_xy(distances), np.arctan2(dy, dx)])


@dataclass(frozen=True)
class CrossingEpisode:
    scene: Scene
    clutter: np.ndarray  # (N, FIELD_COUNT) static primitives
    ground_z: float
    route: PosePath
    pedestrians: list[Pedestrian]


def sample_crossing_episode(
    scene: Scene, sampler: RouteSampler, pedestrian_count: int, rng: Generator
) -> CrossingEpisode:
    """Return an episode near a random node of `sampler`. Streets get parked cars and furniture."""
    for _ in range(_MAX_ROUTE_ATTEMPTS):
        center = rng.choice(sampler.streets.nodes)
        local_scene = scene.crop(center[None, :2], _CROP_MARGIN_M)
        clutter = _sample_clutter(scene, sampler, center, rng)
        floor_plan = FloorPlan(local_scene, clutter, center)
        if not (route := _sample_route(floor_plan, rng)):
            continue
        pedestrians: list[Pedestrian] = []
        for _ in range(_ATTEMPTS_PER_PERSON * pedestrian_count + 1):
            if len(pedestrians) == pedestrian_count:
                return CrossingEpisode(local_scene, clutter, float(center[2]), route, pedestrians)
            if path := _sample_crossing_path(floor_plan, route, rng):
                pedestrians.append(_schedule_pedestrian(path, rng))
    raise InputError(
        f"{scene.name} has no level route of {_ROUTE_LENGTH_M:g} m that {pedestrian_count} "
        "pedestrians can cross from hidden space"
    )


def _sample_clutter(
    scene: Scene, sampler: RouteSampler, center: np.ndarray, rng: Generator
) -> np.ndarray:
    if sampler.is_on_free_floor:
        return np.empty((0, FIELD_COUNT))
    pose, zero = make_level_pose(center[0], center[1], center[2] + EYE_HEIGHT_M), np.zeros(1)
    standstill = Trajectory(pose[None], zero, np.zeros((1, 2)), center[None], zero)
    primitives = Clutter(scene, sampler.streets, [standstill], rng).primitives
    is_near = np.abs(primitives[:, [X, Y]] - center[:2]).max(axis=1) < 1.5 * RADIUS_M
    is_tall = primitives[:, Z] + primitives[:, HALF_Z] > center[2] + _MIN_CLUTTER_HEIGHT_M
    return primitives[is_near & is_tall]


def _sample_route(floor_plan: FloorPlan, rng: Generator) -> PosePath | None:
    positions = floor_plan.get_free_positions(_ROBOT_CLEARANCE_M)
    if not len(positions):
        return None
    start, *goals = rng.choice(positions, 9)
    goal = max(goals, key=lambda xy: np.hypot(*(xy - start)))
    path = floor_plan.find_path(np.array([start, goal]), _ROBOT_CLEARANCE_M)
    if not path or path.length < _ROUTE_LENGTH_M:
        return None
    offset_m = rng.uniform(0, path.length - _ROUTE_LENGTH_M)
    return PosePath.from_xy(path.interpolate_xy(offset_m + np.arange(0, _ROUTE_LENGTH_M, 0.1)))


def _sample_crossing_path(
    floor_plan: FloorPlan, route: PosePath, rng: Generator
) -> PosePath | None:
    """Return a path from a hidden position across `route`, or None if this attempt finds none."""
    arc_length = rng.uniform(*_CROSSING_RANGE_M)
    *viewpoints, crossing = route.interpolate_xy(arc_length - np.array([*_HIDDEN_FROM_M, 0]))
    positions = floor_plan.get_free_positions(_PERSON_CLEARANCE_M)
    ranges = np.hypot(*(positions - crossing).T)
    positions = positions[(ranges > _ENDPOINT_RANGE_M[0]) & (ranges < _ENDPOINT_RANGE_M[1])]
    route_tree = KDTree(route.positions[:, :2])
    positions = positions[route_tree.query(positions)[0] > _MIN_ENDPOINT_OFFSET_M]
    origins = positions[np.all([floor_plan.is_hidden(positions, xy) for xy in viewpoints], axis=0)]
    if not len(origins):
        return None
    origin = rng.choice(origins)
    opposite = positions[(positions - crossing) @ (origin - crossing) < 0]
    if not len(opposite):
        return None
    waypoints = np.array([origin, crossing, rng.choice(opposite)])
    path = floor_plan.find_path(waypoints, _PERSON_CLEARANCE_M)
    if not path or path.length > _MAX_WALK_LENGTH_M:
        return None
    offsets = route_tree.query(path.interpolate_xy(np.linspace(0, path.length, 100)))[0]
    return (
        path
        if path.length * np.mean(offsets < _LANE_HALF_WIDTH_M) < _MAX_LENGTH_IN_LANE_M
        else None
    )


def _schedule_pedestrian(path: PosePath, rng: Generator) -> Pedestrian:
    arc_lengths = np.linspace(0, path.length, 50)
    speeds = np.full_like(arc_lengths, rng.uniform(*_PERSON.speed_range_m_per_s))
    profile = plan_speed_profile(arc_lengths, speeds, 0 * speeds, _PERSON.acceleration_m_per_s2)
    period_s = profile.x[-1] + rng.uniform(*_PAUSE_RANGE_S)
    phase_s = rng.uniform(0, 2 * period_s)
    return Pedestrian(path, profile, period_s, phase_s, _PERSON.make_objects(rng, 1))
