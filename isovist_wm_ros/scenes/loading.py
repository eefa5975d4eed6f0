"""Loading a scene from a source name. Each reader and its libraries are imported on demand."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from isovist_wm_ros.errors import FileFormatError, InputError
from isovist_wm_ros.files import resolve_source_paths
from isovist_wm_ros.scenes.features import Features
from isovist_wm_ros.scenes.readers.parsing import get_format_suffix, read_json_sequence
from isovist_wm_ros.scenes.scene import Box, Scene

JSON_SUFFIXES = (".json", ".geojson", ".cityjson", ".jsonl", ".geojsonl", ".geojsons", ".ndjson")
MAP_SUFFIXES = (".pbf", ".osm", ".xml", *JSON_SUFFIXES, ".gpkg", ".shp", ".fgb", ".zip")
MESH_SUFFIXES = (".obj", ".stl", ".ply", ".off", ".gltf", ".glb", ".dae")
SDF_SUFFIXES = (".sdf", ".world")
MAX_SPAN_M = 120_000.0

_OPTION_SCOPES = {
    "box": "maps",
    "height": "building footprints",
    "unit": "building footprints",
    "up": "mesh files",
    "scale": "mesh files",
}
_OPTION_PATTERN = re.compile(rf"@({'|'.join(_OPTION_SCOPES)})=([^@]*)")


def load_scene(source: str | Path, *, plain: bool = False) -> Scene:
    """Return the scene of a city, a mesh, a Gazebo world or "procedural:SEED".

    "BUILDINGS+STREETS" pairs two files. Options follow the name:

    - "@box=WEST,SOUTH,EAST,NORTH" restricts a city's walks to those degrees.
    - "@height=COLUMN" and "@unit=ft" name the column of building heights and its unit.
    - "@up=y" and "@scale=0.001" set a mesh's up axis and its meters per unit.

    `plain` makes each footprint one bare prism.
    """
    if str(source).startswith("procedural:"):
        from isovist_wm_ros.scenes.procedural.generator import generate_scene

        return generate_scene(str(source).removeprefix("procedural:"), plain)

    name, options = split_source_options(str(source))
    path, *paired_paths = resolve_source_paths(name)
    streets_path = paired_paths[0] if paired_paths else None
    suffix = get_format_suffix(path)
    is_model_directory = any((path / file).is_file() for file in ("model.sdf", "model.config"))
    if suffix in MAP_SUFFIXES:
        scene = _load_city(path, streets_path, plain, options)
    elif streets_path:
        raise InputError(f"{path} is not a map, so it cannot be paired with streets")
    elif suffix in MESH_SUFFIXES:
        from isovist_wm_ros.scenes.readers.meshes import load_mesh_scene

        scale = _parse_scale(options.pop("scale", "1"))
        scene = load_mesh_scene(path, options.pop("up", None), scale)
    elif suffix in SDF_SUFFIXES or is_model_directory:
        from isovist_wm_ros.scenes.readers.sdf import load_sdf_scene

        scene = load_sdf_scene(path)
    elif suffix == ".drc":
        raise FileFormatError(f"{path} is a Draco mesh. Decode it to OBJ or PLY with draco_decoder")
    else:
        suffixes = " ".join(MAP_SUFFIXES + MESH_SUFFIXES + SDF_SUFFIXES)
        raise InputError(
            f"{path} is not a scene. Name procedural:SEED or a file ending in {suffixes}"
        )

    if not (span_m := float(np.ptp(scene.vertices, axis=0).max())) < MAX_SPAN_M:
        raise InputError(
            f"{path} spans {span_m / 1000:.3g} km, and the limit is {MAX_SPAN_M / 1000:.0f}. "
            "If it is a mesh in millimeters, add @scale=0.001 to its name"
        )
    if "box" in options:
        scene = _restrict_to_box(scene, options.pop("box"))
    for key in options:  # those that no reader consumed
        raise InputError(f"@{key} applies only to {_OPTION_SCOPES[key]}, not to {path}")
    return scene


def split_source_options(source: str) -> tuple[str, dict[str, str]]:
    """Return `source` without its "@KEY=VALUE" options, and the options by key."""
    return _OPTION_PATTERN.sub("", source), dict(_OPTION_PATTERN.findall(source))


def parse_box(text: str) -> Box:
    """Return the box for "WEST,SOUTH,EAST,NORTH" in degrees. An empty value is unbounded."""
    try:
        values = zip(text.split(","), (-180, -90, 180, 90), strict=True)
        west, south, east, north = (float(value.strip() or limit) for value, limit in values)
    except ValueError:
        west = south = east = north = math.nan
    if not (-180 <= west < east <= 180 and -90 <= south < north <= 90):
        raise InputError(f"box must be WEST,SOUTH,EAST,NORTH in degrees, got {text!r}")
    return west, south, east, north


def is_in_box(scene: Scene, points: np.ndarray, box: Box) -> np.ndarray:
    """Return whether each of the (N, 2) or (N, 3) scene points lies within `box`."""
    degrees = scene.to_lonlat(points[:, :2])
    return np.all((degrees >= box[:2]) & (degrees <= box[2:]), axis=1)


def _load_city(
    path: Path, streets_path: Path | None, plain: bool, options: dict[str, str]
) -> Scene:
    """Return the scene of one or two map files, and remove the consumed keys from `options`."""
    from isovist_wm_ros.scenes.city.builder import add_streets, build_mapped_city
    from isovist_wm_ros.scenes.city.heights import select_height_column

    city = _read_map(path, plain)
    if isinstance(city, Features) and options.keys() & {"height", "unit"}:
        column, unit = options.pop("height", "height"), options.pop("unit", "m")
        city.buildings = select_height_column(path.name, city.buildings, column, unit)
    if streets_path is None:
        return city if isinstance(city, Scene) else build_mapped_city(path.name, city, plain)
    street_features = _read_map(streets_path, plain)
    if isinstance(street_features, Scene) or not street_features.streets:
        raise InputError(
            f"{streets_path} contains no streets. A pair is BUILDINGS+STREETS, in that order"
        )
    if isinstance(city, Scene):
        scene = add_streets(city, street_features)
    else:
        attribution = city.attribution or street_features.attribution
        city = replace(city, streets=street_features.streets, attribution=attribution)
        scene = build_mapped_city(path.name, city, plain)
    if scene.streets is None:
        raise InputError(f"no street in {streets_path} runs near the buildings in {path}")
    return scene


def _read_map(path: Path, plain: bool) -> Features | Scene:
    from isovist_wm_ros.scenes.readers import cityjson, footprints, osm

    suffix = get_format_suffix(path)
    if suffix == ".pbf":
        return osm.read_pbf(path)
    if suffix in (".osm", ".xml"):
        return osm.read_xml(path)
    if suffix not in JSON_SUFFIXES:
        return footprints.read_layers(path)
    match documents := read_json_sequence(path):
        case [{"type": "CityJSON"}, *_]:
            return cityjson.read_cityjson(path, documents, plain)
        case [{"elements": _} as document]:
            return osm.read_overpass(path, document)
        case [{"features": _} | {"geometry": _} | {"coordinates": _} | {"geometries": _}, *_]:
            return footprints.read_geojson(path, documents)
    raise FileFormatError(f"{path} is not GeoJSON, CityJSON or an Overpass reply")


def _restrict_to_box(scene: Scene, text: str) -> Scene:
    """Return the scene with only the streets in the box. Buildings stay, since they are visible."""
    box = parse_box(text)
    if scene.streets is None:
        raise InputError(f"@box selects streets, and {scene.name} has none")
    edge_mask = is_in_box(scene, scene.streets.nodes, box)[scene.streets.edges].all(axis=1)
    if not edge_mask.any():
        lon, lat = scene.to_lonlat(scene.streets.nodes[:, :2]).T
        span = f"{lon.min():.4f},{lat.min():.4f},{lon.max():.4f},{lat.max():.4f}"
        raise InputError(f"no street of {scene.name} lies in the box {text}: they span {span}")
    streets = scene.streets.select(edge_mask)
    return replace(scene, name=f"{scene.name}@box={text}", streets=streets, box=box)


def _parse_scale(text: str) -> float:
    try:
        scale = float(text)
    except ValueError:
        scale = math.nan
    if not 0 < scale < math.inf:
        raise InputError(
            f"@scale must be positive, in meters per mesh unit, such as 0.001; got {text!r}"
        )
    return scale
