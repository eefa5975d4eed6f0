"""From tagged footprints to prisms: heights, building parts, raised volumes and open roofs."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import shapely

from isovist_wm_ros.scenes.city import heights
from isovist_wm_ros.scenes.features import Tags, extract_parts, has_flag, mask_shapes
from isovist_wm_ros.scenes.scene import Building

LAYER_HEIGHT_M = 5.0  # clearance under a bridge that states only its `layer`

_MIN_AREA_M2 = 0.01
_SLIVER_WIDTH_M = 1.0  # a narrower remainder is a mapping error between an outline and its parts
_SLAB_THICKNESS_M = 0.3
_POST_WIDTH_M = 0.3
_POST_SPACING_M = 8.0
_OPEN_SIDED_TYPES = {"roof", "canopy", "carport"}
_SINGLE_STORY_TYPES = _OPEN_SIDED_TYPES | {"boat", "bridge", "garage", "garages", "guardhouse"}
_SINGLE_STORY_TYPES |= {"hut", "kiosk", "shed", "shelter", "toilets", "ventilation_shaft"}
_SINGLE_STORY_HEIGHT_M = 3.5
_UNDERGROUND_USES = {"station", "train_station", "transportation", "subway", "parking"}


def build_building_prisms(
    shapes: np.ndarray, tags: list[Tags], plain: bool, notes: Counter[str]
) -> list[Building]:
    """Return the prisms for `shapes` in meters. `plain` gives one per footprint, from z = 0."""
    footprints, tags = _clean_footprints(shapes, tags, notes)
    if not tags:
        return []
    is_part = np.array([not has_flag(shape_tags, "building") for shape_tags in tags])
    outline_indices, part_indices = _match_parts_to_outlines(footprints, is_part)
    base = np.array([_get_base_height(shape_tags) for shape_tags in tags])
    top = _compute_top_heights(footprints, tags, is_part, outline_indices, part_indices, notes)
    top = np.where(top > base, top, base + top)  # the height is relative to the base
    notes["buildings"] += int((~is_part).sum())

    if plain:
        standalone_indices = np.delete(np.arange(len(tags)), part_indices)
        return [Building(footprints[index], float(top[index])) for index in standalone_indices]

    notes["building parts"] += int(is_part.sum())
    notes["raised volumes"] += int((base > 0).sum())
    # A part that stands on the roof does not replace the outline below it.
    is_below_roof = base[part_indices] < top[outline_indices] - _SLAB_THICKNESS_M
    shapes = _subtract_parts(
        footprints, outline_indices[is_below_roof], part_indices[is_below_roof]
    )
    buildings: list[Building] = []
    for footprint, index in zip(*extract_parts(shapes, shapely.GeometryType.POLYGON), strict=True):
        building = Building(footprint, float(top[index]), float(base[index]))
        if _is_open_sided(tags[index]) and not building.base:
            notes["roofs on posts"] += 1
            buildings += _build_roof_on_posts(building)
        else:
            buildings.append(building)
    return buildings


def _clean_footprints(
    shapes: np.ndarray, tags: list[Tags], notes: Counter[str]
) -> tuple[np.ndarray, list[Tags]]:
    """Return the valid above-ground polygons in `shapes`, and the tags of each."""
    is_underground = np.array([_is_underground(shape_tags) for shape_tags in tags], bool)
    shapes = mask_shapes(shapes, is_underground)
    is_invalid = ~shapely.is_valid(shapes) & shapely.is_geometry(shapes)
    shapes[is_invalid] = shapely.make_valid(shapes[is_invalid], method="structure")
    polygons, shape_indices = extract_parts(shapes, shapely.GeometryType.POLYGON)
    is_usable = shapely.area(polygons) >= _MIN_AREA_M2
    usable_indices = np.unique(shape_indices[is_usable])
    notes["outlines repaired"] += int(is_invalid[usable_indices].sum())
    notes["skipped: underground"] += int(is_underground.sum())
    notes["skipped: broken outlines"] += len(tags) - len(usable_indices) - int(is_underground.sum())
    return polygons[is_usable], [tags[index] for index in shape_indices[is_usable]]


def _is_underground(tags: Tags) -> bool:
    if "location" in tags:
        return tags["location"] in ("underground", "underwater", "indoor")
    if "building:levels:underground" in tags and tags.get("building:levels") == "0":
        return True
    if "layer" not in tags or max(heights.parse_layers(tags["layer"])) >= 0:
        return has_flag(tags, "is_underground")
    # A negative layer may only mean that another feature passes overhead.
    uses = map(tags.get, ("building", "amenity", "railway", "public_transport"))
    return "building" not in tags or not _UNDERGROUND_USES.isdisjoint(uses)


def _is_open_sided(tags: Tags) -> bool:
    return (
        tags.get("building", tags.get("building:part")) in _OPEN_SIDED_TYPES
        or tags.get("wall") == "no"
    )


def _is_single_story(tags: Tags) -> bool:
    return tags.get("building") in _SINGLE_STORY_TYPES or _is_open_sided(tags)


def _get_base_height(tags: Tags) -> float:
    if (base := heights.parse_base_height(tags)) or tags.get("building") != "bridge":
        return base
    return LAYER_HEIGHT_M * max(1.0, *heights.parse_layers(tags.get("layer", "")))


def _match_parts_to_outlines(footprints: np.ndarray, is_part: np.ndarray) -> np.ndarray:
    """Return the (2, N) index pairs of an outline and a part that lies mostly within it."""
    outline_tree = shapely.STRtree(mask_shapes(footprints, is_part))
    query_indices, outline_indices = outline_tree.query(footprints[is_part])
    pairs = np.array([outline_indices, np.flatnonzero(is_part)[query_indices]])
    # Bounding boxes exclude most neighbors at a fraction of the cost of an intersection.
    bounds = shapely.bounds(footprints[pairs])
    overlap_sizes = bounds[..., 2:].min(axis=0) - bounds[..., :2].max(axis=0)
    pairs = pairs[:, overlap_sizes.prod(axis=1) > shapely.area(footprints[pairs[1]]) / 2]
    outlines, parts = footprints[pairs]
    return pairs[:, shapely.area(shapely.intersection(outlines, parts)) > shapely.area(parts) / 2]


def _compute_top_heights(
    footprints: np.ndarray,
    tags: list[Tags],
    is_part: np.ndarray,
    outline_indices: np.ndarray,
    part_indices: np.ndarray,
    notes: Counter[str],
) -> np.ndarray:
    """Return each top height from the first of: height tag, levels, parts or outline, a guess."""
    stated = np.array([heights.parse_top_height(shape_tags) for shape_tags in tags])
    from_levels = [heights.parse_height_from_levels(shape_tags) for shape_tags in tags]
    tagged = np.where(np.isnan(stated), from_levels, stated)
    from_parts = _average_part_heights(footprints, tagged, outline_indices, part_indices)
    top = np.where(np.isnan(tagged), from_parts, tagged)
    notes["heights stated"] += int((~is_part & np.isfinite(stated)).sum())
    notes["heights from levels or parts"] += int((~is_part & np.isnan(stated) & (top > 0)).sum())
    notes["heights guessed"] += int((~is_part & np.isnan(top)).sum())

    is_single_story = np.array([_is_single_story(shape_tags) for shape_tags in tags])
    is_ordinary = ~is_single_story & ~is_part
    top[is_ordinary] = heights.guess_heights(footprints[is_ordinary], top[is_ordinary])
    top[is_single_story & np.isnan(top)] = _SINGLE_STORY_HEIGHT_M
    top[part_indices] = np.where(
        np.isnan(top[part_indices]), top[outline_indices], top[part_indices]
    )
    return heights.guess_heights(footprints, top)  # parts that lie in no outline


def _average_part_heights(
    footprints: np.ndarray, tops: np.ndarray, outline_indices: np.ndarray, part_indices: np.ndarray
) -> np.ndarray:
    """Return the area-weighted mean top height of each outline's parts.

    It is NaN if parts of known height cover under half the outline, as a spire does of a church.
    """
    areas = shapely.area(footprints)
    weights = np.where(np.isnan(tops[part_indices]), 0, areas[part_indices])
    covered_areas = np.bincount(outline_indices, weights, len(tops))
    volume = np.bincount(outline_indices, weights * np.nan_to_num(tops[part_indices]), len(tops))
    return volume / np.where(covered_areas > areas / 2, covered_areas, np.nan)


def _subtract_parts(
    footprints: np.ndarray, outline_indices: np.ndarray, part_indices: np.ndarray
) -> np.ndarray:
    """Return each footprint minus its parts, without the resulting slivers."""
    shapes = footprints.copy()
    parts_by_outline = defaultdict(list)
    for index, footprint in zip(outline_indices, footprints[part_indices], strict=True):
        parts_by_outline[index].append(footprint)
    for index, parts in parts_by_outline.items():
        remainder = footprints[index] - shapely.union_all(parts)
        polygons, _ = extract_parts([remainder], shapely.GeometryType.POLYGON)
        is_wide = 2 * shapely.area(polygons) > _SLIVER_WIDTH_M * shapely.length(polygons)
        shapes[index] = shapely.multipolygons(polygons[is_wide])
    return shapes


def _build_roof_on_posts(roof: Building) -> Iterator[Building]:
    """Yield a roof slab and the posts along its perimeter."""
    underside = max(roof.top - _SLAB_THICKNESS_M, roof.top / 2)
    yield replace(roof, base=underside)
    perimeter = roof.footprint.exterior.simplify(1.0)
    spacing = max(_POST_SPACING_M, perimeter.length / 100)
    for x, y in perimeter.segmentize(spacing).coords[:-1]:
        half_width = _POST_WIDTH_M / 2
        yield Building(
            shapely.box(x - half_width, y - half_width, x + half_width, y + half_width), underside
        )
