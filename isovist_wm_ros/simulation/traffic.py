"""People, cyclists and vehicles that stop, start and turn during a walk.

Each agent gets a route, a clear path beside it and a speed profile. Agents do not react to each
other: one that would collide with the sensor's platform or with an earlier agent is discarded.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

from isovist_wm_ros.scenes.free_space import FLOOR_STREET_TYPE
from isovist_wm_ros.scenes.roadsides import PATH_HALF_WIDTH_M, get_half_widths
from isovist_wm_ros.scenes.routes import RouteSampler, compute_arc_lengths, interpolate_rows
from isovist_wm_ros.scenes.scene import Scene, Streets
from isovist_wm_ros.scenes.walks import Trajectory
from isovist_wm_ros.simulation import agent_paths
from isovist_wm_ros.simulation.agent_classes import AGENT_CLASSES, AgentClass
from isovist_wm_ros.simulation.clutter import Clutter
from isovist_wm_ros.simulation.motion_profiles import sample_smooth_noise
from isovist_wm_ros.simulation.primitives import FIELD_COUNT, measure_object_size, place_objects
from isovist_wm_ros.simulation.speed_profiles import plan_speed_profile

MIN_MOVING_SPEED_M_PER_S = 0.5  # a slower agent is labeled as static

_MAX_ROUTE_COUNT = 100  # per agent class and walk
_MIN_PATH_POINT_COUNT = 20
_FLOOR_AREA_PER_PERSON_M2 = 25.0  # at the highest density
_ROAD_CROSSING_PROBABILITY = 0.25  # for a person
_STOP_DURATION_RANGE_S = (0.5, 4.0)
_MIN_SEPARATION_M = 0.2  # between the boxes of two agents
_CAR_SIZE_M = (4.6, 1.9, 2.0)  # of the sensor's platform
_ROBOT_SIZE_M = (0.8, 0.8, 2.0)


@dataclass(frozen=True)
class MovingBox:
    """An upright box at each of a walk's T frames, in the scene frame."""

    size: np.ndarray  # (3,) length, width and height, m
    positions: np.ndarray  # (T, 3) center of its base, m
    headings: np.ndarray  # (T,) radians


@dataclass(frozen=True)
class Agent(MovingBox):
    """A road user and its ground-truth motion."""

    speeds: np.ndarray  # (T,) m/s
    class_name: str
    primitives: np.ndarray  # (parts, 1, FIELD_COUNT) in its own frame


@dataclass(frozen=True)
class _Route:
    points: np.ndarray  # (N, 3) polyline on the ground; the agent passes its midpoint
    left_offsets_m: np.ndarray  # (N,) from `points` to the agent's path
    speed_m_per_s: float


def sample_traffic(scene: Scene, clutter: Clutter, walk: Trajectory, rng: Generator) -> list[Agent]:
    """Return the agents near `walk`, at a random density."""
    density, platform = rng.uniform(0.2, 1.0), _make_platform_box(walk)
    agents: list[Agent] = []
    for agent_class in AGENT_CLASSES:
        streets = _select_streets(clutter.streets, walk, agent_class)
        if not len(streets.edges):
            continue
        for route in (
            *_sample_adjacent_routes(walk, agent_class, density, rng),
            *_sample_street_routes(streets, clutter, walk, agent_class, density, rng),
        ):
            agent = _simulate_agent(scene, clutter, walk, agent_class, route, rng)
            if agent and not any(_are_colliding(agent, other) for other in (platform, *agents)):
                agents.append(agent)
    return agents


def place_agents(agents: list[Agent], frame: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the stopped and the moving agents at `frame`, as (N, FIELD_COUNT) primitives."""
    stopped, moving = [np.empty((0, FIELD_COUNT))], [np.empty((0, FIELD_COUNT))]
    for agent in agents:
        group = moving if agent.speeds[frame] > MIN_MOVING_SPEED_M_PER_S else stopped
        group.append(
            place_objects(agent.primitives, agent.positions[frame, None], agent.headings[frame])
        )
    return np.vstack(stopped), np.vstack(moving)


def _compute_mean_speed(walk: Trajectory) -> float:
    return float(np.ptp(walk.arc_lengths) / np.ptp(walk.times))


def _make_platform_box(walk: Trajectory) -> MovingBox:
    is_car = walk.ego_vehicle is not None or _compute_mean_speed(walk) > 2.5
    positions = interpolate_rows(
        walk.arc_lengths, compute_arc_lengths(walk.ground_path), walk.ground_path
    )
    headings = np.arctan2(walk.poses[:, 1, 0], walk.poses[:, 0, 0])
    return MovingBox(np.array(_CAR_SIZE_M if is_car else _ROBOT_SIZE_M), positions, headings)


def _select_streets(streets: Streets, walk: Trajectory, agent_class: AgentClass) -> Streets:
    distances = KDTree(walk.poses[:, :3, 3]).query(streets.nodes)[0]
    is_selected = (distances[streets.edges] < agent_class.max_range_m).all(axis=1)
    if agent_class.uses_roads:
        is_selected &= get_half_widths(streets.street_types) > PATH_HALF_WIDTH_M
    return streets.select(is_selected)


def _compute_route_length(walk: Trajectory, agent_class: AgentClass, speed_m_per_s: float) -> float:
    """Return the meters that last for the whole walk, as far as the selected streets allow."""
    return min(speed_m_per_s * (2 * np.ptp(walk.times) + 8), 1.6 * agent_class.max_range_m)


def _sample_street_routes(
    streets: Streets,
    clutter: Clutter,
    walk: Trajectory,
    agent_class: AgentClass,
    density: float,
    rng: Generator,
) -> Iterator[_Route]:
    """Yield routes across free floor, or on the right side of random streets."""
    sampler = RouteSampler(streets)
    if (streets.street_types == FLOOR_STREET_TYPE).all():
        max_count = len(streets.nodes) * streets.lengths.min() ** 2 / _FLOOR_AREA_PER_PERSON_M2
    else:
        max_count = sampler.length / agent_class.street_length_per_agent_m
    for _ in range(min(rng.poisson(density * max_count), _MAX_ROUTE_COUNT)):
        speed = rng.uniform(*agent_class.speed_range_m_per_s)
        (points,) = sampler.sample_routes(rng, [_compute_route_length(walk, agent_class, speed)])
        points = agent_paths.resample_path(points, agent_class.point_spacing_m)
        offsets = np.zeros(len(points))
        if not sampler.is_on_free_floor:
            offsets = _sample_street_offsets(points, clutter, agent_class, rng)
        yield _Route(points, offsets, speed)


def _sample_street_offsets(
    center_line: np.ndarray, clutter: Clutter, agent_class: AgentClass, rng: Generator
) -> np.ndarray:
    """Return (N,) leftward offsets in meters from an (N, 3) center line to a lane or sidewalk."""
    half_widths = -clutter.roadsides.measure_curb_distance(center_line[:, :2])
    half_widths = gaussian_filter1d(half_widths, 3.0 / agent_class.point_spacing_m, mode="nearest")
    offsets = half_widths + rng.uniform(*agent_class.curb_offset_range_m)
    offsets = -np.maximum(offsets, np.minimum(half_widths / 2, 1.6))
    if not agent_class.uses_roads:
        offsets *= rng.choice([-1, 1])
        if rng.random() < _ROAD_CROSSING_PROBABILITY:
            offsets[int(len(offsets) * rng.uniform(0.4, 0.6)) :] *= -1
    return offsets


def _sample_adjacent_routes(
    walk: Trajectory, agent_class: AgentClass, density: float, rng: Generator
) -> Iterator[_Route]:
    """Yield routes on or beside the sensor's own: leading, following, overtaking and oncoming."""
    arc_lengths = compute_arc_lengths(walk.ground_path)
    for _ in range(rng.poisson(6 * density)):
        lane = rng.choice([-1, 0, 1])
        is_oncoming = lane != 0 and rng.random() < 0.5
        speed = rng.uniform(*agent_class.speed_range_m_per_s)
        if lane == 0:
            speed = _compute_mean_speed(walk) * rng.normal(1, 0.1)
            speed = float(np.clip(speed, *agent_class.speed_range_m_per_s))
        midpoint = rng.choice(walk.arc_lengths) + rng.uniform(-0.3, 0.3) * agent_class.max_range_m
        half_length = _compute_route_length(walk, agent_class, speed) / 2
        distances = midpoint + np.arange(-half_length, half_length, agent_class.point_spacing_m)
        distances = distances[(distances >= 0) & (distances <= arc_lengths[-1])]
        offset = agent_class.lane_width_m * (lane + rng.normal(0, 0.1))
        if len(distances) >= _MIN_PATH_POINT_COUNT:
            points = interpolate_rows(distances, arc_lengths, walk.ground_path)
            yield _Route(points[:: -1 if is_oncoming else 1], np.full(len(points), offset), speed)


def _simulate_agent(
    scene: Scene,
    clutter: Clutter,
    walk: Trajectory,
    agent_class: AgentClass,
    route: _Route,
    rng: Generator,
) -> Agent | None:
    """Return an agent that follows `route`, or None if too little of the route is clear."""
    primitives = agent_class.make_objects(rng, 1)
    size = measure_object_size(primitives[:, 0])
    path = _find_clear_path(scene, clutter, agent_class, route, size)
    if len(path) < _MIN_PATH_POINT_COUNT:
        return None
    arc_lengths, headings = compute_arc_lengths(path), agent_paths.compute_headings(path)

    curvatures = np.abs(np.gradient(headings, arc_lengths)).clip(1e-6)
    speed_noise = sample_smooth_noise(rng, len(path), 30.0).clip(-2, 2)
    speed_limits = np.minimum(
        route.speed_m_per_s * (1 + 0.1 * speed_noise),
        np.sqrt(agent_class.acceleration_m_per_s2 / curvatures),
    )
    stop_indices = np.arange(2, len(path) - 2, 2)
    stop_probability = 2 * agent_class.point_spacing_m / agent_class.stop_spacing_m
    stop_indices = stop_indices[rng.random(len(stop_indices)) < stop_probability]
    stop_durations = np.zeros(len(path))
    stop_durations[stop_indices] = rng.uniform(*_STOP_DURATION_RANGE_S, len(stop_indices))
    profile = plan_speed_profile(
        arc_lengths, speed_limits, stop_durations, agent_class.acceleration_m_per_s2
    )

    # The agent is on the middle of its path at a frame at which the sensor is likely to be near.
    sensor_distances = np.linalg.norm(walk.poses[:, :3, 3] - path[len(path) // 2], axis=1)
    weights = np.exp((sensor_distances.min() - sensor_distances) / 15.0)
    encounter_time = rng.choice(walk.times, p=weights / weights.sum())
    times = walk.times - encounter_time + rng.uniform(0.3, 0.7) * profile.x[-1]
    times = times.clip(0, profile.x[-1])
    distances = profile(times)
    return Agent(
        size,
        interpolate_rows(distances, arc_lengths, path),
        np.interp(distances, arc_lengths, headings),
        profile(times, 1).clip(0),
        agent_class.name,
        primitives,
    )


def _find_clear_path(
    scene: Scene, clutter: Clutter, agent_class: AgentClass, route: _Route, size: np.ndarray
) -> np.ndarray:
    """Return the longest (N, 3) section of the path beside `route` that a box of `size` fits."""
    spacing_m, turn_radius_m = agent_class.point_spacing_m, agent_class.turn_radius_m
    path = agent_paths.offset_path(route.points, route.left_offsets_m)
    path = agent_paths.smooth_path(scene, path, size[1] / 2, turn_radius_m, spacing_m)
    turn_angles = np.abs(np.gradient(agent_paths.compute_headings(path)))
    is_clear = turn_angles < 2 * spacing_m / turn_radius_m
    is_clear &= agent_paths.is_clear_of_scene(scene, path, size)
    is_clear &= agent_paths.is_clear_of_clutter(clutter.primitives, path, size)
    if agent_class.uses_roads:
        is_clear &= clutter.roadsides.measure_curb_distance(path[:, :2]) < 0
    blocked_indices = np.flatnonzero(~np.pad(is_clear, 1))
    section_index = np.diff(blocked_indices).argmax()
    path = path[blocked_indices[section_index] : blocked_indices[section_index + 1] - 1]

    # A section can be clear because all of it is behind a wall, as seen from the route.
    midpoint = path[len(path) // 2 :][:1]
    return path if agent_paths.is_beside_route(scene, route.points, midpoint).all() else path[:0]


def _are_colliding(first: MovingBox, second: MovingBox) -> bool:
    """Return whether the boxes overlap at any frame, by the separating axis theorem."""
    offsets = second.positions - first.positions
    is_overlapping = np.linalg.norm(offsets, axis=1) < (first.size + second.size)[:2].sum() / 2 + 1
    if not is_overlapping.any():
        return False
    is_overlapping &= (offsets[:, 2] < first.size[2]) & (-offsets[:, 2] < second.size[2])
    angles = second.headings - first.headings
    cos, sin = np.abs(np.cos(angles)), np.abs(np.sin(angles))
    for box, other in ((first, second), (second, first)):
        local_offsets = (offsets[:, 0] + 1j * offsets[:, 1]) * np.exp(-1j * box.headings)
        length = box.size[0] + cos * other.size[0] + sin * other.size[1]
        width = box.size[1] + sin * other.size[0] + cos * other.size[1]
        is_overlapping &= np.abs(local_offsets.real) < length / 2 + _MIN_SEPARATION_M
        is_overlapping &= np.abs(local_offsets.imag) < width / 2 + _MIN_SEPARATION_M
    return bool(is_overlapping.any())
