"""Simulated road users, checked against the scene's geometry by independent methods."""

from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np
import pytest
import shapely

from isovist_wm_ros.scenes import load_scene
from isovist_wm_ros.scenes.extrusion import build_city_scene, build_prism_mesh
from isovist_wm_ros.scenes.free_space import UP, has_line_of_sight
from isovist_wm_ros.scenes.routes import RouteSampler, find_walkable_streets
from isovist_wm_ros.scenes.scene import Building, Scene, Streets
from isovist_wm_ros.simulation.agent_classes import AGENT_CLASSES
from isovist_wm_ros.simulation.agent_paths import is_clear_of_clutter
from isovist_wm_ros.simulation.clutter import Clutter
from isovist_wm_ros.simulation.motion_profiles import MotionProfile, simulate_trajectory
from isovist_wm_ros.simulation.primitives import make_primitives
from isovist_wm_ros.simulation.speed_profiles import plan_speed_profile
from isovist_wm_ros.simulation.traffic import sample_traffic

FRAME_PERIOD_S = 0.1
SCENE_NAMES = ["crossroads", "arena", "procedural:3:organic", "procedural:1:office"]
CLASSES = {agent_class.name: agent_class for agent_class in AGENT_CLASSES}


def make_crossroads(street_type="tertiary"):
    """Return four blocks, 8 m from two streets along the axes."""
    blocks = [shapely.box(8 * x, 8 * y, 70 * x, 70 * y) for x in (-1, 1) for y in (-1, 1)]
    nodes = np.array([[0, 0, 0], [70, 0, 0], [0, 70, 0], [-70, 0, 0], [0, -70, 0]], float)
    streets = Streets(nodes, np.array([[0, 1], [0, 2], [0, 3], [0, 4]]), np.full(4, street_type))
    return build_city_scene("crossroads", [Building(block, 10) for block in blocks], streets)


def make_arena():
    """Return a 10 m square with a partition, all 0.3 m high and 5 cm thick, on a large floor."""
    walls = shapely.box(-5, -5, 5, 5) - shapely.box(-4.95, -4.95, 4.95, 4.95)
    walls |= shapely.box(0, -5, 0.05, 2)
    floor = Building(shapely.box(-50, -50, 50, 50), 0, -0.1)
    return Scene("arena", *build_prism_mesh([floor, Building(walls, 0.3)]))


def simulate_walks(scene, walk_count):
    """Return (walk, agents) pairs of 15 s: every second sensor is stationary."""
    scene = replace(scene, streets=find_walkable_streets(scene))
    sampler, rng, results = RouteSampler(scene.streets), np.random.default_rng(0), []
    profile = MotionProfile("car", 1.9, 0.3, 150)
    if sampler.is_on_free_floor:
        profile = MotionProfile("robot", 1.0, 0.05, 150)
    for index in range(walk_count):
        (route,) = sampler.sample_routes(rng, [profile.route_length], at_junction=True)
        walk_profile = replace(profile, step_m=profile.step_m * (index % 2))
        walk = simulate_trajectory(scene, route, walk_profile, rng)
        clutter = Clutter(scene, scene.streets, [walk], rng)
        results.append((walk, sample_traffic(scene, clutter, walk, rng)))
    return results


@cache
def simulate_scene(name):
    make_scene = {"crossroads": make_crossroads, "arena": make_arena}.get(name)
    scene = make_scene() if make_scene else load_scene(name)
    return scene, simulate_walks(scene, 12 if make_scene else 4)


def list_agents(scene_name, class_name=None):
    agents = [agent for _, agents in simulate_scene(scene_name)[1] for agent in agents]
    agents = [agent for agent in agents if class_name in (None, agent.class_name)]
    assert len(agents) >= 5
    return agents


def compute_corners(agent):
    """Return the (T, 4, 3) corners of the agent's footprint."""
    offsets = agent.size[0] * np.array([1, 1, -1, -1]) + agent.size[1] * np.array(
        [1j, -1j, -1j, 1j]
    )
    offsets = offsets / 2 * np.exp(1j * agent.headings[:, None])
    return agent.positions[:, None] + np.stack([offsets.real, offsets.imag, 0 * offsets.real], -1)


@pytest.mark.parametrize("scene_name", SCENE_NAMES)
def test_agents_stand_on_the_ground_and_never_cross_a_wall(scene_name):
    scene = simulate_scene(scene_name)[0]
    for agent in list_agents(scene_name):
        np.testing.assert_allclose(scene.cast(agent.positions + UP, -UP), 1, atol=0.05)
        height = 0.25 if agent.class_name == "person" else 0.8
        corners = compute_corners(agent) + height * UP
        assert not scene.is_solid(corners).any()
        assert has_line_of_sight(scene, corners[:-1], corners[1:]).all()
        assert has_line_of_sight(scene, corners, np.roll(corners, 1, axis=1)).all()


def test_people_stay_inside_low_walls():
    assert max(np.abs(agent.positions[:, :2]).max() for agent in list_agents("arena")) < 4.95


@pytest.mark.parametrize("scene_name", SCENE_NAMES)
def test_agents_touch_neither_each_other_nor_the_sensor(scene_name):
    for walk, agents in simulate_scene(scene_name)[1]:
        footprints = [shapely.polygons(compute_corners(agent)[..., :2]) for agent in agents]
        for first, second in combinations(footprints, 2):
            assert not shapely.intersects(first, second).any()
        for footprint in footprints:
            assert shapely.distance(footprint, shapely.points(walk.poses[:, :2, 3])).min() > 0.5


@pytest.mark.parametrize("class_name", CLASSES)
def test_agents_stop_start_and_turn(class_name):
    agents = list_agents("crossroads", class_name)
    moving_frames = [np.flatnonzero(agent.speeds > 0.5) for agent in agents]
    assert any(
        len(frames) and agent.speeds[frames[0] : frames[-1]].min(initial=1) < 1e-6
        for agent, frames in zip(agents, moving_frames, strict=True)
    )
    assert max(np.ptp(agent.headings) for agent in agents) > np.radians(80)
    assert np.mean([agent.speeds > 0.5 for agent in agents]) > 0.5


@pytest.mark.parametrize("class_name", CLASSES)
def test_motion_matches_the_speed_and_heading_within_the_class_limits(class_name):
    agent_class = CLASSES[class_name]
    for agent in list_agents("crossroads", class_name):
        velocities = agent.speeds * np.exp(1j * agent.headings)
        differences = np.diff(agent.positions[:, :2] @ [1, 1j]) / FRAME_PERIOD_S
        np.testing.assert_allclose(differences, (velocities[1:] + velocities[:-1]) / 2, atol=0.25)
        accelerations = np.abs(np.diff(agent.speeds)) / FRAME_PERIOD_S
        assert accelerations.max() <= agent_class.acceleration_m_per_s2 + 1e-6
        assert agent.speeds.max() <= 1.21 * agent_class.speed_range_m_per_s[1]


def test_vehicles_stay_on_the_road_and_people_mostly_use_the_sidewalk():
    def measure_center_line_distances(class_name):
        positions = np.vstack([agent.positions for agent in list_agents("crossroads", class_name)])
        return np.abs(positions[:, :2]).min(axis=1)

    assert measure_center_line_distances("vehicle").max() < 6.5
    assert np.median(measure_center_line_distances("person")) > 4


def test_pedestrian_streets_and_free_floor_have_only_people():
    street_agents = [
        agent for _, agents in simulate_walks(make_crossroads("pedestrian"), 2) for agent in agents
    ]
    for agents in (street_agents, list_agents("procedural:1:office")):
        assert {agent.class_name for agent in agents} == {"person"}


def test_clutter_blocks_a_path_unless_it_is_a_curb_or_overhead():
    path = np.outer(np.arange(20.0), [1, 0, 0])
    primitives = np.array(
        [
            make_primitives((10, 0.8, 2), (0.1, 0.1, 2)),  # a pole
            make_primitives((3, 0, 0), (1, 1, 0.2)),
            make_primitives((16, 0, 5), (3, 3, 3)),
        ]
    )
    is_clear = is_clear_of_clutter(primitives, path, np.array([4.4, 1.8, 1.5]))
    assert np.flatnonzero(~is_clear).tolist() == [8, 9, 10, 11, 12]
    assert is_clear_of_clutter(primitives, path, np.array([0.4, 0.6, 1.7])).all()


def test_speed_profile_is_trapezoidal_between_stops():
    arc_lengths = np.arange(41) * 0.5
    stop_durations = np.where(arc_lengths == 10, 3.0, 0)
    profile = plan_speed_profile(arc_lengths, np.full(41, 2.0), stop_durations, acceleration=1.0)
    times = [0, 1, 2, 5, 7, 10, 11, 17]
    np.testing.assert_allclose(profile(times), [0, 0.5, 2, 8, 10, 10, 10.5, 20], atol=1e-6)
    np.testing.assert_allclose(profile(times, 1), [0, 1, 2, 2, 0, 0, 1, 0], atol=1e-6)
