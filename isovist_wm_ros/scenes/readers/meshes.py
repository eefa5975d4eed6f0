"""Mesh files: OBJ, STL, PLY, OFF, glTF and COLLADA. Materials are never read.

trimesh triangulates every face as a fan, which fills the notches of a concave face. Formats with
polygon faces are therefore read as polygons and triangulated here.
"""

import codecs
import io
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import trimesh
from trimesh.exchange.ply import load_ply

from isovist_wm_ros.errors import FileFormatError, InputError
from isovist_wm_ros.scenes.extrusion import (
    Mesh,
    merge_meshes,
    remove_unused_vertices,
    transform_mesh,
)
from isovist_wm_ros.scenes.readers.collada import read_collada, read_collada_up_axis
from isovist_wm_ros.scenes.readers.gltf import check_gltf_features
from isovist_wm_ros.scenes.readers.parsing import (
    convert_format_errors,
    get_format_suffix,
    read_bytes,
)
from isovist_wm_ros.scenes.readers.triangulation import triangulate_faces
from isovist_wm_ros.scenes.scene import Scene

# trimesh logs a traceback for every texture that it cannot find.
logging.getLogger("trimesh").setLevel(logging.ERROR)

# Consecutive vertex lines, consecutive face lines, or the start of an object or a group.
_OBJ_BLOCK = re.compile(
    r"^(?P<vertices>(?:[ \t]*v[ \t].*\n){1,4096})|^(?P<faces>(?:[ \t]*f[ \t].*\n){1,4096})"
    r"|^[ \t]*(?P<keyword>[og])\b(?P<name>.*)",
    re.MULTILINE,
)
_OBJ_VERTEX = re.compile(r"v[ \t]+(\S+)[ \t]+(\S+)[ \t]+(\S+)")
_STL_HEADER_BYTES, _STL_FACE_BYTES = 84, 50
_GLTF_SUFFIXES = (".gltf", ".glb")
_ROTATION_BY_UP_AXIS = {
    "x": np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]]),
    "y": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "z": np.eye(3),
}


def load_mesh_scene(path: Path, up: str | None = None, scale: float = 1.0) -> Scene:
    """Return the scene of a mesh file. `up` overrides the axis that the file or format declares."""
    if up is not None and up not in _ROTATION_BY_UP_AXIS:
        raise InputError(f"@up must be x, y or z, got {up!r}")
    notes: Counter[str] = Counter()
    vertices, triangles = read_mesh(path, None, notes)
    up = up or _read_up_axis(path)
    vertices = scale * vertices @ _ROTATION_BY_UP_AXIS[up].T
    return Scene(
        path.name, vertices, triangles, notes={"up axis (set another with @up=)": up, **+notes}
    )


def read_mesh(path: Path, submesh_name: str | None, notes: Counter[str]) -> Mesh:
    """Return the triangles of the file, or of `submesh_name`, in meters in the file's frame.

    As in Gazebo, a submesh is an OBJ group or object, or a COLLADA or glTF node. Skipped geometry
    is counted in `notes`.
    """
    with convert_format_errors(path, "mesh data"):
        submeshes = list(_read_submeshes(path, notes))
    meshes = [mesh for names, mesh in submeshes if len(mesh[1]) and submesh_name in (None, *names)]
    if not meshes:
        all_names = sorted({name for names, _ in submeshes for name in names if name})
        detail = f" named {submesh_name!r}. Its submeshes are {all_names[:20]}"
        raise FileFormatError(f"{path} contains no triangles{detail if submesh_name else ''}")
    for vertices, triangles in meshes:
        if not (0 <= triangles.min() <= triangles.max() < len(vertices)):
            raise FileFormatError(f"{path} has a face whose vertex index is out of range")
    vertices, triangles = remove_unused_vertices(*merge_meshes(meshes))
    if not np.isfinite(vertices).all():
        raise FileFormatError(f"{path} has a vertex that is not finite")
    return vertices, triangles


def _read_submeshes(path: Path, notes: Counter[str]) -> Iterator[tuple[set[str], Mesh]]:
    """Yield each mesh in the file's frame, with the names that select it."""
    suffix = get_format_suffix(path)
    if suffix == ".dae":
        yield from read_collada(path, notes)
        return
    content = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    if suffix == ".obj":
        yield from _parse_obj(_decode_text(content))
    elif suffix == ".off":
        yield set(), _parse_off(_decode_text(content))
    elif suffix == ".ply":
        yield set(), _parse_ply(path, content)
    elif suffix == ".stl":
        yield from _parse_scene_graph(path, _normalize_stl(content))
    else:
        check_gltf_features(path, content, notes)
        yield from _parse_scene_graph(path, content)


def _decode_text(content: bytes) -> str:
    """Return UTF-8 or UTF-16 `content` as text in which every line ends with a line feed."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(
        io.BytesIO(content), "utf-16" if is_utf16 else "utf-8", "replace"
    ).read()


def _normalize_stl(content: bytes) -> bytes:
    """Return `content` in the form that trimesh reads. It would omit a truncated solid."""
    binary_size = _STL_HEADER_BYTES + _STL_FACE_BYTES * int.from_bytes(content[80:84], "little")
    if len(content) >= binary_size > _STL_HEADER_BYTES:  # text would declare gigabytes
        return content[:binary_size]
    text = _decode_text(content).lower()
    if not text.rfind("endsolid") > text.rfind("vertex"):
        raise ValueError("it is truncated, or is not an STL file")
    return text.encode()


def _parse_obj(text: str) -> Iterator[tuple[set[str], Mesh]]:
    coordinates: list[tuple[str, str, str]] = []
    faces_by_names: dict[tuple[str, str], list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    object_name = group_name = ""
    text = re.sub(r"#.*|\\\n", " ", text)
    for block in _OBJ_BLOCK.finditer(text + "\n"):
        if lines := block["vertices"]:
            rows = _OBJ_VERTEX.findall(lines)
            if len(rows) != lines.count("\n"):
                raise ValueError("a vertex has fewer than 3 coordinates")
            coordinates += rows
        elif lines := block["faces"]:
            lines = re.sub(r"/\S*", "", lines).replace("f", "")  # keep the position indices
            indices = np.array(lines.split(), np.int64)
            # Indices start at 1, and a negative one is relative to the vertices so far.
            indices += np.where(indices < 0, len(coordinates), -1)
            sizes = np.array([len(line.split()) for line in lines.splitlines()])
            faces_by_names[object_name, group_name].append((indices, sizes))
        else:
            group_name = block["name"].strip()
            object_name = group_name if block["keyword"] == "o" else object_name
    vertices = np.array(coordinates, np.float64).reshape(-1, 3)
    for names, blocks in faces_by_names.items():
        indices, sizes = map(np.concatenate, zip(*blocks, strict=True))
        yield (
            {*names, *names[1].split()},  # `g a b` puts faces in both groups
            remove_unused_vertices(vertices, triangulate_faces(vertices, indices, sizes)),
        )


def _parse_off(text: str) -> Mesh:
    body = re.sub(r"#.*", "", text).partition("OFF")[2]
    header, *rows = filter(None, map(str.split, body.splitlines()))
    vertex_count, face_count = map(int, header[:2])
    face_rows = rows[vertex_count : vertex_count + face_count]
    if len(face_rows) != face_count:
        raise ValueError(f"the header declares {face_count} faces, but {len(face_rows)} follow")
    vertices = np.array([row[:3] for row in rows[:vertex_count]], np.float64)
    sizes = np.array([row[0] for row in face_rows], np.int64)
    indices = np.array([index for row in face_rows for index in row[1 : 1 + int(row[0])]], np.int64)
    return vertices.reshape(vertex_count, 3), triangulate_faces(vertices, indices, sizes)


def _parse_ply(path: Path, content: bytes) -> Mesh:
    if re.search(r"format\s+ascii", _decode_text(content[:1024])):
        content = _decode_text(content).encode()
    with _convert_trimesh_errors(path):
        loaded = load_ply(io.BytesIO(content), fix_texture=False, skip_materials=True)
    vertices = np.asarray(loaded.get("vertices", ()), np.float64).reshape(-1, 3)
    if loaded.get("faces") is None:
        return vertices, np.empty((0, 3), np.int64)
    # ASCII properties are in a dict. Binary ones are in a structured array of (count, indices).
    properties = loaded["metadata"]["_ply_raw"]["face"]
    (name,) = (name for name in properties["properties"] if name.startswith("vertex_ind"))
    faces = properties["data"][name]
    faces = faces["f1"] if faces.dtype.names else faces
    if len(faces) != properties["length"]:
        raise ValueError(
            f"the header declares {properties['length']} faces, but {len(faces)} follow"
        )
    if faces.ndim == 2:
        indices, sizes = faces.ravel(), np.full(len(faces), faces.shape[1])
    else:
        indices, sizes = np.concatenate(faces), np.array([len(face) for face in faces])
    if sizes[-1] < 3:
        raise ValueError("the last face is truncated")
    return vertices, triangulate_faces(vertices, indices.astype(np.int64), sizes)


def _parse_scene_graph(path: Path, content: bytes) -> Iterator[tuple[set[str], Mesh]]:
    """Yield the meshes of a format that has only triangles: STL or glTF."""
    with _convert_trimesh_errors(path):
        scene = trimesh.load_scene(
            io.BytesIO(content),
            get_format_suffix(path).lstrip("."),
            trimesh.resolvers.FilePathResolver(str(path)),
            process=False,
            skip_materials=True,
        )
    for node_name in scene.graph.nodes_geometry:
        file_from_node, geometry_name = scene.graph[node_name]
        geometry = scene.geometry[geometry_name]
        if isinstance(geometry, trimesh.Trimesh):
            names = {str(node_name), str(geometry_name)}
            if geometry.metadata.get("from_gltf_primitive"):  # each primitive is a child node
                names.add(str(scene.graph.transforms.parents[node_name]))
            yield names, transform_mesh((geometry.vertices, geometry.faces), file_from_node)


@contextmanager
def _convert_trimesh_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (ModuleNotFoundError, MemoryError):
        raise
    except Exception as error:  # trimesh raises arbitrary exception types for a damaged file
        raise FileFormatError(
            f"{path} is damaged or unsupported ({error!r}). Export it again, with triangle faces"
        ) from error


def _read_up_axis(path: Path) -> str:
    suffix = get_format_suffix(path)
    if suffix == ".dae":
        return read_collada_up_axis(path)
    return "y" if suffix in _GLTF_SUFFIXES else "z"
