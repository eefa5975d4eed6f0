"""Procedural halls: warehouses, concourses, open-plan floors and parking garages."""

from itertools import pairwise

import numpy as np
import shapely
from numpy.random import Generator

from isovist_wm_ros.scenes.extrusion import Mesh, build_prism_mesh, merge_meshes
from isovist_wm_ros.scenes.procedural.terrain import build_beam_mesh
from isovist_wm_ros.scenes.scene import Building

_SLAB_THICKNESS_M = 0.3


def sample_hall_mesh(rng: Generator, plain: bool) -> Mesh:
    """Return a closed hall with columns and racks or rooms. `plain` omits beams and mezzanine."""
    size = np.array([rng.uniform(30, 100), rng.uniform(18, 60)])
    height = rng.uniform(2.7, 4.5) if rng.random() < 0.35 else rng.uniform(5.5, 14)
    solids = make_enclosure(size, height)
    bay_size = rng.uniform(5, 16, 2)
    fixtures = _sample_columns(rng, size, bay_size, height) + _sample_blocks(rng, size, height)
    if rng.random() < 0.6:
        fixtures += (_sample_racks if height > 5 else _sample_rooms)(rng, size, height)

    meshes = []
    if not plain:
        solids += _sample_beams(rng, size, bay_size, height)
    if not plain and height > 5.5 and size[0] > 45:
        mezzanine_z, mezzanine_x = rng.uniform(2.7, height / 2), rng.uniform(8, size[0] / 2)
        ramp = np.array([[mezzanine_x + 7 * mezzanine_z, 2, 0], [mezzanine_x, 2, mezzanine_z]])
        meshes.append(build_beam_mesh(ramp, 2, -2, -_SLAB_THICKNESS_M, 0))
        solids.append(
            Building(
                shapely.box(0, 0, mezzanine_x, size[1]),
                mezzanine_z,
                mezzanine_z - _SLAB_THICKNESS_M,
            )
        )
        solids.append(
            Building(
                shapely.box(mezzanine_x - 0.1, 4, mezzanine_x, size[1]),
                mezzanine_z + 1,
                mezzanine_z,
            )
        )
        approach = shapely.box(mezzanine_x - 4, 0, ramp[0, 0] + 4, 4)
        fixtures = [fixture for fixture in fixtures if not approach.intersects(fixture.footprint)]
    return merge_meshes([build_prism_mesh(solids + fixtures), *meshes])


def make_enclosure(size: np.ndarray, height: float) -> list[Building]:
    """Return the floor, ceiling and outer wall of a story from the origin to (2,) `size` meters."""
    floor = shapely.box(0, 0, *size)
    outer_footprint = floor.buffer(0.4, join_style="mitre")
    return [
        Building(outer_footprint, 0.0, -_SLAB_THICKNESS_M),
        Building(outer_footprint, height + _SLAB_THICKNESS_M, height),
        Building(outer_footprint - floor, height),
    ]


def _make_box(
    x: float, y: float, half_x: float, half_y: float, top: float, base: float = 0
) -> Building:
    return Building(shapely.box(x - half_x, y - half_y, x + half_x, y + half_y), top, base)


def _sample_columns(
    rng: Generator, size: np.ndarray, bay_size: np.ndarray, height: float
) -> list[Building]:
    radius, quadrant_segments = rng.uniform(0.15, 0.6), int(rng.choice([1, 3]))
    return [
        Building(shapely.Point(x, y).buffer(radius, quad_segs=quadrant_segments), height)
        for x in np.arange(bay_size[0], size[0] - 2, bay_size[0])
        for y in np.arange(bay_size[1], size[1] - 2, bay_size[1])
    ]


def _sample_blocks(rng: Generator, size: np.ndarray, height: float) -> list[Building]:
    """Return stair cores, kiosks, machines and tanks."""
    blocks = []
    for _ in range(rng.poisson(size.prod() / 500)):
        (x, y), (half_x, half_y) = rng.uniform(4, size - 4), rng.uniform(0.6, 4, 2)
        top = min(height, rng.uniform(1, 9))
        is_round = rng.random() < 0.25
        tank = Building(shapely.Point(x, y).buffer(half_x, quad_segs=6), top)
        blocks.append(tank if is_round else _make_box(x, y, half_x, half_y, top))
    return blocks


def _sample_racks(rng: Generator, size: np.ndarray, height: float) -> list[Building]:
    aisle_spacing, tier_height, filled_fraction = (
        rng.uniform(3.8, 6.5),
        rng.uniform(1.2, 1.8),
        rng.uniform(0.4, 0.9),
    )
    tiers = np.arange(0.15, rng.uniform(2, height - 2), tier_height)
    racks = []
    for y in np.arange(aisle_spacing, size[1] - 3, aisle_spacing):
        for bay_index, x in enumerate(np.arange(size[0] * 0.3, size[0] - 4, 2.7)):
            if bay_index % 7 == 6:  # a cross aisle
                continue
            racks.append(_make_box(x - 1.35, y, 0.05, 0.55, tiers[-1] + tier_height))
            for base in tiers:
                load_height = (
                    rng.uniform(0.5, 0.9) * tier_height if rng.random() < filled_fraction else 0.1
                )
                racks.append(_make_box(x, y, 1.25, 0.55, base + load_height, base))
    return racks


def _sample_rooms(rng: Generator, size: np.ndarray, height: float) -> list[Building]:
    """Return partitions with doorways on both sides of a corridor."""
    half_corridor, center_y = rng.uniform(1.1, 2.2), size[1] / 2
    edges = np.cumsum(np.append(0, rng.uniform(4, 12, 25)))
    edges = np.append(edges[edges < size[0] - 4], size[0])
    walls = []
    for side in (-1, 1):
        front, half_depth = center_y + side * half_corridor, (center_y - half_corridor) / 2
        for start, end in pairwise(edges):
            walls.append(_make_box(start, front + side * half_depth, 0.08, half_depth, height))
            if rng.random() < 0.8:
                walls.append(
                    _make_box((start + end) / 2 - 1, front, (end - start) / 2 - 1, 0.08, height)
                )
    return walls


def _sample_beams(
    rng: Generator, size: np.ndarray, bay_size: np.ndarray, height: float
) -> list[Building]:
    """Return girders across the roof, and ducts and purlins along it."""
    beam_depth = rng.uniform(0.05, 0.15) * height
    (half_length, half_width), duct_spacing = size / 2, rng.uniform(2, 8)
    girders = [
        _make_box(
            x,
            half_width,
            0.15,
            half_width,
            height - rng.choice([0, 0.7]) * beam_depth,
            height - beam_depth,
        )
        for x in np.arange(bay_size[0] / 2, size[0], bay_size[0] / 2)
    ]
    ducts = [
        _make_box(
            half_length,
            y,
            half_length,
            rng.uniform(0.05, 0.4),
            height - 0.4 * beam_depth,
            height - 0.8 * beam_depth,
        )
        for y in np.arange(duct_spacing, size[1], duct_spacing)
    ]
    return girders + ducts
