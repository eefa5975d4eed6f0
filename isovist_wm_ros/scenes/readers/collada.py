"""The static geometry of a COLLADA file, read with pycollada."""

import io
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

import numpy as np
from collada import Collada, DaeError
from collada.polylist import Polylist
from collada.primitive import Primitive
from collada.scene import GeometryNode, Node, NodeNode, SceneNode
from collada.triangleset import TriangleSet

from isovist_wm_ros.errors import FileFormatError
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.scenes.extrusion import Mesh, transform_mesh
from isovist_wm_ros.scenes.readers.parsing import read_xml
from isovist_wm_ros.scenes.readers.triangulation import triangulate_faces, triangulate_rings

_NAMESPACE = "http://www.collada.org/2005/11/COLLADASchema"
# pycollada drops a node's geometry if its material is broken, so only these elements are kept.
_KEPT_TAGS = ("library_geometries", "library_nodes", "library_visual_scenes", "scene")
_REMOVED_TAGS = (
    "bind_material",
    "extra",
    "instance_camera",
    "instance_controller",
    "instance_light",
)


def read_collada(path: Path, notes: Counter[str]) -> Iterator[tuple[set[str], Mesh]]:
    """Yield each mesh in meters in the file's frame, with the names and ids that select it."""
    root = read_xml(path)
    unit = root.find("asset/unit")
    meters_per_unit = 1.0 if unit is None else float(unit.get("meter", "1").replace(",", "."))
    notes["skipped: skinned meshes"] += len(root.findall(".//instance_controller"))
    _remove_non_geometry(root)
    root.attrib.setdefault("xmlns", _NAMESPACE)
    try:
        document = Collada(io.BytesIO(tostring(root)), ignore=[DaeError])
    except DaeError as error:
        raise FileFormatError(f"{path} is not valid COLLADA: {error}") from error
    notes["skipped: invalid COLLADA elements"] += len(document.errors)
    for node in document.scene.nodes if document.scene else ():
        yield from _read_node(node, np.diag([*[meters_per_unit] * 3, 1.0]), set())


def read_collada_up_axis(path: Path) -> str:
    """Return "x", "y" or "z". The format's default is "y"."""
    return {"X_UP": "x", "Z_UP": "z"}.get(read_xml(path).findtext("asset/up_axis", "").strip(), "y")


def _remove_non_geometry(root: Element) -> None:
    root[:] = [child for child in root if child.tag in _KEPT_TAGS]
    for element in list(root.iter()):
        element[:] = [child for child in element if child.tag not in _REMOVED_TAGS]


def _read_node(
    node: SceneNode, file_from_parent: Pose, names: set[str]
) -> Iterator[tuple[set[str], Mesh]]:
    """Yield the meshes below `node`. As in Gazebo, an unnamed node has its parent's `names`."""
    if isinstance(node, GeometryNode):
        for primitive in node.geometry.primitives:
            if isinstance(primitive, TriangleSet | Polylist):
                mesh = transform_mesh(_triangulate_primitive(primitive), file_from_parent)
                yield {*names, node.geometry.id}, mesh
    elif isinstance(node, Node):
        if isinstance(node, NodeNode):  # an instance of a library node, selected by either name
            names = {*names, node.node.xmlnode.get("name", "")}
        else:
            own_name = node.xmlnode.get("name")
            names = {*([own_name] if own_name else names), node.xmlnode.get("id", "")}
        for child in node.children:
            yield from _read_node(child, file_from_parent @ node.matrix, names)


def _triangulate_primitive(primitive: Primitive) -> Mesh:
    offset, *_, source = primitive.sources["VERTEX"][0]
    vertices = source.data.astype(np.float64)
    if isinstance(primitive, TriangleSet):
        return vertices, primitive.index[..., offset]
    sizes = np.asarray(primitive.vcounts, np.int64)
    triangles = [triangulate_faces(vertices, primitive.index[:, offset], sizes)]
    for face in primitive.xmlnode.findall("{*}ph"):  # pycollada ignores faces with holes
        rings = [np.array(ring.text.split(), int)[offset :: primitive.nindices] for ring in face]
        triangles.append(triangulate_rings(vertices, rings))
    return vertices, np.vstack(triangles)
