import numpy as np
import pytest
import shapely
from known_answers import OracleForecaster, build_grid_town
from scipy.sparse import dok_array
from scipy.sparse.csgraph import dijkstra

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.evaluation.navigation.agent import (
    CELL_SIZE_M,
    CostPolicy,
    build_episode,
    run_episode,
    sample_episode,
)
from isovist_wm_ros.mapping.window import UNKNOWN, MapWindow
from isovist_wm_ros.planning.grid_search import GridSearch, compute_path_length
from isovist_wm_ros.scenes import Building, build_city_scene

START, GOAL = np.array([0.0, 0, 0]), np.array([120.0, 0, 0])


def build_town(*footprints):
    return build_city_scene("town", [Building(shape, 15.0) for shape in footprints], None)


def test_repeated_searches_find_minimum_cost_path():
    rng, shape = np.random.default_rng(0), (14, 17)
    start, goal = np.array([2, 2]), np.array([11, 14])
    search, costs = GridSearch(shape, goal), np.ones(shape)
    for _ in range(10):
        changed = rng.random(shape) < 0.3
        costs[changed] = rng.choice([1, 3, 40, np.inf], changed.sum(), p=[0.4, 0.3, 0.2, 0.1])
        graph = dok_array((costs.size, costs.size))
        for y, x, dy, dx in np.ndindex(shape[0] - 2, shape[1] - 2, 3, 3):
            (y, x), (next_y, next_x) = (y + 1, x + 1), (y + dy, x + dx)
            if (dy, dx) != (1, 1) and (
                dy == 1 or dx == 1 or costs[y, next_x] + costs[next_y, x] < np.inf
            ):
                graph[y * 17 + x, next_y * 17 + next_x] = costs[next_y, next_x] * np.hypot(
                    dy - 1, dx - 1
                )
        expected_cost = dijkstra(graph.tocsr(), indices=2 * 17 + 2)[11 * 17 + 14]
        path = search.find_path(costs, start)
        steps = None if path is None else np.linalg.norm(np.diff(path, axis=0), axis=1)
        actual_cost = np.inf if path is None else steps @ costs[tuple(path[1:].T)]
        assert actual_cost == pytest.approx(expected_cost)


def test_unobstructed_goal_has_no_detour():
    scene = build_town(shapely.box(40, 10, 80, 30))
    result = run_episode(
        scene, build_episode(scene, START, GOAL), CostPolicy(), OracleForecaster(scene)
    )
    assert result == {"length": pytest.approx(120), "arrived": True, "collisions": 0}


def test_accurate_prediction_avoids_unobserved_dead_end():
    block = shapely.box(10, -40, 60, 30)
    bent_alley = (
        shapely.box(0, -4, 40, 4) | shapely.box(32, -30, 40, 4) | shapely.box(32, -30, 54, -22)
    )
    scene = build_town(block - bent_alley)
    episode = build_episode(scene, START, GOAL)
    without_prediction, with_prediction = (
        run_episode(scene, episode, p, OracleForecaster(scene))
        for p in (CostPolicy(), CostPolicy(25, True))
    )
    shortest = CELL_SIZE_M * compute_path_length(episode.shortest_path)
    assert without_prediction["arrived"] and without_prediction["length"] > 1.4 * shortest
    assert with_prediction["arrived"] and with_prediction["length"] < 1.25 * shortest


@pytest.mark.parametrize("seed", range(3))
def test_inaccurate_prediction_causes_no_collision(seed):
    scene = build_grid_town()
    inaccurate_forecaster = OracleForecaster(scene)
    inaccurate_forecaster.occupancy = lambda xy: 1 - inaccurate_forecaster.predict_occupancy(xy)
    episode = sample_episode(scene, scene.streets.nodes, np.random.default_rng(seed))
    assert (
        98
        <= CELL_SIZE_M * np.linalg.norm(episode.shortest_path[-1] - episode.shortest_path[0])
        <= 302
    )
    result = run_episode(scene, episode, CostPolicy(10, True), inaccurate_forecaster)
    assert result["arrived"] and result["collisions"] == 0
    assert result["length"] >= CELL_SIZE_M * compute_path_length(episode.shortest_path) - 1e-6


def test_unstable_prediction_does_not_cause_oscillation():
    scene = build_town(shapely.box(20, -30, 40, 30))
    unstable_forecaster, observed_y = OracleForecaster(scene), []
    unstable_forecaster.observe = lambda depth, pose: observed_y.append(pose[1, 3])
    unstable_forecaster.occupancy = lambda xy: (
        1.0 * ((xy[:, 1] > 0) == (observed_y[-1] > 0))
    )  # predicts the agent's current side as solid
    assert run_episode(
        scene, build_episode(scene, START, GOAL), CostPolicy(25, True), unstable_forecaster
    )["arrived"]


def test_agent_bypasses_cells_that_stay_unknown_when_adjacent(monkeypatch):
    scene, get_occupancy = build_town(shapely.box(40, 50, 80, 70)), MapWindow.get_occupancy

    def hide_band(window, xy):
        return np.where(
            (np.abs(xy - (61, 0)) < (1, 20)).all(axis=-1), UNKNOWN, get_occupancy(window, xy)
        )

    monkeypatch.setattr(MapWindow, "get_occupancy", hide_band)
    assert run_episode(
        scene, build_episode(scene, START, GOAL), CostPolicy(), OracleForecaster(scene)
    )["arrived"]


def test_collisions_are_counted_against_mesh():
    scene = build_town(shapely.box(50, -20, 51, 20))
    episode, scene_without_wall = (
        build_episode(scene, START, GOAL),
        build_town(shapely.box(0, 50, 9, 60)),
    )
    scene.isovist = scene_without_wall.isovist
    assert run_episode(scene, episode, CostPolicy(), OracleForecaster(scene))["collisions"] > 0


def test_disconnected_or_small_scene_and_invalid_cost_are_refused():
    scene = build_town(shapely.box(110, -10, 130, 10) - shapely.box(114, -6, 126, 6))
    assert build_episode(scene, START, GOAL) is None
    with pytest.raises(InputError, match="100 m to 300 m"):
        sample_episode(scene, np.array([START, START + 5]), np.random.default_rng(0))
    with pytest.raises(InputError, match="cost"):
        CostPolicy(0.5)
