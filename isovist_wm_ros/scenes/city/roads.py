"""The street graph of tagged lines, and the passages and bridge decks that they imply."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np
import shapely

from isovist_wm_ros.scenes.city.buildings import LAYER_HEIGHT_M
from isovist_wm_ros.scenes.city.heights import parse_layers, parse_length
from isovist_wm_ros.scenes.features import Tags, extract_parts, has_flag, mask_shapes
from isovist_wm_ros.scenes.scene import EYE_HEIGHT_M, Building, Streets

_PASSAGE_HEIGHT_M = 4.0
_DECK_THICKNESS_M = 1.0
_WALL_TOLERANCE_M = 0.2  # a path may end this far inside a wall without being blocked

_NON_STREET_TYPES = {
    "abandoned", "bus_stop", "construction", "corridor", "disused", "elevator", "planned",
    "platform", "proposed", "raceway", "razed", "rest_area", "services", "virtual",
}  # fmt: skip
_MOTORWAY_TYPES = {"motorway", "motorway_link"}
_PATH_TYPES = {"footway", "path", "steps", "cycleway", "bridleway", "sidewalk", "crossing"}
_SIDEWALK_TYPES = {"sidewalk": "sidewalk", "crossing": "crossing", "traffic_island": "crossing"}
_PASSAGE_TYPES = ("building_passage", "passage")


@dataclass
class Roads:
    """Lines in meters that run outdoors or through a passage, each with its tags."""

    lines: np.ndarray
    tags: list[Tags]

    @classmethod
    def from_shapes(cls, shapes: np.ndarray, tags: list[Tags], notes: Counter[str]) -> "Roads":
        """Return the lines in `shapes` that are streets, and neither underground nor indoors."""
        is_hidden = np.array([_is_hidden(item) for item in tags], bool)
        is_non_street = np.array(
            [item["highway"] in _NON_STREET_TYPES or has_flag(item, "area") for item in tags]
        )
        notes["skipped: streets underground or indoors"] += int(is_hidden.sum())
        shapes = mask_shapes(shapes, np.logical_or(is_hidden, is_non_street))
        lines, shape_indices = extract_parts(shapes, shapely.GeometryType.LINESTRING)
        return cls(lines, [tags[index] for index in shape_indices])

    def cut_passages(self, buildings: list[Building], notes: Counter[str]) -> list[Building]:
        """Return `buildings` with a corridor removed along each covered way."""
        covered_ways = [
            index
            for index, tags in enumerate(self.tags)
            if has_flag(tags, "tunnel") or has_flag(tags, "covered")
        ]
        low_footprints = np.array(
            [item.footprint if item.base < _PASSAGE_HEIGHT_M else None for item in buildings]
        )
        query_indices, building_indices = shapely.STRtree(low_footprints).query(
            self.lines[covered_ways], "intersects"
        )
        ways = np.array(covered_ways, int)[query_indices]
        overlaps = shapely.intersection(self.lines[ways], low_footprints[building_indices])
        is_crossing = shapely.length(overlaps) > _WALL_TOLERANCE_M
        notes["passages cut"] += len(np.unique(ways[is_crossing]))
        corridors = defaultdict(list)
        for way, index in zip(ways[is_crossing], building_indices[is_crossing], strict=True):
            corridors[index].append(self._build_surface(way, cap_style="square"))

        result = [building for index, building in enumerate(buildings) if index not in corridors]
        for index, surfaces in corridors.items():
            building, corridor = buildings[index], shapely.union_all(surfaces)
            result += _split_into_prisms(building, building.footprint - corridor)
            headroom = min(_PASSAGE_HEIGHT_M, 0.9 * building.top)
            if headroom > EYE_HEIGHT_M + _WALL_TOLERANCE_M:
                upper_part = replace(building, base=max(headroom, building.base))
                result += _split_into_prisms(upper_part, building.footprint & corridor)
        return result

    def lift_overpasses(self, notes: Counter[str]) -> list[Building]:
        """Return decks for the bridges that cross another street, and remove their lines.

        Other bridges, such as those over water, remain streets at z = 0.
        """
        is_bridge = np.array([has_flag(item, "bridge") for item in self.tags], bool)
        bridges = np.flatnonzero(is_bridge)
        ground_roads = shapely.STRtree(mask_shapes(self.lines, is_bridge))
        lifted = bridges[np.unique(ground_roads.query(self.lines[bridges], "crosses")[0])]
        notes["overpasses"] += len(lifted)
        decks = []
        for way in lifted:
            base = LAYER_HEIGHT_M * max(1.0, *parse_layers(self.tags[way].get("layer", "")))
            surface = self._build_surface(way, cap_style="flat")
            decks += _split_into_prisms(Building(surface, base + _DECK_THICKNESS_M, base), surface)
        self.lines[lifted] = None
        return decks

    def build_graph(self, buildings: list[Building], notes: Counter[str]) -> Streets | None:
        """Return the segments joined at shared points, without those that enter a building."""
        points, way_indices = shapely.get_coordinates(self.lines, return_index=True)
        unique_points, node_indices = np.unique(
            points[:, 0] + 1j * points[:, 1], return_inverse=True
        )
        nodes = np.column_stack(
            [unique_points.real, unique_points.imag, np.zeros(len(unique_points))]
        )
        start_indices = np.flatnonzero(
            (way_indices[:-1] == way_indices[1:]) & (node_indices[:-1] != node_indices[1:])
        )
        edges = np.sort([node_indices[start_indices], node_indices[start_indices + 1]], axis=0).T
        _, unique_indices = np.unique(edges[:, 0] * len(nodes) + edges[:, 1], return_index=True)
        way_types = np.array([_get_street_type(tags) for tags in self.tags], str)
        street_types = way_types[way_indices[start_indices[unique_indices]]]
        streets = Streets(nodes, edges[unique_indices], street_types)

        start, end = nodes[streets.edges.T, :2]
        inset = (end - start) * np.minimum(_WALL_TOLERANCE_M / streets.lengths, 0.4)[:, None]
        segments = shapely.STRtree(shapely.linestrings(np.stack([start + inset, end - inset], 1)))
        walls = np.array(
            [item.footprint for item in buildings if item.base <= EYE_HEIGHT_M], object
        )
        blocked = np.unique(segments.query(walls, "intersects")[1])
        notes["skipped: street segments through buildings"] += len(blocked)
        edge_mask = ~np.isin(street_types, list(_MOTORWAY_TYPES))
        edge_mask[blocked] = False
        return streets.select(edge_mask) if edge_mask.any() else None

    def _build_surface(self, way: int, cap_style: str) -> shapely.Geometry:
        """Return the polygon of the road surface of line `way`."""
        tags = self.tags[way]
        width = parse_length(tags.get("width", ""))
        if not 1.5 <= width <= 50:
            width = (
                3.0
                if tags["highway"] in _PATH_TYPES
                else 4.0
                if tags["highway"] == "service"
                else 7.0
            )
        return self.lines[way].buffer(width / 2, cap_style=cap_style, join_style="bevel")


def _is_hidden(tags: Tags) -> bool:
    if tags.get("location") in ("underground", "indoor") or has_flag(tags, "indoor"):
        return True
    if "level" in tags and any(parse_layers(tags["level"])) and not has_flag(tags, "bridge"):
        return True
    layer = min(parse_layers(tags.get("layer", "")))
    if tags.get("tunnel") in _PASSAGE_TYPES:
        return layer < -1
    # An uncovered street at layer -1 passes under a bridge.
    return has_flag(tags, "tunnel") or layer < (0 if has_flag(tags, "covered") else -1)


def _get_street_type(tags: Tags) -> str:
    if tags["highway"] in _PATH_TYPES:  # on a road, these keys describe its sides
        for key in ("footway", "cycleway", "path"):
            if tags.get(key) in _SIDEWALK_TYPES:
                return _SIDEWALK_TYPES[tags[key]]
    return tags["highway"][:32]


def _split_into_prisms(building: Building, shape: shapely.Geometry) -> list[Building]:
    """Return a copy of `building` for each polygon in `shape`."""
    polygons, _ = extract_parts([shape], shapely.GeometryType.POLYGON)
    return [replace(building, footprint=polygon) for polygon in polygons if polygon.area > 1e-4]
