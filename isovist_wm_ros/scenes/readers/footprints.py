"""Footprints and street lines from GIS files, in any coordinate reference system (CRS)."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.scenes.features import OSM_ATTRIBUTION, Features, Tags, is_building
from isovist_wm_ros.scenes.georeference import to_wgs84
from isovist_wm_ros.scenes.readers.parsing import PARSE_ERRORS, convert_format_errors

# Column aliases of OpenStreetMap keys. A Shapefile truncates names to ten characters.
_ALIASES = {
    "height": "height_m building_height building_h building:h bldg_height measuredheight",
    "building:levels": "building_levels building_l building:l levels floors num_floors storeys",
    "building:min_level": "building_min_level building_m building:m min_level min_floor",
    "building:part": "building_part building_p building:p",
    "roof:levels": "roof_levels roof_level roof:level",
}
_KEY_BY_ALIAS = {alias: key for key, aliases in _ALIASES.items() for alias in aliases.split()}
_STREET_LAYER_PATTERN = "street|road"
# "key"=>"value" in an hstore, or "key": "value" in JSON that is stored as text.
_QUOTED_PAIR = re.compile(r'"([\w:]{1,64})"(?:=>|: ?)"((?:[^"\\]|\\.){0,255})"')


@dataclass
class _Layer:
    name: str
    shapes: np.ndarray  # None where a shape could not be read
    properties: list[dict[str, Any]]
    crs: str | None


def read_geojson(path: Path, documents: list[dict[str, Any]]) -> Features:
    """Return the features of parsed GeoJSON: one document, or the records of a sequence."""
    with convert_format_errors(path, "GeoJSON"):
        items = [item for document in documents for item in document.get("features", [document])]
        shapes = np.array([_parse_shape(item.get("geometry", item)) for item in items], object)
        properties = [item.get("properties") or {} for item in items]
        layer = _Layer(path.stem, shapes, properties, _parse_crs(documents[0].get("crs")))
        features = _collect_features(path, [layer])
        features.attribution = features.attribution or str(documents[0].get("copyright", ""))
        return features


def read_layers(path: Path) -> Features:
    """Return the features of a file that GDAL reads: GeoPackage, Shapefile or FlatGeobuf."""
    import pyogrio.raw

    # GDAL detects an archive only by a lower-case suffix, and braces make its path explicit.
    source = f"/vsizip/{{{path}}}" if path.suffix.lower() == ".zip" else path
    layers = []
    with convert_format_errors(path, "GIS data"):
        for name, geometry_type in pyogrio.list_layers(source):
            if geometry_type is not None:
                metadata, _, wkb_shapes, columns = pyogrio.raw.read(
                    source, layer=name, force_2d=True
                )
                names = list(metadata["fields"])
                rows = zip(wkb_shapes, *(column.tolist() for column in columns), strict=True)
                properties = [dict(zip(names, row[1:], strict=True)) for row in rows]
                shapes = shapely.from_wkb(wkb_shapes, on_invalid="fix")
                layers.append(_Layer(name, shapes, properties, metadata["crs"]))
        return _collect_features(path, layers)


def _parse_crs(member: Any) -> str | None:
    """Return the CRS in the `crs` member of pre-RFC 7946 GeoJSON, or None if there is none."""
    match member:
        case {"type": authority, "properties": {"code": code}}:
            return f"{authority}:{code}"
        case {"properties": {"name": name} | {"urn": name}} | (str() as name):
            return name
    if member:
        raise ValueError(f"the crs member needs a name or an EPSG code, got {str(member)[:100]}")
    return None


def _parse_shape(geometry: Any) -> shapely.Geometry | None:
    try:
        return shapely.geometry.shape(geometry)
    except (*PARSE_ERRORS, shapely.errors.ShapelyError):
        return None


def _collect_features(path: Path, layers: list[_Layer]) -> Features:
    features = Features()
    areas, lines = {}, {}
    for layer in layers:
        shapes = _reproject_layer(path, layer)
        features.notes["skipped: unreadable shapes"] += int(shapely.is_missing(shapes).sum())
        tagged = list(zip(shapes, map(_flatten_tags, layer.properties), strict=True))
        dimensions = shapely.get_dimensions(shapes)
        areas[layer.name] = [tagged[index] for index in np.flatnonzero(dimensions == 2)]
        lines[layer.name] = [tagged[index] for index in np.flatnonzero(dimensions == 1)]
        # In Geofabrik's exports, waterways have an `fclass` column too.
        if re.search(_STREET_LAYER_PATTERN, layer.name.lower()):
            for tags in (tags for _, tags in lines[layer.name] if "fclass" in tags):
                tags.setdefault("highway", tags["fclass"])

    columns = {name.lower() for layer in layers for row in layer.properties for name in row}
    if columns & {"osm_id", "@id", "osmid", "tags"}:
        features.attribution = OSM_ATTRIBUTION

    # Where OpenStreetMap's keys are in use they decide. Otherwise the layer does.
    all_areas = [item for layer in areas.values() for item in layer]
    if "building" in columns or any("building" in tags for _, tags in all_areas):
        features.buildings = [(shape, tags) for shape, tags in all_areas if is_building(tags)]
        untagged_count = len(all_areas) - len(features.buildings)
        features.notes["skipped: areas with no building tag"] += untagged_count
    else:
        for shape, tags in _choose_layer(path, areas, "build"):
            features.buildings.append((shape, {"building": "yes"} | tags))
    features.streets = [item for layer in lines.values() for item in layer if "highway" in item[1]]
    if not features.streets and (untagged := _choose_layer(path, lines, _STREET_LAYER_PATTERN)):
        # Such lines often cross without sharing a point.
        noded = shapely.union_all([shape for shape, _ in untagged])
        features.streets = [(noded, {"highway": "road"})]
    return features


def _choose_layer(path: Path, layers: dict[str, list[Any]], pattern: str) -> list[Any]:
    """Return the items of the only non-empty layer, or of those whose name matches `pattern`."""
    names = [name for name, items in layers.items() if items]
    selected_names = [name for name in names if len(names) == 1 or re.search(pattern, name.lower())]
    if names and not selected_names:
        raise InputError(
            f"{path} has the layers {', '.join(names)}. Put '{pattern.split('|')[0]}' in the name "
            "of the one to use, or save it in a file of its own"
        )
    return [item for name in selected_names for item in layers[name]]


def _reproject_layer(path: Path, layer: _Layer) -> np.ndarray:
    """Return the shapes of `layer` in WGS 84 longitude and latitude."""
    if layer.crs:
        return shapely.transform(layer.shapes, lambda xy: to_wgs84(xy, str(layer.crs)))
    points = shapely.get_coordinates(layer.shapes)
    # No building is a tenth of a degree wide, so such areas indicate meters.
    areas = shapely.area(layer.shapes[shapely.get_dimensions(layer.shapes) == 2])
    if (len(points) and (np.median(np.abs(points), axis=0) > (180, 90)).any()) or (
        len(areas) and np.median(areas) > 0.01
    ):
        raise InputError(
            f"{path} names no CRS, and its coordinates are not longitude and latitude. "
            "Keep a Shapefile's .prj beside it, or set the CRS with: ogr2ogr -a_srs EPSG:CODE"
        )
    return layer.shapes


def _flatten_tags(properties: dict[str, Any]) -> Tags:
    """Return lower-case tags from the columns, and from a nested object, JSON text or hstore."""
    values = dict(properties)
    for nested in map(properties.get, ("tags", "other_tags", "all_tags")):
        if isinstance(nested, dict):
            values.update(nested)
        elif isinstance(nested, str):
            values.update(
                (key, text.replace('\\"', '"')) for key, text in _QUOTED_PAIR.findall(nested)
            )
    tags = {
        key.strip().lower(): str(value)
        for key, value in values.items()
        if value is not None and value == value and value != ""
    }
    return {_KEY_BY_ALIAS[key]: value for key, value in tags.items() if key in _KEY_BY_ALIAS} | tags
