"""Small maps defined in meters around ORIGIN, written in each OpenStreetMap format."""

import json
from xml.sax.saxutils import quoteattr

import numpy as np
import osmium

from isovist_wm_ros.scenes import load_scene
from isovist_wm_ros.scenes.georeference import Georeference

ORIGIN = Georeference(2.35, 48.85)
UP, EAST, NORTH = (0, 0, 1), (1, 0, 0), (0, 1, 0)


def make_ring(west, south, east, north):
    return [(west, south), (east, south), (east, north), (west, north), (west, south)]


def to_scene_point(scene, x, y, z):
    """Return the scene coordinates of the map point (x, y, z)."""
    return np.append(scene.georeference.to_local(ORIGIN.to_lonlat([x, y])), z)


def is_solid_at(scene, x, y, z=1.6):
    return bool(scene.is_solid(to_scene_point(scene, x, y, z)))


def cast_ray(scene, point, direction):
    return float(scene.cast(to_scene_point(scene, *point), direction))


def get_roof_height(scene, x, y):
    return 900 - cast_ray(scene, (x, y, 900), (0, 0, -1))


class MapBuilder:
    """OpenStreetMap elements. In keyword tags, a double underscore stands for a colon."""

    def __init__(self, directory):
        self.directory, self.nodes, self.ways, self.relations = directory, {}, [], []

    def add_way(self, points, **tags):
        nodes = [self.nodes.setdefault(point, len(self.nodes) + 1) for point in points]
        return self._add_element(self.ways, "way", tags, nodes=nodes)

    def add_building(self, west, south, east, north, **tags):
        return self.add_way(make_ring(west, south, east, north), **{"building": "yes", **tags})

    def add_multipolygon(self, outer, inner, **tags):
        roles = [(way, "outer") for way in outer] + [(way, "inner") for way in inner]
        members = [{"type": "way", "ref": way, "role": role} for way, role in roles]
        self._add_element(
            self.relations, "relation", {"type": "multipolygon", **tags}, members=members
        )

    def get_elements(self):
        lonlat = ORIGIN.to_lonlat(np.reshape(list(self.nodes), (-1, 2))).tolist()
        nodes = [
            {"type": "node", "id": node_id, "lon": lon, "lat": lat}
            for node_id, (lon, lat) in zip(self.nodes.values(), lonlat, strict=True)
        ]
        return nodes + self.ways + self.relations

    def save(self, suffix=".json"):
        path = self.directory / f"map{suffix}"
        if suffix == ".json":
            path.write_text(json.dumps({"elements": self.get_elements()}))
        elif suffix == ".osm":
            path.write_text(format_osm_xml(self.get_elements()), encoding="utf-8")
        else:
            with osmium.SimpleWriter(path, overwrite=True) as writer:
                osmium.apply(self.save(".osm"), writer)
        return path

    def load(self, suffix=".json", **options):
        return load_scene(self.save(suffix), **options)

    def _add_element(self, elements, element_type, tags, **content):
        tags = {key.replace("__", ":"): str(value) for key, value in tags.items()}
        elements.append({"type": element_type, "id": len(elements) + 1, "tags": tags, **content})
        return len(elements)


def format_osm_xml(elements):
    def format_attributes(values):
        scalars = {k: v for k, v in values.items() if not isinstance(v, list | dict)}
        return "".join(f" {key}={quoteattr(str(value))}" for key, value in scalars.items())

    lines = ['<?xml version="1.0" encoding="UTF-8"?>', '<osm version="0.6">']
    for element in elements:
        element_type = element["type"]
        attributes = {key: value for key, value in element.items() if key != "type"}
        lines.append(f"<{element_type}{format_attributes(attributes)}>")
        lines += [f'<nd ref="{node}"/>' for node in element.get("nodes", ())]
        lines += [f"<member{format_attributes(member)}/>" for member in element.get("members", ())]
        lines += [
            f"<tag{format_attributes({'k': k, 'v': v})}/>"
            for k, v in element.get("tags", {}).items()
        ]
        lines.append(f"</{element_type}>")
    return "\n".join([*lines, "</osm>"])
