"""Procedural industrial halls with docks, stairs, curbs, ramps, racks and barriers."""

from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.random import Generator
from scipy.spatial import ConvexHull

from isovist_wm_ros.scenes import Scene
from isovist_wm_ros.scenes.extrusion import merge_meshes

_BAY_SIZE_M, _BAY_COUNT = 7.0, 4  # a hall is a square of bays with one feature each
_HALF_FEATURE_M = 2.0  # the rest of a bay is aisle
_BOTTOM_M = -3.0

Box = tuple[float, ...]  # x0, x1, y0, y1, bottom, top, and optionally the top at x1


def build_site(seed: int) -> Scene:
    """Return a hall around the origin, whose floor is at z = 0, at a random heading."""
    rng = np.random.default_rng(seed)
    half_size, inner, outer = _BAY_SIZE_M * _BAY_COUNT / 2, _HALF_FEATURE_M, _BAY_SIZE_M / 2
    aisles = [
        (-outer, outer, inner, outer, _BOTTOM_M, 0),
        (inner, outer, -inner, inner, _BOTTOM_M, 0),
    ]
    aisles += [(-x1, -x0, -y1, -y0, *heights) for x0, x1, y0, y1, *heights in aisles]
    centers = _BAY_SIZE_M * (np.arange(_BAY_COUNT) + 0.5) - half_size
    features = rng.permutation(2 * len(_FEATURES))[: _BAY_COUNT**2] % len(_FEATURES)
    corners = []
    for center, feature in zip(product(centers, repeat=2), features, strict=True):
        rotation = _make_rotation(rng.integers(4) * np.pi / 2)
        boxes = aisles + _FEATURES[feature](rng)
        corners += [_get_corners(box) @ rotation.T + (*center, 0) for box in boxes]
    # Three walls and a roof. The fourth side is a loading dock above a walled yard.
    end = half_size + 8
    corners += map(
        _get_corners,
        [
            (-half_size - 0.3, -half_size, -half_size, half_size, _BOTTOM_M, 6),
            (-half_size, end, -half_size - 0.3, -half_size, _BOTTOM_M, 6),
            (-half_size, end, half_size, half_size + 0.3, _BOTTOM_M, 6),
            (-half_size, half_size, -half_size, half_size, 6, 6.3),
            (half_size, end, -half_size, half_size, _BOTTOM_M, -1.2),
            (end, end + 0.3, -half_size, half_size, _BOTTOM_M, 3),
        ],
    )
    rotation = _make_rotation(rng.uniform(0, 2 * np.pi))
    return Scene(f"site {seed}", *merge_meshes([_to_mesh(box @ rotation.T) for box in corners]))


def _make_floor(x0: float = -2.0, x1: float = 2.0, top: float = 0.0) -> Box:
    return x0, x1, -_HALF_FEATURE_M, _HALF_FEATURE_M, _BOTTOM_M, top


def _make_pit(rng: Generator) -> list[Box]:
    return [_make_floor(top=-rng.uniform(0.4, 1.4))]


def _make_trench(rng: Generator) -> list[Box]:
    half_width = rng.uniform(0.5, 0.8)
    return [_make_floor(x1=-half_width), _make_floor(top=-0.8), _make_floor(x0=half_width)]


def _make_stairs(rng: Generator) -> list[Box]:
    rise = rng.choice([-1, 1]) * rng.uniform(0.17, 0.2)
    edges = [*(-2 + 0.28 * np.arange(8)), 2]
    return [_make_floor(edges[i], edges[i + 1], rise * (i + 1)) for i in range(8)]


def _make_curb(rng: Generator) -> list[Box]:
    return [_make_floor(top=rng.choice([0.08, 0.1, 0.22, 0.3]))]


def _make_ramp(rng: Generator) -> list[Box]:
    height = rng.choice([-1, 1]) * rng.uniform(0.25, 0.5)
    return [(*_make_floor(x1=1.0), height), _make_floor(x0=1.0, top=height)]


def _make_racks(rng: Generator) -> list[Box]:
    boxes = [_make_floor()]
    for y in (-1.9, 0.9):
        boxes += [(x, x + 0.08, v, v + 0.08, 0, 4) for x in (-2, 0, 1.92) for v in (y, y + 0.92)]
        for z in rng.uniform(0.25, 1.1) + 1.2 * np.arange(3):
            boxes.append((-2, 2, y, y + 1, z, z + 0.1))
            loads = [x for x in (-1.8, -0.9, 0.2, 1.1) if rng.random() < 0.6]
            boxes += [(x, x + 0.7, y + 0.1, y + 0.9, z, z + rng.uniform(0.4, 0.9)) for x in loads]
    return boxes


def _make_pallets(rng: Generator) -> list[Box]:
    heights = rng.choice([0.2, 0.2, 0.5, 1.2], 4)
    positions = product((-1.9, 0.7), (-1.8, 0.9))
    return [_make_floor()] + [
        (x, x + 1.2, y, y + 0.8, 0, height)
        for (x, y), height in zip(positions, heights, strict=True)
    ]


def _make_barrier(rng: Generator) -> list[Box]:
    z = rng.uniform(0.5, 1.2)
    posts = [(-0.06, 0.12, y, y + 0.18, 0, z + 0.1) for y in (-2, 1.82)]
    return [_make_floor(), (0, 0.06, -2, 2, z, z + 0.06), *posts]


_FEATURES: tuple[Callable[[Generator], list[Box]], ...] = (
    _make_pit,
    _make_trench,
    _make_stairs,
    _make_curb,
    _make_ramp,
    _make_racks,
    _make_racks,
    _make_pallets,
    _make_barrier,
)


def _get_corners(box: Box) -> np.ndarray:
    x0, x1, y0, y1, bottom, top, *rest = box
    ends = (x0, bottom), (x0, top), (x1, bottom), (x1, rest[0] if rest else top)
    return np.array([(x, y, z) for x, z in ends for y in (y0, y1)], float)


def _make_rotation(yaw: float) -> np.ndarray:
    return np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])


def _to_mesh(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return corners, ConvexHull(corners).simplices
