"""The walkable streets of a scene, and random routes along them."""

import math
from collections.abc import Sequence

import numpy as np
import shapely

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.scenes.free_space import (
    FLOOR_STREET_TYPE,
    UP,
    FloorPathSampler,
    build_floor_graph,
    has_line_of_sight,
    label_components,
)
from isovist_wm_ros.scenes.scene import EYE_HEIGHT_M, Box, Scene, Streets

MAX_BUILDING_DISTANCE_M = 35.0  # the limit of the city evaluation protocol

_SEGMENT_LENGTH_M = 8.0
_WALL_CLEARANCE_M = 0.25
_ATTEMPT_COUNT = 12


def find_walkable_streets(
    scene: Scene, max_building_distance_m: float = MAX_BUILDING_DISTANCE_M
) -> Streets:
    """Return the unobstructed center lines in short segments, or else the floor graph.

    In a city, segments more than `max_building_distance_m` meters from every building are excluded.
    """
    streets = scene.streets.select_center_lines() if scene.streets is not None else None
    if streets is None or not len(streets.edges):
        streets = build_floor_graph(scene)
    streets = subdivide_streets(streets)

    eye_positions = streets.nodes + EYE_HEIGHT_M * UP
    is_walkable = ~scene.is_solid(eye_positions)
    if len(scene.buildings):
        tree = shapely.STRtree([building.footprint for building in scene.buildings])
        # A segment's midpoint can be farther from a building than either of its ends.
        limit = math.sqrt(max_building_distance_m**2 - (_SEGMENT_LENGTH_M / 2) ** 2)
        points = shapely.points(eye_positions[:, :2])
        near_indices = tree.query_nearest(points, limit, all_matches=False)[0]
        is_walkable &= np.isin(np.arange(len(eye_positions)), near_indices)
    streets = streets.select(is_walkable[streets.edges].all(axis=1))

    starts, ends = streets.nodes[streets.edges.T] + EYE_HEIGHT_M * UP
    forward = _WALL_CLEARANCE_M * (ends - starts) / streets.lengths[:, None]
    is_clear = np.ones(len(starts), bool)
    for lateral_offset in np.multiply.outer([-1, 0, 1], np.cross(UP, forward)):
        is_clear &= has_line_of_sight(
            scene, starts + lateral_offset - forward, ends + lateral_offset + forward
        )
    return streets.select(is_clear)


def select_streets_in_box(scene: Scene, streets: Streets, box: Box, margin_m: float) -> Streets:
    """Return the streets that are at least `margin_m` inside `box`."""
    corner_offsets = margin_m * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    lonlat = scene.to_lonlat(streets.nodes[:, None, :2] + corner_offsets)
    is_inside = np.asarray(((lonlat >= box[:2]) & (lonlat <= box[2:])).all(axis=(1, 2)))
    return streets.select(is_inside[streets.edges].all(axis=1))


def compute_left_normals(line: np.ndarray) -> np.ndarray:
    """Return the (N, 3) horizontal unit vectors to the left of an (N, 3) polyline."""
    dx, dy, _ = np.gradient(line, axis=0).T
    heading = np.arctan2(dy, dx)
    return np.column_stack([-np.sin(heading), np.cos(heading), np.zeros(len(line))])


def compute_arc_lengths(line: np.ndarray) -> np.ndarray:
    """Return the (N,) distance in meters along an (N, 3) polyline to each of its points."""
    return np.concatenate([[0.0], np.cumsum(np.linalg.norm(np.diff(line, axis=0), axis=1))])


def interpolate_rows(
    queries: np.ndarray, row_coordinates: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return the (N, C) `rows` at `row_coordinates`, interpolated to (..., C) at `queries`."""
    return np.stack([np.interp(queries, row_coordinates, column) for column in rows.T], axis=-1)


class RouteSampler:
    """Samples routes, as (N, 3) polylines on the ground, uniformly over street length."""

    def __init__(self, streets: Streets, name: str = "the scene") -> None:
        if not len(streets.edges):
            raise InputError(
                f"{name} has no street or free floor to walk on, or none in the requested region. "
                "See what was read with `isovist-wm info`"
            )
        # On a short component, a walk would reverse direction repeatedly.
        components = label_components(len(streets.nodes), streets.edges)[streets.edges[:, 0]]
        component_lengths = np.bincount(components, streets.lengths)
        self.streets = streets.select(
            component_lengths[components] >= min(300.0, component_lengths.max() / 2)
        )

        self._cumulative_lengths = np.cumsum(self.streets.lengths)
        self.is_on_free_floor = bool((self.streets.street_types == FLOOR_STREET_TYPE).all())
        self._floor_sampler = FloorPathSampler(self.streets) if self.is_on_free_floor else None
        self._positions = self.streets.nodes.tolist()
        self._neighbors: list[list[int]] = [[] for _ in self._positions]
        for start, end in self.streets.edges.tolist():
            self._neighbors[start].append(end)
            self._neighbors[end].append(start)

    @property
    def length(self) -> float:
        """The total street length in meters."""
        return float(self._cumulative_lengths[-1])

    def sample_routes(
        self, rng: np.random.Generator, lengths: Sequence[float], at_junction: bool = False
    ) -> list[np.ndarray]:
        """Return one or two routes of `lengths` meters that share their midpoint.

        With `at_junction` they cross or fork there. Otherwise they run in opposite directions.
        """
        arm_lengths = [length / 2 for length in lengths for _ in range(2)]
        if self._floor_sampler:
            center_node, bearing = self._sample_edge(rng)[0], rng.uniform(0, 2 * math.pi)
            arms = [
                self._floor_sampler.sample_path(rng, center_node, bearing + math.pi * turn, length)
                for turn, length in zip((0, 1, 0.5, 1.5), arm_lengths, strict=False)
            ]
        else:
            arms = self._sample_street_arms(rng, arm_lengths, at_junction)
        halves = [self._trim_path(*arm) for arm in zip(arms, arm_lengths, strict=True)]
        return [
            np.vstack([behind[:0:-1], ahead])
            for behind, ahead in zip(halves[::2], halves[1::2], strict=True)
        ]

    def _sample_street_arms(
        self, rng: np.random.Generator, lengths: list[float], at_junction: bool
    ) -> list[list[int]]:
        """Return paths from one node. They reverse only if every attempt meets a dead end."""
        for allow_reversal in [False] * _ATTEMPT_COUNT + [True]:
            center_node, second = self._sample_edge(rng)
            if at_junction:
                search_path = self._sample_path(
                    rng, center_node, second, 250.0, allow_reversal=True
                )
                center_node = next(
                    (node for node in search_path if len(self._neighbors[node]) > 2), center_node
                )
            exits = self._sample_exits(rng, center_node)
            arms = [
                self._sample_path(rng, center_node, first, length, allow_reversal)
                for first, length in zip(exits, lengths, strict=False)
            ]
            if all(arms):
                break
        return arms

    def _sample_edge(self, rng: np.random.Generator) -> list[int]:
        edge = np.searchsorted(self._cumulative_lengths, rng.uniform(0, self.length))
        return rng.permutation(self.streets.edges[edge]).tolist()

    def _sample_exits(self, rng: np.random.Generator, node: int) -> list[int]:
        """Return entry and exit neighbors for two routes through `node`, distinct if possible."""
        neighbors = rng.permutation(self._neighbors[node]).tolist()
        entry_node = neighbors[0]
        exit_node = self._sample_next_node(rng, entry_node, node, 30.0, set())
        exit_node = neighbors[-1] if exit_node is None else exit_node
        unused_neighbors = [
            neighbor for neighbor in neighbors if neighbor not in (entry_node, exit_node)
        ]
        if not unused_neighbors:
            return [entry_node, exit_node, exit_node, entry_node]
        second_exit = self._sample_next_node(
            rng, unused_neighbors[0], node, 30.0, {entry_node, exit_node}
        )
        second_exit = exit_node if second_exit is None else second_exit
        return [entry_node, exit_node, unused_neighbors[0], second_exit]

    def _sample_path(
        self, rng: np.random.Generator, start: int, second: int, length: float, allow_reversal: bool
    ) -> list[int]:
        """Return the node indices of a path of at least `length` meters, or [] at a dead end."""
        path, visited = [start, second], {start, second}
        traveled_m = junction_distance_m = math.dist(
            self._positions[start], self._positions[second]
        )
        while traveled_m < length:
            previous, node = path[-2:]
            next_node = self._sample_next_node(rng, previous, node, junction_distance_m, visited)
            if next_node is None:
                if not allow_reversal:
                    return []
                next_node = int(rng.choice(self._neighbors[node]))
            step = math.dist(self._positions[node], self._positions[next_node])
            traveled_m += step
            is_junction = len(self._neighbors[node]) != 2
            junction_distance_m = step if is_junction else step + junction_distance_m
            path.append(next_node)
            visited.add(next_node)
        return path

    def _sample_next_node(
        self,
        rng: np.random.Generator,
        previous: int,
        node: int,
        junction_distance_m: float,
        visited: set[int],
    ) -> int | None:
        """Return the next node, or None. Turns get likelier with the distance since a junction."""
        turn_bias = 0.001 + 0.5 * min(junction_distance_m / 40.0, 1.0) ** 2
        best_node, best_score = None, -1.0
        for neighbor in self._neighbors[node]:
            cosine = self._compute_turn_cosine(previous, node, neighbor)
            if cosine > -0.6:  # exclude hairpin turns
                weight = 1.0 if cosine > 0.8 else turn_bias * math.exp(2 * cosine)
                weight *= 1e-3 if neighbor in visited else 1.0
                score = weight / rng.standard_exponential()  # P(maximum) is proportional to weight
                if score > best_score:
                    best_node, best_score = neighbor, score
        return best_node

    def _compute_turn_cosine(self, previous: int, node: int, next_node: int) -> float:
        (ax, ay, _), (bx, by, _) = self._positions[previous], self._positions[node]
        cx, cy, _ = self._positions[next_node]
        return math.cos(math.atan2(cy - by, cx - bx) - math.atan2(by - ay, bx - ax))

    def _trim_path(self, path: list[int], length: float) -> np.ndarray:
        """Return the (N, 3) polyline of the first `length` meters of `path`."""
        line = self.streets.nodes[path]
        arc_lengths = compute_arc_lengths(line)
        return np.vstack(
            [line[arc_lengths < length], interpolate_rows(np.array([length]), arc_lengths, line)]
        )


def subdivide_streets(streets: Streets) -> Streets:
    """Return `streets` in segments of at most _SEGMENT_LENGTH_M, without zero-length edges."""
    streets = streets.select(streets.lengths > 1e-3)
    segment_counts = np.ceil(streets.lengths / _SEGMENT_LENGTH_M).astype(int)
    edge_indices = np.repeat(np.arange(len(segment_counts)), segment_counts)
    ranks = np.arange(len(edge_indices)) - np.repeat(
        np.cumsum(segment_counts) - segment_counts, segment_counts
    )
    first, last = streets.edges[edge_indices].T
    fractions = (ranks / segment_counts[edge_indices])[:, None]
    split_points = streets.nodes[first] * (1 - fractions) + streets.nodes[last] * fractions
    new_nodes = len(streets.nodes) + np.arange(len(edge_indices))
    edges = np.column_stack(
        [
            np.where(ranks == 0, first, new_nodes),
            np.where(ranks == segment_counts[edge_indices] - 1, last, new_nodes + 1),
        ]
    )
    divided = Streets(
        np.vstack([streets.nodes, split_points]), edges, streets.street_types[edge_indices]
    )
    return divided.select(np.ones(len(edges), bool))
