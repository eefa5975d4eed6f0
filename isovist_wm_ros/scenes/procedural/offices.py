"""Procedural office floors: rooms and corridors with thin walls, doorways and corners."""

import numpy as np
import shapely
from numpy.random import Generator
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import minimum_spanning_tree

from isovist_wm_ros.scenes.extrusion import Mesh, build_prism_mesh
from isovist_wm_ros.scenes.procedural.interiors import make_enclosure
from isovist_wm_ros.scenes.scene import Building

_MIN_ROOM_SIDE_M = 2.8
_MIN_SIDE_FOR_CORRIDOR_M = 14.0  # a longer rectangle is divided by a corridor, not by a wall
_CORRIDOR_WIDTH_RANGE_M = (1.9, 2.6)
_DOOR_WIDTH_RANGE_M = (1.2, 1.6)
_DOOR_HEIGHT_M = 2.1
_MIN_DOOR_WALL_LENGTH_M = 1.85  # between the widest door and the narrowest corridor
_EXTRA_DOOR_PROBABILITY = 0.25
_MISSING_WALL_PROBABILITY = 0.12  # which joins two rooms, and leaves corners that jut out


def sample_office_mesh(rng: Generator) -> Mesh:
    """Return one closed story, in which doorways connect all rooms."""
    size, height = rng.uniform([16, 12], [36, 26]), rng.uniform(2.5, 3.4)
    half_thickness = rng.uniform(0.03, 0.08)
    rooms = np.array(_divide_rectangle(rng, np.array([[0, 0], size]), rng.uniform(5.6, 10)))

    first, second = np.triu_indices(len(rooms), 1)
    boundaries = shapely.intersection(rooms[first], rooms[second])
    is_shared = shapely.length(boundaries) > 0
    first, second, boundaries = first[is_shared], second[is_shared], boundaries[is_shared]
    fits_door = shapely.length(boundaries) >= _MIN_DOOR_WALL_LENGTH_M
    weights = np.where(fits_door, rng.uniform(1, 2, len(boundaries)), 0)
    tree = minimum_spanning_tree(
        coo_matrix((weights, (first, second)), (len(rooms),) * 2).toarray()
    )
    has_door = (tree + tree.T).toarray()[first, second] > 0
    has_door |= fits_door & (rng.random(len(boundaries)) < _EXTRA_DOOR_PROBABILITY)
    has_wall = rng.random(len(boundaries)) >= _MISSING_WALL_PROBABILITY

    doors = [_sample_door(rng, boundary) for boundary in boundaries[has_door & has_wall]]
    walls = shapely.union_all(
        shapely.buffer(boundaries[has_wall], half_thickness, cap_style="square")
    ) - shapely.union_all(shapely.buffer(doors, 2 * half_thickness, cap_style="flat"))
    lintels = shapely.buffer(doors, half_thickness, cap_style="flat")
    return build_prism_mesh(
        make_enclosure(size, height)
        + [Building(wall, height) for wall in shapely.get_parts(walls)]
        + [Building(lintel, height, _DOOR_HEIGHT_M) for lintel in lintels]
    )


def _divide_rectangle(
    rng: Generator, corners: np.ndarray, max_room_side_m: float
) -> list[shapely.Polygon]:
    """Return rooms and corridors that tile the (2, 2) minimum and maximum `corners`."""
    sides = corners[1] - corners[0]
    axis = sides.argmax()
    if sides[axis] < max_room_side_m:
        return [shapely.box(*corners.ravel())]
    has_corridor = sides[axis] > _MIN_SIDE_FOR_CORRIDOR_M
    gap = rng.uniform(*_CORRIDOR_WIDTH_RANGE_M) if has_corridor else 0.0
    cut = corners[0, axis] + rng.uniform(_MIN_ROOM_SIDE_M, sides[axis] - gap - _MIN_ROOM_SIDE_M)
    lower, corridor, upper = corners.copy(), corners.copy(), corners.copy()
    lower[1, axis], corridor[:, axis], upper[0, axis] = cut, (cut, cut + gap), cut + gap
    return [
        *_divide_rectangle(rng, lower, max_room_side_m),
        *([shapely.box(*corridor.ravel())] if has_corridor else []),
        *_divide_rectangle(rng, upper, max_room_side_m),
    ]


def _sample_door(rng: Generator, wall: shapely.LineString) -> shapely.LineString:
    """Return a random section of `wall` with the width of a door."""
    width = rng.uniform(*_DOOR_WIDTH_RANGE_M)
    start = rng.uniform(0.1, wall.length - width - 0.1)
    return shapely.LineString(shapely.line_interpolate_point(wall, [start, start + width]))
