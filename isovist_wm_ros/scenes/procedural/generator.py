"""Seeded towns and interiors, named "procedural:SEED" or "procedural:SEED:STYLE"."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import shapely
from numpy.random import Generator

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.scenes.extrusion import Mesh, build_city_scene, build_prism_mesh, merge_meshes
from isovist_wm_ros.scenes.procedural.interiors import sample_hall_mesh
from isovist_wm_ros.scenes.procedural.layouts import EXTENT_M, STYLES, Road, Style
from isovist_wm_ros.scenes.procedural.offices import sample_office_mesh
from isovist_wm_ros.scenes.procedural.terrain import Terrain, build_beam_mesh
from isovist_wm_ros.scenes.roadsides import get_half_widths
from isovist_wm_ros.scenes.routes import subdivide_streets
from isovist_wm_ros.scenes.scene import Building, Scene, Streets

# The default style is STYLE_CYCLE[seed % 7]. Since 7 and 10 are coprime, the seeds of each dataset
# split (every tenth seed) cover all styles.
STYLE_CYCLE = ("grid", "radial", "organic", "suburb", "open", "hall", "open")
STYLE_NAMES = (*STYLE_CYCLE, "office")  # a style's first index seeds its scenes: only append

_WALKABLE_EXTENT_M = EXTENT_M - 100  # streets end one sensor range before the edge of the town
_DECK_HEIGHT_M = 6.5
_DECK_HALF_WIDTH_M = 5.0
_RAMP_SLOPE = 0.09


def generate_scene(spec: str, plain: bool = False) -> Scene:
    """Return the scene for a `spec` such as "7" or "7:suburb". `plain` gives flat, bare prisms."""
    match = re.fullmatch(r"([0-9]{1,18})(?::(\w+))?", spec)
    if not match or match[2] not in (None, *STYLE_NAMES):
        raise InputError(
            f"procedural:{spec} is not procedural:SEED or procedural:SEED:STYLE, with an integer "
            f"SEED and a STYLE from {', '.join(dict.fromkeys(STYLE_NAMES))}"
        )
    seed = int(match[1])
    style = match[2] or STYLE_CYCLE[seed % len(STYLE_CYCLE)]
    name, notes = f"procedural:{spec}", {"style": style}
    rng = np.random.default_rng([seed, STYLE_NAMES.index(style)])
    if style == "hall":
        return Scene(name, *sample_hall_mesh(rng, plain), notes=notes)
    if style == "office":
        return Scene(name, *sample_office_mesh(rng), notes=notes)

    roads = STYLES[style].sample_roads(rng)
    streets = _build_street_graph(roads)
    buildings = _sample_buildings(rng, roads, STYLES[style])
    if plain:
        return build_city_scene(name, buildings, _select_walkable(streets), notes=notes)
    return replace(
        _build_detailed_town(rng, STYLES[style], streets, buildings), name=name, notes=notes
    )


def _build_street_graph(roads: list[Road]) -> Streets:
    lines = np.array([shapely.linestrings(line) for line, _ in roads])
    town = shapely.box(-EXTENT_M, -EXTENT_M, EXTENT_M, EXTENT_M)
    noded = shapely.get_parts(shapely.union_all(lines).intersection(town))
    xy, line_indices = shapely.get_coordinates(noded, return_index=True)
    points, node_indices = np.unique(xy.round(4), axis=0, return_inverse=True)
    starts = np.flatnonzero(line_indices[:-1] == line_indices[1:])
    edges = node_indices.ravel()[np.column_stack([starts, starts + 1])]
    road_indices = shapely.STRtree(lines).nearest(shapely.points(points[edges].mean(axis=1)))
    street_types = np.array([street_type for _, street_type in roads])[road_indices]
    return subdivide_streets(
        Streets(np.column_stack([points, np.zeros(len(points))]), edges, street_types)
    )


def _select_walkable(streets: Streets) -> Streets:
    return streets.select(
        np.abs(streets.nodes[streets.edges, :2]).max(axis=(1, 2)) < _WALKABLE_EXTENT_M
    )


def _sample_buildings(rng: Generator, roads: list[Road], style: Style) -> list[Building]:
    """Return buildings along the perimeter of each block. Some blocks stay empty, as squares."""
    lines = [shapely.linestrings(line) for line, _ in roads]
    street_types = np.array([street_type for _, street_type in roads])
    widths = get_half_widths(street_types) + rng.uniform(*style.setback)
    corridors = shapely.union_all(shapely.buffer(lines, widths, cap_style="square", quad_segs=1))
    blocks = shapely.get_parts(shapely.box(-EXTENT_M, -EXTENT_M, EXTENT_M, EXTENT_M) - corridors)
    blocks = blocks[(shapely.area(blocks) > 60) & (rng.random(len(blocks)) < 0.93)]

    plots = [_sample_plots(rng, block, style) for block in blocks]
    plot_blocks = np.repeat(blocks, [len(corners) for corners in plots])
    footprints = shapely.intersection(shapely.polygons(np.concatenate(plots)), plot_blocks)
    footprints = shapely.get_parts(
        footprints[rng.random(len(plot_blocks)) < rng.uniform(*style.built_fraction)]
    )
    footprints = footprints[shapely.area(footprints) > 20]
    heights = rng.uniform(*style.height) * rng.lognormal(0, style.height_spread, len(footprints))
    return list(map(Building, footprints, heights.clip(3.0, 280.0)))


def _sample_plots(rng: Generator, block: shapely.Polygon, style: Style) -> np.ndarray:
    """Return (N, 4, 2) rectangles that extend inward from the outline of `block`."""
    outline = shapely.orient_polygons(block.simplify(1.5)).exterior
    corners = shapely.get_coordinates(outline)
    plots = [np.empty((0, 4, 2))]
    for start, end in pairwise(corners):
        length = np.hypot(*(end - start))
        plot_count = max(1, round(length / (rng.uniform(*style.frontage) + np.mean(style.gap))))
        cuts = np.cumsum(np.append(0, rng.uniform(0.6, 1.4, plot_count)))
        cuts *= length / cuts[-1]
        inset = np.minimum(rng.uniform(*style.gap, plot_count) / 2, 0.3 * np.diff(cuts))
        left, right = cuts[:-1] + inset, cuts[1:] - inset
        front = (rng.random(plot_count) < 0.3) * rng.uniform(0, 2, plot_count)
        front += rng.random(plot_count) * inset
        back = front + rng.uniform(*style.depth, plot_count)
        direction = (end - start) / length
        local_corners = np.array([[left, right, right, left], [front, front, back, back]]).T
        plots.append(start + local_corners @ np.array([direction, [-direction[1], direction[0]]]))
    return np.concatenate(plots)


def _build_detailed_town(
    rng: Generator, style: Style, streets: Streets, buildings: list[Building]
) -> Scene:
    """Return the town with terrain, arcades, towers and possibly an overpass."""
    terrain = Terrain(rng, streets, EXTENT_M + 20, style.bank_height)
    nodes = np.column_stack([streets.nodes[:, :2], terrain.get_height(streets.nodes[:, :2])])
    streets, meshes = _select_walkable(replace(streets, nodes=nodes)), [terrain.build_mesh()]
    if rng.random() < style.overpass_probability:
        streets, deck = _add_overpass(rng, streets, terrain)
        corridor = shapely.linestrings(deck).buffer(_DECK_HALF_WIDTH_M + 2)
        buildings = [
            building for building in buildings if not corridor.intersects(building.footprint)
        ]
        meshes += _build_deck_meshes(deck, terrain)

    centers = shapely.get_coordinates(
        shapely.centroid([building.footprint for building in buildings])
    )
    arcade_probability = rng.choice([0.0, 0.08, 0.3])
    volumes = [
        Building(part.footprint, ground + part.top, ground + (part.base or -8.0))
        for building, ground in zip(buildings, terrain.get_height(centers), strict=True)
        for part in _add_arcade_or_tower(rng, building, arcade_probability)
    ]
    return Scene("", *merge_meshes([*meshes, build_prism_mesh(volumes)]), streets, volumes)


def _add_arcade_or_tower(
    rng: Generator, building: Building, arcade_probability: float
) -> list[Building]:
    """Return `building` unchanged, as a block over an arcade, or as a podium with a tower."""
    footprint, top, random_value = building.footprint, building.top, rng.random()
    has_arcade = random_value < arcade_probability and top > 7
    if not (has_arcade or random_value > 0.6):
        return [building]
    core = footprint.buffer(-rng.uniform(2, 3.5), join_style="mitre")
    if core.is_empty or core.geom_type != "Polygon":
        return [building]
    if not has_arcade:
        return [Building(footprint, top * rng.uniform(0.4, 0.85)), Building(core, top)]
    ceiling = rng.uniform(3.5, 5)
    x, y = shapely.get_coordinates(footprint.exterior.segmentize(rng.uniform(3.5, 6)))[1:].T
    columns = [Building(box, ceiling) for box in shapely.box(x - 0.3, y - 0.3, x + 0.3, y + 0.3)]
    return [Building(footprint, top, ceiling), Building(core, ceiling), *columns]


def _add_overpass(rng: Generator, streets: Streets, terrain: Terrain) -> tuple[Streets, np.ndarray]:
    """Return `streets` with a ramped deck between two distant nodes, and its (N, 3) center line."""
    first = rng.integers(len(streets.nodes))
    distances = np.linalg.norm(streets.nodes - streets.nodes[first], axis=1)
    last = np.abs(distances - rng.uniform(220, 320)).argmin()
    arc_lengths = np.linspace(0, distances[last], int(distances[last] / 6) + 3)
    deck = np.linspace(streets.nodes[first], streets.nodes[last], len(arc_lengths))
    rise = np.minimum(_RAMP_SLOPE * np.minimum(arc_lengths, arc_lengths[::-1]), _DECK_HEIGHT_M)
    deck[:, 2] = terrain.get_height(deck[:, :2]) + rise

    chain = np.array([first, *(len(streets.nodes) + np.arange(len(deck) - 2)), last])
    edges = np.vstack([streets.edges, np.column_stack([chain[:-1], chain[1:]])])
    street_types = np.append(streets.street_types, ["residential"] * (len(deck) - 1))
    return Streets(np.vstack([streets.nodes, deck[1:-1]]), edges, street_types), deck


def _build_deck_meshes(deck: np.ndarray, terrain: Terrain) -> list[Mesh]:
    half_width = _DECK_HALF_WIDTH_M
    piers = [
        Building(shapely.Point(x, y).buffer(0.8, quad_segs=2), z - 0.5, ground - 2)
        for (x, y, z), ground in zip(deck[::4], terrain.get_height(deck[::4, :2]), strict=True)
    ]
    return [
        build_beam_mesh(deck, half_width, -half_width, -0.9, 0.0),
        build_beam_mesh(deck[2:-2], half_width, half_width - 0.25, 0.0, 0.9),
        build_beam_mesh(deck[2:-2], 0.25 - half_width, -half_width, 0.0, 0.9),
        build_prism_mesh(piers),
    ]
