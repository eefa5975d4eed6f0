"""A simulated agent without a prior map, which observes, plans and moves toward a goal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.ndimage import label, maximum_filter

from isovist_wm_ros.errors import InputError, SettingsError
from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.mapping import FREE, OCCUPIED, UNKNOWN, MapSettings, ObservedMap
from isovist_wm_ros.planning.grid_search import GridSearch, compute_path_length
from isovist_wm_ros.planning.local_map import PRIOR_SOLID_PROBABILITY, compute_solid_penalty
from isovist_wm_ros.scenes.free_space import has_line_of_sight
from isovist_wm_ros.scenes.scene import EYE_HEIGHT_M, Scene

if TYPE_CHECKING:
    from isovist_wm_ros.model import Forecaster

CELL_SIZE_M = 2.0
MIN_GOAL_DISTANCE_M, MAX_GOAL_DISTANCE_M = 100.0, 300.0  # Euclidean
GRID_MARGIN_M = 120.0  # around the bounding box of the start and the goal
STEP_LENGTH_M = 5.0  # between observations
PREDICTION_RADIUS_M = 90.0
MAX_PATH_RATIO = 8.0  # the step limit, as a multiple of the shortest path's length
_MAP_SETTINGS = MapSettings(resolution=CELL_SIZE_M, size=200.0)
_SAMPLES_PER_CELL = 4  # of the ground truth, along each axis
_MAX_SAMPLING_ATTEMPTS = 50


@dataclass(frozen=True)
class CostPolicy:
    """The cost per meter of an unobserved cell. An observed free cell costs 1."""

    cost: float = 1.0
    uses_prediction: bool = False  # if set, `cost` applies at a solid probability of 1

    def __post_init__(self) -> None:
        if not 1 <= self.cost <= 1e6:
            raise SettingsError(f"a cost must be in [1, 1000000], got {self.cost}")

    @property
    def name(self) -> str:
        if self.uses_prediction:
            return f"predicted, solid costs {self.cost:g}"
        return "unknown is free" if self.cost == 1 else f"unknown costs {self.cost:g}"

    def compute_costs(self, occupancy: np.ndarray, solid_probability: np.ndarray) -> np.ndarray:
        """Return each cell's cost, which is +inf only for an observed obstacle.

        `solid_probability` is NaN where there is no prediction.
        """
        probability = np.ones(occupancy.shape)
        if self.uses_prediction:
            probability = np.nan_to_num(solid_probability, nan=PRIOR_SOLID_PROBABILITY)
        costs = 1 + (self.cost - 1) * compute_solid_penalty(probability)
        costs[occupancy == FREE], costs[occupancy == OCCUPIED] = 1.0, np.inf
        return costs


@dataclass(frozen=True)
class NavigationEpisode:
    """A start and a goal on a grid over a level part of a scene. Cells are (y, x) indices."""

    origin_cell: np.ndarray  # the grid's minimum corner in the world frame, in cells
    ground_z: float
    is_blocked: np.ndarray  # (rows, cols) ground truth, which the agent does not use
    shortest_path: np.ndarray  # (N, 2) cells from the start to the goal

    def to_world_xy(self, cells: np.ndarray) -> np.ndarray:
        """Return the centers of (..., 2) `cells` in the world frame, in meters."""
        return (cells + self.origin_cell + 0.5)[..., ::-1] * CELL_SIZE_M


@dataclass(frozen=True)
class AgentState:
    """The agent after one step. The next step modifies the list and the arrays in place."""

    trajectory: list[np.ndarray]  # the cells visited
    planned_path: np.ndarray  # (N, 2) remaining cells
    occupancy: np.ndarray  # (rows, cols) FREE, OCCUPIED or UNKNOWN
    solid_probability: np.ndarray  # (rows, cols); NaN where there is no prediction


def sample_episode(
    scene: Scene, positions: np.ndarray, rng: np.random.Generator
) -> NavigationEpisode:
    """Return an episode between two connected points of the (N, 3) ground `positions`."""
    for _ in range(_MAX_SAMPLING_ATTEMPTS):
        start = rng.choice(positions)
        distances = np.linalg.norm(positions[:, :2] - start[:2], axis=1)
        goals = positions[(distances >= MIN_GOAL_DISTANCE_M) & (distances <= MAX_GOAL_DISTANCE_M)]
        if len(goals) and (episode := build_episode(scene, start, rng.choice(goals))):
            return episode
    raise InputError(
        f"{scene.name} has no two connected street positions "
        f"{MIN_GOAL_DISTANCE_M:g} m to {MAX_GOAL_DISTANCE_M:g} m apart"
    )


def build_episode(scene: Scene, start: np.ndarray, goal: np.ndarray) -> NavigationEpisode | None:
    """Return the episode between two ground positions, or None if they are not connected."""
    endpoints = np.floor(np.array([start, goal])[:, 1::-1] / CELL_SIZE_M).astype(int)
    margin_cells = round(GRID_MARGIN_M / CELL_SIZE_M)
    origin_cell = endpoints.min(axis=0) - margin_cells
    shape = endpoints.max(axis=0) + margin_cells + 1 - origin_cell
    endpoints -= origin_cell

    offsets = np.indices(shape * _SAMPLES_PER_CELL + 1) / _SAMPLES_PER_CELL
    y, x = (offsets + origin_cell[:, None, None]) * CELL_SIZE_M
    is_solid = scene.is_solid(np.stack([x, y, np.full(x.shape, start[2] + EYE_HEIGHT_M)], axis=-1))

    def find_blocked_cells(margin_samples: int) -> np.ndarray:
        centers = np.s_[_SAMPLES_PER_CELL // 2 :: _SAMPLES_PER_CELL]
        dilated = maximum_filter(is_solid, _SAMPLES_PER_CELL + 1 + 2 * margin_samples)
        return dilated[centers, centers]

    # A gap with centimeters of clearance may be closed in the agent's map, so require a margin.
    components = label(~find_blocked_cells(1)[1:-1, 1:-1])[0][tuple(endpoints.T - 1)]
    if not components[0] == components[1] > 0:
        return None
    is_blocked = find_blocked_cells(0)
    shortest_path = _find_shortest_path(is_blocked, *endpoints)
    return NavigationEpisode(origin_cell, float(start[2]), is_blocked, shortest_path)


def simulate_agent(
    scene: Scene, episode: NavigationEpisode, policy: CostPolicy, forecaster: Forecaster
) -> Iterator[AgentState]:
    """Yield the state after each step, until the goal, the step limit or a failure to plan.

    The agent enters only cells that it has observed to be free.
    """
    grid = forecaster.grid if policy.uses_prediction else Grid()
    shape = episode.is_blocked.shape
    observed_map, search = ObservedMap(_MAP_SETTINGS), GridSearch(shape, episode.shortest_path[-1])
    occupancy, solid_probability = np.full(shape, UNKNOWN, np.int8), np.full(shape, np.nan)
    xy = episode.to_world_xy(np.moveaxis(np.indices(shape), 0, -1))
    was_traversed, was_adjacent = np.zeros((2, *shape), bool)
    trajectory, heading = [episode.shortest_path[0]], 0.0
    observed_positions: set[tuple[float, float]] = set()
    forecaster.reset()
    max_length_m = MAX_PATH_RATIO * compute_path_length(episode.shortest_path) * CELL_SIZE_M
    for _ in range(int(max_length_m / STEP_LENGTH_M)):
        x, y = episode.to_world_xy(trajectory[-1])
        pose = make_level_pose(x, y, episode.ground_z + EYE_HEIGHT_M, heading)
        depth = scene.isovist(grid, pose)
        observed_map.update(grid, depth, pose, episode.ground_z)
        window = observed_map.get_window(make_level_pose(x, y, episode.ground_z))
        region = _get_neighborhood(trajectory[-1], _MAP_SETTINGS.window_cell_count // 2 - 1)
        # Traversed cells stay free, so that the agent can always backtrack.
        occupancy[region] = np.where(was_traversed[region], FREE, window.get_occupancy(xy[region]))

        # A repeated observation adds no information, and an unstable prediction could make the
        # agent oscillate indefinitely.
        if policy.uses_prediction and (x, y) not in observed_positions:
            observed_positions.add((x, y))
            forecaster.observe(depth, pose)
            is_predicted = np.linalg.norm(xy[region] - (x, y), axis=-1) <= PREDICTION_RADIUS_M
            is_predicted &= occupancy[region] == UNKNOWN
            solid_probability[region][is_predicted] = forecaster.occupancy(xy[region][is_predicted])

        costs = policy.compute_costs(occupancy, solid_probability)
        # Block cells that stay unknown from an adjacent cell, or the agent would keep returning.
        was_adjacent[_get_neighborhood(trajectory[-1], 1)] = True
        costs[was_adjacent & (occupancy == UNKNOWN)] = np.inf
        path = search.find_path(costs, trajectory[-1])
        if path is None:
            return
        move_count = _count_safe_moves(path, occupancy)
        for rows, cols in (np.transpose(move) for move in pairwise(path[: move_count + 1])):
            was_traversed[np.ix_(rows, cols)] = True
        trajectory += list(path[1 : move_count + 1])
        yield AgentState(trajectory, path[move_count:], occupancy, solid_probability)
        if move_count == len(path) - 1:
            return
        heading = np.arctan2(*(path[move_count] - path[0]))


def run_episode(
    scene: Scene, episode: NavigationEpisode, policy: CostPolicy, forecaster: Forecaster
) -> dict[str, Any]:
    """Return the path length in meters, whether the agent arrived, and its collision count.

    If it did not arrive, the length includes the shortest path from its last cell to the goal.
    """
    trajectory = [episode.shortest_path[0]]
    for state in simulate_agent(scene, episode, policy, forecaster):
        trajectory = state.trajectory
    cells, goal = np.array(trajectory), episode.shortest_path[-1]
    remaining_path = _find_shortest_path(episode.is_blocked, cells[-1], goal)
    heights = np.full(len(cells), episode.ground_z + EYE_HEIGHT_M)
    positions = np.column_stack([episode.to_world_xy(cells), heights])
    return {
        "length": CELL_SIZE_M * (compute_path_length(cells) + compute_path_length(remaining_path)),
        "arrived": bool((cells[-1] == goal).all()),
        "collisions": int(np.sum(~has_line_of_sight(scene, positions[:-1], positions[1:]))),
    }


def _find_shortest_path(is_blocked: np.ndarray, start: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """Return the (N, 2) cells of the shortest path, or the two endpoints if there is none."""
    path = GridSearch(is_blocked.shape, goal).find_path(np.where(is_blocked, np.inf, 1.0), start)
    return np.array([start, goal]) if path is None else path


def _count_safe_moves(path: np.ndarray, occupancy: np.ndarray) -> int:
    """Return how many moves along `path` make one step while touching only free cells."""
    length_m = 0.0
    for move_count, ((y, x), (next_y, next_x)) in enumerate(pairwise(path)):
        touched_cells = {(next_y, next_x), (next_y, x), (y, next_x)} - {(y, x)}
        if length_m >= STEP_LENGTH_M or any(occupancy[cell] != FREE for cell in touched_cells):
            return move_count
        length_m += CELL_SIZE_M * np.hypot(next_y - y, next_x - x)
    return len(path) - 1


def _get_neighborhood(cell: np.ndarray, radius: int) -> tuple[slice, ...]:
    return tuple(slice(max(index - radius, 0), index + radius + 1) for index in cell)
