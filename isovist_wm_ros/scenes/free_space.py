"""A walkable graph for scenes without streets: a lattice over the free floor of each level."""

import numpy as np
import shapely
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from isovist_wm_ros.scenes.scene import EYE_HEIGHT_M, Scene, Streets

FLOOR_STREET_TYPE = "floor"  # the street type of edges that are derived from free space
UP = np.array([0.0, 0.0, 1.0])

_HEADROOM_M = 1.9
_KNEE_HEIGHT_M = 0.35
_BODY_RADIUS_M = 0.45
_MAX_SLOPE = 0.4
_MIN_SPACING_M = 0.6
_MAX_SPACING_M = 3.0
_MAX_COLUMN_COUNT = 400_000
_MAX_SURFACE_COUNT = 200  # per column: two for each floor of a tall building

# Robot arenas have low walls and narrow passages.
_MIN_INTERIOR_SPACING_M = 0.2
_INTERIOR_BODY_RADIUS_M = 0.3
_WALL_PROBE_HEIGHT_M = 0.18  # above a curb
_MAX_WALL_NORMAL_Z = 0.5
_MIN_WALL_FRACTION = 7 / 8
_PROBE_RAY_COUNT = 32
_MAX_PROBE_COUNT = 10_000
_HULL_MARGIN_M = 1.5
_MIN_ENCLOSURE_WALL_FRACTION = 0.85  # of all walls in the scene
_MIN_EXTERIOR_FRACTION = 0.03  # less floor than this outside the walls is an entrance or a ledge


def build_floor_graph(scene: Scene) -> Streets:
    """Return the graph of floor positions where a person fits, with ramps and without roofs.

    If the scene is an arena or a building on a larger ground plane, only its interior is returned.
    """
    floor = _build_lattice(scene, scene.bounds[:, :2], _MIN_SPACING_M, _BODY_RADIUS_M)
    return floor if len(scene.buildings) else _find_interior(scene, floor) or floor


def _build_lattice(
    scene: Scene, bounds: np.ndarray, min_spacing_m: float, body_radius_m: float
) -> Streets:
    """Return the floor graph within the (2, 2) minimum and maximum xy corner `bounds`."""
    minimum, maximum = bounds
    area = float(np.prod(maximum - minimum))
    spacing = float(np.clip(np.sqrt(area) / 60, min_spacing_m, _MAX_SPACING_M))
    spacing = max(spacing, np.sqrt(area / _MAX_COLUMN_COUNT))
    axes = [np.arange(minimum[axis] + spacing / 2, maximum[axis], spacing) for axis in (0, 1)]
    columns = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)

    nodes, is_roof = find_floors(scene, columns)
    has_clearance = _has_body_clearance(scene, nodes, body_radius_m)
    nodes, is_roof = nodes[has_clearance], is_roof[has_clearance]

    edges = KDTree(nodes).query_pairs(1.55 * spacing, output_type="ndarray")
    edges = edges[np.lexsort(edges.T)]
    step = nodes[edges[:, 1]] - nodes[edges[:, 0]]
    edges = edges[np.abs(step[:, 2]) <= _MAX_SLOPE * np.hypot(step[:, 0], step[:, 1])]
    for height in (_KNEE_HEIGHT_M, EYE_HEIGHT_M):
        edges = edges[has_line_of_sight(scene, *(nodes[edges.T] + height * UP))]

    # The top deck of a parking garage is kept, because ramps connect it to the decks below.
    components = label_components(len(nodes), edges)
    roof_fractions = _average_by_label(is_roof, components)
    streets = Streets(nodes, edges, np.full(len(edges), FLOOR_STREET_TYPE))
    return streets.select(roof_fractions[edges[:, 0]] < 0.8)


def _find_interior(scene: Scene, floor: Streets) -> Streets | None:
    """Return a finer graph of the floor within the walls, or None if the scene is not enclosed.

    A scene is enclosed if `floor` extends beyond its walls, and much of the floor within their
    convex hull has a wall in nearly every direction, or most walls bound one such region.
    Doorways do not change that.
    """
    stride = max(1, len(floor.nodes) // _MAX_PROBE_COUNT)
    _, wall_points = _cast_to_walls(scene, floor.nodes[::stride])
    if len(wall_points) < 3:
        return None
    hull = shapely.linestrings(wall_points).convex_hull
    if shapely.contains_xy(hull, *floor.nodes[:, :2].T).mean() > 1 - _MIN_EXTERIOR_FRACTION:
        return None

    bounds = np.reshape(hull.buffer(_HULL_MARGIN_M).bounds, (2, 2))
    lattice = _build_lattice(scene, bounds, _MIN_INTERIOR_SPACING_M, _INTERIOR_BODY_RADIUS_M)
    node_count, edges = len(lattice.nodes), lattice.edges
    is_outside = ~shapely.contains_xy(hull, *lattice.nodes[:, :2].T)
    is_open = is_outside | (_cast_to_walls(scene, lattice.nodes)[0] < _MIN_WALL_FRACTION)

    # Flood fill from outside through open nodes. It stops at a doorway, and keeps interior ramps.
    open_regions = label_components(node_count, edges[is_open[edges].all(axis=1)])
    is_interior = ~np.isin(open_regions, open_regions[is_outside])
    components = label_components(node_count, edges)
    is_interior &= _average_by_label(is_open, components) < 1  # excludes the tops of low walls
    # If the interior has no exit, what connects to the outside is a recess in the outer wall.
    is_sealed = is_interior & ~np.isin(components, components[is_outside])
    if is_sealed.sum() > is_interior.sum() / 2:
        is_interior = is_sealed

    interior = lattice.select(is_interior[edges].all(axis=1))
    if not len(interior.edges):
        return None
    # Several small interiors, such as a town's courtyards, must cover more than a single one.
    room_sizes = np.bincount(components[is_interior], minlength=1)
    hull_node_count = max(np.count_nonzero(~is_outside), 1)
    is_large = (
        room_sizes.max() / hull_node_count >= 0.25 or room_sizes.sum() / hull_node_count >= 0.6
    )
    return interior if is_large or _is_bounded_by_most_walls(interior, wall_points) else None


def _is_bounded_by_most_walls(interior: Streets, wall_points: np.ndarray) -> bool:
    """Return whether most (N, 2) `wall_points` adjoin the largest connected part of `interior`.

    Such a region may fill little of the walls' convex hull: a bent corridor, or an arena with a
    few objects outside it.
    """
    rooms = label_components(len(interior.nodes), interior.edges)
    room_nodes = interior.nodes[rooms == np.bincount(rooms).argmax(), :2]
    distances, _ = KDTree(room_nodes).query(wall_points)
    is_adjacent = distances < _HULL_MARGIN_M + interior.lengths.min()
    return bool(is_adjacent.mean() >= _MIN_ENCLOSURE_WALL_FRACTION)


def _cast_to_walls(scene: Scene, floor_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) fraction of horizontal rays that hit a wall, and the (M, 2) hit points."""
    origins = floor_points + _WALL_PROBE_HEIGHT_M * UP
    hit_counts, wall_points = np.zeros(len(origins)), []
    # The half step avoids the axes, along which a ray would follow a street or corridor to its end.
    for angle in (np.arange(_PROBE_RAY_COUNT) + 0.5) * 2 * np.pi / _PROBE_RAY_COUNT:
        direction = np.array([np.cos(angle), np.sin(angle), 0.0])
        distances, normals = scene.cast_with_normals(origins, direction)
        is_wall = np.isfinite(distances) & (np.abs(normals[:, 2]) < _MAX_WALL_NORMAL_Z)
        hit_counts += is_wall
        wall_points.append(origins[is_wall, :2] + distances[is_wall, None] * direction[:2])
    return hit_counts / _PROBE_RAY_COUNT, np.vstack(wall_points)


def _average_by_label(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return for each element the mean of `values` over all elements with its label."""
    return (np.bincount(labels, values) / np.bincount(labels))[labels]


def has_line_of_sight(scene: Scene, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return whether each segment between (..., 3) `starts` and `ends` hits no surface."""
    lengths = np.linalg.norm(ends - starts, axis=-1)
    directions = np.where(lengths[..., None] > 0, ends - starts, UP)
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    return scene.cast(starts, directions) > lengths


def label_components(node_count: int, edges: np.ndarray) -> np.ndarray:
    """Return the (node_count,) connected-component labels of an undirected graph."""
    return connected_components(_build_adjacency(node_count, edges), directed=False)[1]


class FloorPathSampler:
    """Samples goal-directed paths on a floor graph, with a cost for proximity to walls."""

    def __init__(self, floor: Streets) -> None:
        self._nodes, node_count = floor.nodes, len(floor.nodes)
        directed_edges = np.vstack([floor.edges, floor.edges[:, ::-1]])
        boundary_nodes = np.flatnonzero(np.bincount(floor.edges.ravel(), minlength=node_count) < 8)
        boundary_hops = dijkstra(
            _build_adjacency(node_count, directed_edges),
            indices=boundary_nodes,
            min_only=True,
            limit=4,
        )
        costs = np.tile(floor.lengths, 2) * (1 + 2.0 / 2 ** boundary_hops[directed_edges[:, 1]])
        self._costs = _build_adjacency(node_count, directed_edges, costs)

    def sample_path(
        self, rng: np.random.Generator, start: int, bearing: float, length_m: float
    ) -> list[int]:
        """Return the node indices of a path of at least `length_m` from the node `start`.

        The first goal lies roughly at `bearing` radians, and later goals at random bearings.
        """
        path, traveled_m = [start], 0.0
        while traveled_m < length_m:
            cost_limit = 2 * (length_m - traveled_m) + 40
            cost, predecessors = dijkstra(
                self._costs, indices=path[-1], limit=cost_limit, return_predecessors=True
            )
            goals = rng.choice(np.flatnonzero(np.isfinite(cost) & (cost > 0)), 8)
            leg = [goals[(self._nodes[goals, :2] @ [np.cos(bearing), np.sin(bearing)]).argmax()]]
            while leg[-1] != path[-1]:
                leg.append(predecessors[leg[-1]])
            path += leg[-2::-1]
            traveled_m += np.linalg.norm(np.diff(self._nodes[leg], axis=0), axis=1).sum()
            bearing += rng.uniform(-2, 2)
        return path


def _build_adjacency(
    node_count: int, edges: np.ndarray, weights: np.ndarray | None = None
) -> csr_matrix:
    weights = np.ones(len(edges)) if weights is None else weights
    return csr_matrix((weights, tuple(edges.T)), shape=(node_count, node_count))


def find_floors(scene: Scene, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 3) surface points with headroom at (M, 2) `columns`, and (N,) is_roof.

    A roof is the top surface of a column that has another story below it.
    """
    origins = np.column_stack(
        [columns, np.full(len(columns), scene.bounds[1, 2] + 2 * _HEADROOM_M)]
    )
    floor_points, roof_masks = [], []
    distances = scene.cast(origins, -UP)
    for layer in range(_MAX_SURFACE_COUNT):
        is_hit = np.isfinite(distances)
        surfaces = origins[is_hit] - distances[is_hit, None] * UP
        has_headroom = distances[is_hit] >= _HEADROOM_M
        origins = surfaces - 0.01 * UP
        distances = scene.cast(origins, -UP)
        floor_points.append(surfaces[has_headroom])
        # A slab's own underside is not a story below it.
        has_story_below = np.isfinite(scene.cast(surfaces[has_headroom] - _HEADROOM_M * UP, -UP))
        roof_masks.append(has_story_below & (layer == 0))
        if not len(origins):
            break
    return np.vstack(floor_points), np.concatenate(roof_masks)


def _has_body_clearance(scene: Scene, floor_points: np.ndarray, radius_m: float) -> np.ndarray:
    """Return whether a cylinder of `radius_m` is free above each of the (N, 3) points."""
    has_clearance = ~scene.is_solid(floor_points + EYE_HEIGHT_M * UP)
    for angle in np.arange(8) * np.pi / 4:
        direction = np.array([np.cos(angle), np.sin(angle), 0.0])
        for height in (_KNEE_HEIGHT_M, EYE_HEIGHT_M):
            origins = floor_points[has_clearance] + height * UP
            has_clearance[has_clearance] = scene.cast(origins, direction) > radius_m
    return has_clearance
