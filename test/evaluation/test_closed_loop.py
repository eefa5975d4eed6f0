"""The closed loop among pedestrians: known encounters, the statistics and the command."""

import json

import numpy as np
import pytest
import shapely
from typer.testing import CliRunner

from isovist_wm_ros.cli.main import build_app
from isovist_wm_ros.evaluation.navigation import speed_sweep
from isovist_wm_ros.evaluation.navigation.closed_loop import SpeedPolicy, run_trip
from isovist_wm_ros.evaluation.navigation.crossings import (
    GOAL_M,
    START_M,
    CrossingEpisode,
    Pedestrian,
    sample_crossing_episode,
)
from isovist_wm_ros.evaluation.navigation.episodes import load_forecaster, load_route_sampler
from isovist_wm_ros.planning.paths import PosePath
from isovist_wm_ros.scenes.extrusion import build_prism_mesh
from isovist_wm_ros.scenes.free_space import has_line_of_sight
from isovist_wm_ros.scenes.procedural.interiors import make_enclosure
from isovist_wm_ros.scenes.scene import Building, Scene
from isovist_wm_ros.simulation.object_shapes import make_people
from isovist_wm_ros.simulation.primitives import FIELD_COUNT
from isovist_wm_ros.simulation.speed_profiles import plan_speed_profile


def make_corner_episode(crossing_time_s):
    """A person comes from behind a block that ends at x = 10 m, and crosses the route at 10.5 m."""
    solids = [*make_enclosure(np.array([30, 16]), 3), Building(shapely.box(0, 8.8, 10, 16), 3)]
    path, arc_lengths = PosePath.from_xy(np.array([[10.5, 13], [10.5, 3]])), np.linspace(0, 10, 50)
    profile = plan_speed_profile(arc_lengths, np.full(50, 1.4), np.zeros(50), 1.2)
    phase_s = profile.x[-1] / 2 - crossing_time_s
    person = Pedestrian(
        path, profile, 1000.0, phase_s % 2000, make_people(np.random.default_rng(0), 1)
    )
    route = PosePath.from_xy(np.array([[1.0, 8], [18, 8]]))
    scene = Scene("corner", *build_prism_mesh(solids), thread_count=1)
    return CrossingEpisode(scene, np.empty((0, FIELD_COUNT)), 0.0, route, [person])


def test_undisturbed_trip_takes_time_of_its_speed_profile():
    trip = run_trip(make_corner_episode(100), SpeedPolicy.CONSTANT, 2.0, load_forecaster("lidar"))
    assert trip[:4] == (pytest.approx((GOAL_M - START_M) / 2 + 1, abs=0.15), 0, 0, 0)


def test_recommended_speed_avoids_person_whom_constant_speed_hits():
    episode, forecaster = make_corner_episode(4.3), load_forecaster("lidar")
    constant, predictive = (
        run_trip(episode, policy, 2.0, forecaster)
        for policy in (SpeedPolicy.CONSTANT, SpeedPolicy.BOTH)
    )
    assert constant[1:4] == (1, 1, 0) and predictive[1:4] == (0, 0, 0)
    assert constant.duration_s < predictive.duration_s < 15


@pytest.mark.parametrize("source", ["procedural:1:office", "procedural:3:grid"])
def test_people_cross_route_without_passing_through_walls(source):
    episode = sample_crossing_episode(*load_route_sampler(source), 3, np.random.default_rng(0))
    assert len(episode.pedestrians) == 3
    route = shapely.LineString(episode.route.positions[:, :2])
    for person in episode.pedestrians:
        xy = person.compute_poses(np.arange(0, 40, 0.1))[:, :2]
        assert shapely.LineString(xy).distance(route) < 0.5
        assert np.hypot(*np.diff(xy, axis=0).T).max() < 0.2
        points = np.column_stack([xy, np.full(len(xy), episode.ground_z + 1)])
        assert has_line_of_sight(episode.scene, points[:-1], points[1:]).all()


@pytest.mark.parametrize(
    ("duration_s", "equal_time", "expected"), [(15, 1 / 3, 1 / 3), (30, 0.4, 0.5), (5, 0.25, 0.25)]
)
def test_ratio_uses_best_constant_speed_that_is_no_slower(duration_s, equal_time, expected):
    rows = [("constant speed", *row) for row in ((10, 4), (20, 2), (40, 3))]
    trips = [
        {"policy": policy, "max_speed": 1, "duration_s": time_s, "stationary_contact_count": 0}
        | {"collision_count": count, "frontal_collision_count": count}
        for policy, time_s, count in (*rows, ("tracks", duration_s, 1))
    ]
    summary = speed_sweep.summarize_trips([{"trips": trips}] * 3)[-1]
    assert summary["equal_time_ratio"] == pytest.approx(equal_time)
    assert summary["collision_count_ratio"] == pytest.approx(expected)
    assert summary["collision_count_ratio_ci"] == pytest.approx([expected] * 2)


def test_command_writes_trips_and_plot(tmp_path, monkeypatch):
    monkeypatch.setattr(speed_sweep, "CONSTANT_SPEEDS_M_S", (1.0, 2.0))
    monkeypatch.chdir(tmp_path)
    command = "navigate procedural:3:grid --pedestrians 1 --max-speed 2 --episodes 1 --workers 1"
    result = CliRunner().invoke(build_app(), f"{command} --json trips.json --report trips.html")
    assert result.exit_code == 0, result.exception
    summaries = json.loads((tmp_path / "trips.json").read_text())["planners"]
    assert [summary["arrived"] for summary in summaries] == [1] * 5
    assert "data:image/png" in (tmp_path / "trips.html").read_text()
