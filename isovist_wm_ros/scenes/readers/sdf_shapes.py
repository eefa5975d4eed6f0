"""Meshes of SDF's <geometry> elements. Default values are those of the specification."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from scipy.spatial.transform import Rotation
from trimesh import creation

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.scenes.extrusion import Mesh, build_prism_mesh, transform_mesh
from isovist_wm_ros.scenes.features import extract_parts
from isovist_wm_ros.scenes.readers.heightmaps import read_heightmap
from isovist_wm_ros.scenes.readers.sdf_paths import resolve_uri
from isovist_wm_ros.scenes.readers.sdf_values import is_true, parse_numbers
from isovist_wm_ros.scenes.scene import Building

MAX_TRIANGLE_COUNT = 30_000_000

_SECTION_COUNT = 64  # facets around a curve: the radius error is about 0.1%

MeshReader = Callable[[Path, str | None], Mesh]  # takes a file and a submesh name


def build_geometry_mesh(geometry: Element, path: Path, read_mesh: MeshReader) -> Mesh:
    """Return the mesh of a <geometry> in the file `path`, in the frame of its parent element."""
    shape = next(child for child in geometry if child.tag != "empty")
    (radius,) = parse_numbers(shape, "radius", (0.5 if shape.tag == "capsule" else 1,))
    (length,) = parse_numbers(shape, "length", (1,))
    match shape.tag:
        case "mesh":
            return _load_mesh(shape, path, read_mesh)
        case "plane":
            return _build_plane(shape)
        case "heightmap":
            return _build_heightmap(shape, path)
        case "polyline":
            return _extrude_polylines(geometry.findall("polyline"))
        case "box":
            solid = creation.box(parse_numbers(shape, "size", (1, 1, 1)))
        case "cylinder":
            solid = creation.cylinder(radius, length, _SECTION_COUNT)
        case "cone":
            solid = creation.cone(radius, length, _SECTION_COUNT)
            solid.apply_translation((0, 0, -length / 2))
        case "capsule":
            solid = creation.capsule(length, radius, (_SECTION_COUNT // 2, _SECTION_COUNT // 2))
        case "sphere" | "ellipsoid":
            solid = creation.icosphere(4).apply_scale(parse_numbers(shape, "radii", (radius,) * 3))
        case _:
            raise InputError(f"{path} has <{shape.tag}> geometry. Replace it with a mesh")
    return np.asarray(solid.vertices), np.asarray(solid.faces)


def _load_mesh(shape: Element, path: Path, read_mesh: MeshReader) -> Mesh:
    # Gazebo saves an absent name as "__default__".
    submesh_name = shape.findtext("submesh/name", "").strip().removeprefix("__default__") or None
    # Gazebo ignores a mesh's own up axis, and worlds are authored to be correct in Gazebo.
    vertices, triangles = read_mesh(resolve_uri(shape.findtext("uri", ""), path), submesh_name)
    if is_true(shape.findtext("submesh/center")):
        vertices = vertices - (vertices.min(axis=0) + vertices.max(axis=0)) / 2
    scale = parse_numbers(shape, "scale", (1, 1, 1))
    return transform_mesh((vertices, triangles), np.diag([*scale, 1]))


def _build_plane(shape: Element) -> Mesh:
    corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) / 2
    tilt, _ = Rotation.align_vectors([parse_numbers(shape, "normal", (0, 0, 1))], [[0, 0, 1]])
    vertices = tilt.apply(corners * (*parse_numbers(shape, "size", (1, 1)), 0))
    return vertices, np.array([[0, 1, 2], [0, 2, 3]])


def _extrude_polylines(polylines: list[Element]) -> Mesh:
    """Return the region inside an odd number of outlines, extruded to the first one's height."""
    outlines = [
        shapely.Polygon([parse_numbers(point, ".", (0, 0)) for point in polyline.findall("point")])
        for polyline in polylines
    ]
    areas, _ = extract_parts(shapely.make_valid(outlines), shapely.GeometryType.POLYGON)
    region = reduce(shapely.symmetric_difference, areas, shapely.Polygon())
    (height,) = parse_numbers(polylines[0], "height", (1,))
    footprints, _ = extract_parts([region], shapely.GeometryType.POLYGON)
    return build_prism_mesh([Building(footprint, height) for footprint in footprints])


def _build_heightmap(shape: Element, path: Path) -> Mesh:
    """Return a grid centered on <pos>, with the raster's first row at +y."""
    size = parse_numbers(shape, "size", (1, 1, 1)) if shape.findtext("size", "").strip() else None
    raster_path = resolve_uri(shape.findtext("uri", ""), path)
    heights, extent = read_heightmap(raster_path, size, MAX_TRIANGLE_COUNT // 2)
    rows, cols = heights.shape
    x, y = np.meshgrid(np.linspace(-0.5, 0.5, cols), np.linspace(0.5, -0.5, rows))
    vertices = np.dstack([x * extent[0], y * extent[1], heights]).reshape(-1, 3)
    corners = np.arange(rows * cols).reshape(rows, cols)[:-1, :-1].reshape(-1, 1)
    triangles = (corners + np.array([0, cols, 1, 1, cols, cols + 1])).reshape(-1, 3)
    return vertices + parse_numbers(shape, "pos", (0, 0, 0)), triangles
