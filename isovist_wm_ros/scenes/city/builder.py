"""A city from map features: project the shapes, extrude the buildings, build the street graph."""

from collections import Counter
from dataclasses import replace

import numpy as np
import shapely

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.scenes.city.buildings import build_building_prisms
from isovist_wm_ros.scenes.city.roads import Roads
from isovist_wm_ros.scenes.extrusion import build_city_scene
from isovist_wm_ros.scenes.features import Features
from isovist_wm_ros.scenes.georeference import MAX_RADIUS_M, Georeference
from isovist_wm_ros.scenes.scene import Building, Scene

_STREET_MARGIN_M = 100.0  # extracts contain whole ways, which can extend far beyond the buildings


def build_mapped_city(name: str, features: Features, plain: bool) -> Scene:
    """Return the scene for `features`. `plain` omits parts, passages and overpasses."""
    notes = features.notes
    shapes = np.array([shape for shape, _ in features.buildings], object)
    corners = shapely.bounds(shapes).reshape(-1, 2)
    corners = corners[(np.abs(corners) <= (180, 90)).all(axis=1)]
    if not len(corners):
        hint = f". To use its streets, name a pair: BUILDINGS+{name}" if features.streets else ""
        raise InputError(f"{name} contains no buildings{hint}")
    georeference = Georeference.from_median(corners)
    shapes = georeference.project(shapes)
    is_near = shapely.is_geometry(shapes)
    if is_near.mean() < 0.9 and (~is_near).sum() > 10:
        raise InputError(
            f"{name} extends more than {MAX_RADIUS_M / 1000:.0f} km from its center. "
            "Cut out one city, for example with `osmium extract` or `ogr2ogr -spat`"
        )
    notes["skipped: far from the rest"] += int((~is_near).sum())
    tags = [features.buildings[index][1] for index in np.flatnonzero(is_near)]
    buildings = build_building_prisms(shapes[is_near], tags, plain, notes)
    if not buildings:
        raise InputError(f"{name} contains no usable buildings: {dict(+notes)}")

    roads = _project_roads(features, georeference, buildings, notes)
    if not plain:
        buildings = roads.cut_passages(buildings, notes) + roads.lift_overpasses(notes)
    return build_city_scene(
        name,
        buildings,
        roads.build_graph(buildings, notes),
        georeference=georeference,
        attribution=features.attribution,
        notes=dict(+notes),
    )


def add_streets(scene: Scene, features: Features) -> Scene:
    """Return a georeferenced `scene` with the streets of `features`."""
    if scene.georeference is None:
        raise InputError(f"{scene.name} names no CRS, so mapped streets cannot be placed in it")
    notes, buildings = Counter(scene.notes), list(scene.buildings)
    streets = _project_roads(features, scene.georeference, buildings, notes).build_graph(
        buildings, notes
    )
    attribution = "; ".join(filter(None, [scene.attribution, features.attribution]))
    return replace(scene, streets=streets, attribution=attribution, notes=dict(+notes))


def _project_roads(
    features: Features, georeference: Georeference, buildings: list[Building], notes: Counter[str]
) -> Roads:
    """Return the above-ground roads within _STREET_MARGIN_M of the buildings' bounding box."""
    minimum, maximum = shapely.total_bounds([building.footprint for building in buildings]).reshape(
        2, 2
    )
    lines = georeference.project([line for line, _ in features.streets])
    lines = shapely.clip_by_rect(
        lines, *(minimum - _STREET_MARGIN_M), *(maximum + _STREET_MARGIN_M)
    )
    return Roads.from_shapes(lines, [tags for _, tags in features.streets], notes)
