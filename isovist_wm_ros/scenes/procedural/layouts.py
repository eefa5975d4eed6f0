"""Street layouts and building parameters of the outdoor procedural styles."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.random import Generator

EXTENT_M = 300.0  # half the side length of a town, which is centered on the origin

Road = tuple[np.ndarray, str]  # (N, 2) center line and street type


@dataclass(frozen=True)
class Style:
    """Parameters of a town, with lengths in meters. Each pair bounds a uniform distribution."""

    sample_roads: Callable[[Generator], list[Road]]
    setback: tuple[float, float]  # from the curb to the building line
    frontage: tuple[float, float]
    depth: tuple[float, float]
    height: tuple[float, float]
    height_spread: float = 0.25  # standard deviation of the log height between buildings
    gap: tuple[float, float] = (0, 0)  # between adjacent buildings
    built_fraction: tuple[float, float] = (0.85, 1)  # of plots
    bank_height: float = 0.0  # height of the cuttings and embankments beside the roads
    overpass_probability: float = 0.1


def _sample_grid_roads(rng: Generator) -> list[Road]:
    avenue_spacing, street_spacing = rng.uniform(80, 260), rng.uniform(55, 95)
    roads = _sample_parallel_roads(rng, avenue_spacing, 0.0, ["primary", "secondary"])
    roads += _sample_parallel_roads(rng, street_spacing, np.pi / 2, ["residential", "tertiary"])
    if rng.random() < 0.4:
        roads.append((_make_line(rng.uniform(-80, 80), rng.uniform(0.2, 0.7)), "secondary"))
    return roads


def _sample_radial_roads(rng: Generator) -> list[Road]:
    center, spoke_count = rng.uniform(-90, 90, 2), rng.integers(5, 11)
    angles = (
        (np.arange(spoke_count) + rng.uniform(-0.25, 0.25, spoke_count)) * 2 * np.pi / spoke_count
    )
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    radii = np.cumsum([rng.uniform(20, 50), *rng.uniform(50, 110, 8)])
    roads = [
        (
            center + np.outer([0.9 * radii[0], radii[-1]], direction),
            rng.choice(["primary", "secondary"]),
        )
        for direction in directions
    ]
    for radius in radii:
        ring = center + radius * directions * rng.uniform(0.92, 1.08, (spoke_count, 1))
        roads.append((np.vstack([ring, ring[:1]]), rng.choice(["residential", "service"])))
    for angle in angles + np.pi / spoke_count:
        direction = np.array([np.cos(angle), np.sin(angle)])
        roads.append((center + np.outer([0.75 * radii[2], radii[-1]], direction), "service"))
    return roads


def _sample_organic_roads(rng: Generator) -> list[Road]:
    spacing = rng.uniform(45, 85)
    axis = np.arange(-1.5 * EXTENT_M, 1.5 * EXTENT_M, spacing)
    sites = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    sites += rng.uniform(-0.45, 0.45, sites.shape) * spacing
    lanes = shapely.voronoi_polygons(shapely.multipoints(sites), only_edges=True)
    street_types = ["pedestrian", "service", "living_street", "residential"]
    roads = [
        (shapely.get_coordinates(lane), rng.choice(street_types))
        for lane in shapely.get_parts(lanes)
        if rng.random() < 0.9
    ]
    return _warp_roads(rng, roads, 4.0, 90.0)


def _sample_suburb_roads(rng: Generator) -> list[Road]:
    roads = _sample_parallel_roads(rng, rng.uniform(100, 200), 0.0, ["tertiary", "residential"])
    roads += _sample_parallel_roads(
        rng, rng.uniform(60, 110), np.pi / 2, ["residential", "living_street"]
    )
    return _warp_roads(rng, roads, rng.uniform(0, 20), 330.0)


def _sample_open_roads(rng: Generator) -> list[Road]:
    roads = _sample_parallel_roads(
        rng, rng.uniform(120, 240), 0.0, ["primary", "secondary", "tertiary"]
    )
    skew = np.pi / 2 + rng.normal(0, 0.2)
    roads += _sample_parallel_roads(
        rng, rng.uniform(120, 240), skew, ["tertiary", "residential", "service"]
    )
    if rng.random() < 0.5:  # a dual carriageway
        offset = rng.uniform(-60, 60)
        roads += [
            (_make_line(offset + lane_offset, 0.0), "secondary")
            for lane_offset in (0, rng.uniform(18, 28))
        ]
    return _warp_roads(rng, roads, rng.uniform(0, 25), 450.0)


STYLES = {
    "grid": Style(
        _sample_grid_roads,
        (2.5, 5),
        (10, 50),
        (18, 40),
        (15, 60),
        height_spread=0.7,
        overpass_probability=0.25,
    ),
    "radial": Style(
        _sample_radial_roads, (1.5, 5), (10, 30), (10, 16), (14, 26), height_spread=0.1
    ),
    "organic": Style(
        _sample_organic_roads,
        (0.7, 3),
        (6, 18),
        (8, 16),
        (7, 18),
        gap=(0, 1),
        built_fraction=(0.75, 1),
    ),
    "suburb": Style(
        _sample_suburb_roads,
        (4, 12),
        (8, 18),
        (8, 14),
        (4, 10),
        gap=(2, 12),
        built_fraction=(0.6, 1),
        bank_height=0.7,
    ),
    "open": Style(
        _sample_open_roads,
        (8, 22),
        (15, 70),
        (12, 35),
        (6, 22),
        height_spread=0.5,
        gap=(8, 40),
        built_fraction=(0.25, 0.8),
        bank_height=2.0,
        overpass_probability=0.5,
    ),
}


def _make_line(offset: float, angle: float) -> np.ndarray:
    """Return a (2, 2) line at `angle` radians, `offset` meters to the left of the origin."""
    direction = np.array([np.cos(angle), np.sin(angle)])
    return offset * np.array([-direction[1], direction[0]]) + np.outer(
        [-2 * EXTENT_M, 2 * EXTENT_M], direction
    )


def _sample_parallel_roads(
    rng: Generator, spacing: float, angle: float, street_types: list[str]
) -> list[Road]:
    offsets = np.arange(-1.5 * EXTENT_M, 1.5 * EXTENT_M, spacing) + rng.uniform(0, spacing)
    offsets += rng.uniform(-0.12, 0.12, len(offsets)) * spacing
    return [(_make_line(offset, angle), rng.choice(street_types)) for offset in offsets]


def _warp_roads(
    rng: Generator, roads: list[Road], amplitude: float, wavelength: float
) -> list[Road]:
    """Return `roads` under a sinusoidal warp of the plane, which preserves their intersections."""
    wave_vectors, phases = rng.normal(0, 5 / wavelength, (2, 2)), rng.uniform(0, 7, 2)
    warped_roads = []
    for line, street_type in roads:
        points = shapely.get_coordinates(shapely.segmentize(shapely.linestrings(line), 20.0))
        warped_roads.append(
            (points + amplitude * np.sin(points @ wave_vectors + phases), street_type)
        )
    return warped_roads
