"""OpenStreetMap as PBF, XML or Overpass JSON.

Rings are assembled here, not by osmium, which refuses unsorted files and an editor's negative ids
and silently drops every building that the edge of an extract has cut.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import osmium
import shapely

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.scenes.features import (
    OSM_ATTRIBUTION,
    Features,
    Tags,
    extract_parts,
    is_building,
)
from isovist_wm_ros.scenes.readers.parsing import convert_format_errors, stream_xml

Element = dict[str, Any]  # a node, way or relation, in the structure of Overpass JSON
Point = tuple[float, float]


@dataclass
class _Extract:
    """Ways by id, and each multipolygon's tags with the ids of its outer and inner ways."""

    lines: dict[int, shapely.Geometry] = field(default_factory=dict)
    tags: dict[int, Tags] = field(default_factory=dict)
    multipolygons: list[tuple[Tags, list[int], list[int]]] = field(default_factory=list)

    def add_multipolygon(self, tags: Tags, ways: list[tuple[int, str]]) -> None:
        # Until 2017 a building's tags could be on its outer way, with none on the relation.
        if tags.get("type") == "multipolygon" and (is_building(tags) or len(tags) == 1):
            outer = [way for way, role in ways if role != "inner"]
            self.multipolygons.append((tags, outer, [way for way, role in ways if role == "inner"]))


def read_pbf(path: Path) -> Features:
    extract = _Extract()
    file = osmium.io.File(str(path), "pbf")  # osmium infers formats only from lower-case suffixes
    with convert_format_errors(path, "OpenStreetMap data"):
        relations = osmium.FileProcessor(file, osmium.osm.RELATION)
        for item in relations.with_filter(osmium.filter.TagFilter(("type", "multipolygon"))):
            assert isinstance(item, osmium.osm.Relation)
            ways = [(member.ref, member.role) for member in item.members if member.type == "w"]
            extract.add_multipolygon(_get_object_tags(item), ways)
        members = {way for _, outer, inner in extract.multipolygons for way in outer + inner}

        locations = osmium.NodeLocationsForWays(osmium.index.create_map("flex_mem"))
        locations.ignore_errors()
        with osmium.io.Reader(file, osmium.osm.NODE) as nodes:
            osmium.apply(nodes, locations)
        factory, wkb_lines = osmium.geom.WKBFactory(), {}
        for item in osmium.FileProcessor(file, osmium.osm.WAY).with_filter(locations):
            assert isinstance(item, osmium.osm.Way)
            tags = _get_object_tags(item)
            if "highway" in tags or is_building(tags) or item.id in members:
                extract.tags[item.id] = tags
                try:
                    wkb_lines[item.id] = bytes.fromhex(factory.create_linestring(item))
                except (osmium.InvalidLocationError, RuntimeError):
                    points = [
                        (node.lon, node.lat) if node.location.valid() else None
                        for node in item.nodes
                    ]
                    wkb_lines[item.id] = _make_line(points).wkb
        extract.lines = dict(
            zip(wkb_lines, shapely.from_wkb(list(wkb_lines.values())), strict=True)
        )
    return _collect_features(extract)


def read_xml(path: Path) -> Features:
    elements: list[Element] = []
    remark: list[str] = []
    current: Element = {}

    def on_start(name: str, attributes: dict[str, str]) -> None:
        nonlocal current
        if name in ("node", "way", "relation", "remark"):
            current = {**attributes, "type": name}
            if attributes.get("action") != "delete" and attributes.get("visible") != "false":
                elements.append(current)
        elif name == "tag":
            current.setdefault("tags", {})[attributes["k"]] = attributes["v"]
        elif name == "member":
            current.setdefault("members", []).append(attributes)
        elif name == "nd":
            owner = current["members"][-1] if "members" in current else current
            owner.setdefault("nodes", []).append(attributes.get("ref"))
            owner.setdefault("geometry", []).append(attributes if "lon" in attributes else None)

    def on_text(content: str) -> None:
        if current.get("type") == "remark":
            remark.append(content)

    stream_xml(path, on_start, on_text)
    return read_overpass(path, {"elements": elements, "remark": "".join(remark).strip()})


def read_overpass(path: Path, document: dict[str, Any]) -> Features:
    """Return the features of Overpass JSON.

    Ways may precede their nodes, repeat, or have inline coordinates (`out geom`).
    """
    extract = _Extract()
    with convert_format_errors(path, "OpenStreetMap data"):
        require_complete_reply(path, document)
        elements = document["elements"]
        nodes = {
            element["id"]: _parse_point(element)
            for element in elements
            if element["type"] == "node" and "lon" in element
        }

        def add_way(way_id: int, way: Element) -> None:
            inline = [point and _parse_point(point) for point in way.get("geometry", ())]
            points = inline if any(inline) else [nodes.get(ref) for ref in way.get("nodes", ())]
            if any(points) or way_id not in extract.lines:
                extract.lines[way_id] = _make_line(points)
            extract.tags.setdefault(way_id, {}).update(_get_element_tags(way))

        for element in elements:
            if element["type"] == "way":
                add_way(int(element["id"]), element)
            elif element["type"] == "relation":
                ways = [member for member in element.get("members", ()) if member["type"] == "way"]
                for way in ways:
                    add_way(int(way["ref"]), way)
                roles = [(int(way["ref"]), way.get("role", "")) for way in ways]
                extract.add_multipolygon(_get_element_tags(element), roles)
    return _collect_features(extract)


def require_complete_reply(path: Path, document: dict[str, Any]) -> None:
    """Raise InputError on a timeout or memory error, which Overpass reports only in a remark."""
    if "runtime error" in str(remark := document.get("remark")):
        raise InputError(f"{path} is incomplete ({remark}). Download a smaller area")


def _collect_features(extract: _Extract) -> Features:
    features = Features(attribution=OSM_ATTRIBUTION)
    outlines = {way: tags for way, tags in extract.tags.items() if is_building(tags)}
    for tags, outer, inner in extract.multipolygons:
        if (
            len(outer) == 1
            and "building" in outlines.get(outer[0], {})
            and ("building" in tags or len(tags) == 1)
        ):  # the way is this same building, and would fill its courtyards
            tags = outlines.pop(outer[0]) | tags
        if is_building(tags):
            shells = _assemble_polygons([extract.lines.get(way) for way in outer], features.notes)
            for hole in _assemble_polygons([extract.lines.get(way) for way in inner], Counter()):
                # A shell smaller than the hole may be an island within it.
                shells = np.where(shapely.area(shells) > hole.area, shells - hole, shells)
            features.buildings.append((shapely.union_all(shells), tags))

    lines = [extract.lines[way] for way in outlines]
    features.buildings += zip(_close_rings(lines, features.notes), outlines.values(), strict=True)
    features.streets = [
        (extract.lines[way], tags) for way, tags in extract.tags.items() if "highway" in tags
    ]
    return features


def _assemble_polygons(lines: list[shapely.Geometry | None], notes: Counter[str]) -> np.ndarray:
    """Return valid polygons for the rings that `lines` form when joined end to end."""
    if len(lines) > 1:
        lines = list(shapely.get_parts(shapely.line_merge(shapely.geometrycollections(lines))))
    polygons = _close_rings(lines, notes)
    if len(polygons) == 1 and polygons[0].area > 0 and polygons[0].is_valid:
        return polygons
    return extract_parts(shapely.make_valid(polygons), shapely.GeometryType.POLYGON)[0]


def _close_rings(lines: list[shapely.Geometry | None], notes: Counter[str]) -> np.ndarray:
    """Return a polygon for each line, closed if open; empty if the line has too few points."""
    shapes = np.array(lines, object)
    polygons = np.full(len(shapes), shapely.Polygon())
    is_closed = shapely.is_closed(shapes)
    is_usable = shapely.get_num_coordinates(shapes) >= 3 + is_closed
    if is_usable.any():
        points, ring_indices = shapely.get_coordinates(shapes[is_usable], return_index=True)
        polygons[is_usable] = shapely.polygons(shapely.linearrings(points, indices=ring_indices))
        notes["outlines repaired"] += int((is_usable & ~is_closed).sum())
    return polygons


def _make_line(points: list[Point | None]) -> shapely.Geometry:
    """Return the line of a way, split at missing nodes so that no street spans the gap."""
    runs = [list(run) for is_present, run in groupby(points, bool) if is_present]
    runs = [run for run in runs if len(run) > 1]
    return shapely.linestrings(runs[0]) if len(runs) == 1 else shapely.MultiLineString(runs)


def _parse_point(node: Element) -> Point | None:
    lon, lat = float(node["lon"]), float(node["lat"])
    return (lon, lat) if abs(lon) <= 180 and abs(lat) <= 90 else None


def _get_element_tags(element: Element) -> Tags:
    return {key: str(value) for key, value in element.get("tags", {}).items()}


def _get_object_tags(item: osmium.osm.OSMObject) -> Tags:
    return {tag.k: tag.v for tag in item.tags}
