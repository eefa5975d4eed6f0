"""CityJSON buildings at their highest level of detail (LoD), each lowered to flat ground."""

from collections import Counter, defaultdict
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from isovist_wm_ros.errors import FileFormatError, InputError
from isovist_wm_ros.scenes.extrusion import (
    Mesh,
    build_city_scene,
    build_flat_ground,
    merge_meshes,
    remove_unused_vertices,
)
from isovist_wm_ros.scenes.features import extract_parts
from isovist_wm_ros.scenes.georeference import (
    MAX_RADIUS_M,
    Georeference,
    get_meters_per_height_unit,
    is_in_area_of_use,
    is_northing_first,
    to_wgs84,
)
from isovist_wm_ros.scenes.readers.parsing import convert_format_errors
from isovist_wm_ros.scenes.readers.triangulation import triangulate_rings
from isovist_wm_ros.scenes.scene import Building, Scene

Surface = list[list[int]]  # rings of vertex indices, the outer one first

_EXTERIOR_TYPES = ("Building", "BuildingPart", "BuildingInstallation")
_NESTING_DEPTHS = {
    "MultiSurface": 0,
    "CompositeSurface": 0,
    "Solid": 1,
    "MultiSolid": 2,
    "CompositeSolid": 2,
}
_ORIENTATION_SAMPLE_COUNT = 200  # buildings


def read_cityjson(path: Path, documents: list[dict[str, Any]], plain: bool) -> Scene:
    """Return the scene of a CityJSON document and the CityJSONFeatures that follow it.

    `plain` gives one prism per footprint.
    """
    notes: Counter[str] = Counter()
    meshes: list[Mesh] = []
    buildings: list[Building] = []
    with convert_format_errors(path, "CityJSON"):
        # Each document indexes its own vertices.
        ends = np.cumsum([len(document["vertices"]) for document in documents])
        building_surfaces = [
            (slice(end - len(document["vertices"]), end), surfaces)
            for document, end in zip(documents, ends, strict=True)
            for surfaces in _group_surfaces(document["CityObjects"], notes)
        ]
        vertices, georeference = _read_vertices(path, documents, building_surfaces)
        for vertex_range, surfaces in building_surfaces:
            faces = [triangulate_rings(vertices[vertex_range], surface) for surface in surfaces]
            notes["skipped: degenerate surfaces"] += sum(not len(face) for face in faces)
            points, triangles = remove_unused_vertices(vertices[vertex_range], np.vstack(faces))
            if not len(points) or not (height := np.ptp(points[:, 2])):
                notes["skipped: buildings without volume"] += 1
                continue
            meshes.append((points - (0, 0, points[:, 2].min()), triangles))
            buildings += [Building(area, height) for area in _project_footprints(meshes[-1])]
            notes["buildings"] += 1
    if not buildings:
        raise InputError(f"{path} contains no 3D buildings: {dict(+notes)}")
    if plain:
        return build_city_scene(
            path.name, buildings, None, georeference=georeference, notes=dict(+notes)
        )
    solids = merge_meshes(meshes)
    mesh = merge_meshes([solids, build_flat_ground(solids[0])])
    return Scene(path.name, *mesh, None, buildings, georeference, notes=dict(+notes))


def _read_vertices(
    path: Path,
    documents: list[dict[str, Any]],
    building_surfaces: list[tuple[slice, list[Surface]]],
) -> tuple[np.ndarray, Georeference | None]:
    """Return the (V, 3) vertices in scene coordinates, and the georeference if there is a CRS."""
    header = documents[0]
    vertices = np.array([*chain(*(document["vertices"] for document in documents))], np.float64)
    if not vertices.size:
        raise FileFormatError(f"{path} has no vertices")
    if transform := header.get("transform"):
        scale, translation = np.array([transform["scale"], transform["translate"]], np.float64)
        vertices = vertices * scale + translation
    if not np.isfinite(vertices).all():
        raise FileFormatError(f"{path} has a vertex or transform value that is not a finite number")
    georeference = None
    if crs := header.get("metadata", {}).get("referenceSystem"):
        crs = crs.replace("https://", "http://")  # older PROJ versions accept only http
        is_swapped = is_northing_first(crs) and _has_swapped_axes(vertices, crs, building_surfaces)
        lonlat = to_wgs84(vertices[:, [1, 0] if is_swapped else [0, 1]], crs)
        georeference = Georeference.from_median(lonlat)
        vertices[:, :2] = georeference.to_local(lonlat)
        vertices[:, 2] *= get_meters_per_height_unit(crs)
    if not (np.ptp(vertices, axis=0) < 2 * MAX_RADIUS_M).all():
        raise InputError(
            f"{path} spans over {MAX_RADIUS_M / 500:.0f} km. Check its CRS and transform"
        )
    return vertices, georeference


def _has_swapped_axes(
    vertices: np.ndarray, crs: str, building_surfaces: list[tuple[slice, list[Surface]]]
) -> bool:
    """Return whether `vertices` are northing first, for a `crs` that declares that order.

    Files of both orders exist. Usually only one order falls in the area of use of the CRS.
    Otherwise orientation decides: swapping two axes negates the volume of outward-facing solids.
    """
    center = np.median(vertices[:, :2], axis=0)
    is_valid_if_swapped = is_in_area_of_use(center[::-1], crs)
    if is_valid_if_swapped != is_in_area_of_use(center, crs):
        return is_valid_if_swapped
    volume = 0.0
    for vertex_range, surfaces in islice(building_surfaces, _ORIENTATION_SAMPLE_COUNT):
        faces = [triangulate_rings(vertices[vertex_range], surface) for surface in surfaces]
        corners = vertices[vertex_range][np.vstack(faces)]
        if len(corners):  # with the origin at ground level, a missing underside contributes nothing
            volume += np.linalg.det(corners - corners.min(axis=(0, 1))).sum()
    return bool(volume <= 0)


def _group_surfaces(objects: dict[str, Any], notes: Counter[str]) -> list[list[Surface]]:
    """Return the surfaces of each building with its parts, which keep their relative heights."""
    surfaces_by_id: dict[str, list[Surface]] = defaultdict(list)
    for object_id, city_object in objects.items():
        if city_object["type"] not in _EXTERIOR_TYPES:
            notes[f"skipped: {city_object['type']} objects"] += 1
            continue
        # LoD 0 is a flat outline, typical of a parent whose parts have the volume.
        geometries = [
            geometry
            for geometry in city_object.get("geometry", ())
            if geometry["type"] in _NESTING_DEPTHS and float(geometry["lod"]) >= 1
        ]
        if geometries:
            finest = max(geometries, key=lambda geometry: float(geometry["lod"]))
            surfaces = finest["boundaries"]
            for _ in range(_NESTING_DEPTHS[finest["type"]]):
                surfaces = [surface for shell in surfaces for surface in shell]
            surfaces_by_id[_find_root_id(objects, object_id)] += surfaces
        elif not city_object.get("children"):
            notes["skipped: buildings without volume"] += 1
    return [surfaces for surfaces in surfaces_by_id.values() if surfaces]


def _find_root_id(objects: dict[str, Any], object_id: str) -> str:
    """Return the id of the Building that the object belongs to."""
    for _ in range(8):  # exceeds any real nesting depth, and terminates on cycles
        if objects[object_id]["type"] == "Building":
            break
        parent_ids = objects[object_id].get("parents", ())
        object_id = next((parent for parent in parent_ids if parent in objects), object_id)
    return object_id


def _project_footprints(mesh: Mesh) -> np.ndarray:
    """Return the polygons of the projection of `mesh` onto the xy plane."""
    faces = shapely.polygons(mesh[0][mesh[1], :2])
    covered = shapely.union_all(faces[shapely.area(faces) > 1e-3], grid_size=1e-3)
    return extract_parts([covered], shapely.GeometryType.POLYGON)[0]
