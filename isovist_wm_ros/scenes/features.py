"""The output of the map readers: shapes with OpenStreetMap-style tags."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import shapely

Tags = dict[str, str]

OSM_ATTRIBUTION = "© OpenStreetMap contributors, ODbL 1.0 (https://www.openstreetmap.org/copyright)"


@dataclass
class Features:
    """Shapes in WGS 84 longitude and latitude, each with its tags."""

    buildings: list[tuple[shapely.Geometry, Tags]] = field(default_factory=list)
    streets: list[tuple[shapely.Geometry, Tags]] = field(default_factory=list)
    attribution: str = ""
    notes: Counter[str] = field(default_factory=Counter)


def has_flag(tags: Tags, key: str) -> bool:
    """Return whether the tag `key` is present with a value other than no or false."""
    return key in tags and tags[key].lower() not in ("no", "f", "false", "0")


def is_building(tags: Tags) -> bool:
    return has_flag(tags, "building") or has_flag(tags, "building:part")


def mask_shapes(shapes: np.ndarray, is_excluded: np.ndarray) -> np.ndarray:
    """Return `shapes` with None where `is_excluded`. Shapely ignores None, so indices are kept."""
    return np.where(is_excluded, np.array(None), shapes)


def extract_parts(
    shapes: Sequence[shapely.Geometry] | np.ndarray, geometry_type: shapely.GeometryType
) -> tuple[np.ndarray, np.ndarray]:
    """Return the non-empty parts of `geometry_type` in `shapes`, and the shape index of each."""
    members, shape_indices = shapely.get_parts(np.asarray(shapes, object), return_index=True)
    parts, member_indices = shapely.get_parts(members, return_index=True)  # nested multi-geometries
    is_selected = (shapely.get_type_id(parts) == geometry_type) & ~shapely.is_empty(parts)
    return parts[is_selected], shape_indices[member_indices[is_selected]]
