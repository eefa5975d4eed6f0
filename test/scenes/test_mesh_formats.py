"""Polygon faces, materials, submeshes and extensions of the mesh formats."""

import json
import struct

import numpy as np
import pytest
import shapely
import trimesh
from world_builder import assert_bounds, format_link, write_collada, write_sdf

from isovist_wm_ros.errors import FileFormatError
from isovist_wm_ros.scenes import load_scene
from isovist_wm_ros.scenes.readers.triangulation import triangulate_faces

# A U of 88 m², then a triangle of 2 m².
POINTS = [(0, 0), (12, 0), (12, 10), (8, 10), (8, 2), (4, 2), (4, 10), (0, 10), (-2, 0), (0, 2)]
U_FACE, TRIANGLE = list(range(8)), [8, 0, 9]
VERTEX_LINES = [f"{x} {y} 0" for x, y in POINTS]


def join_values(values):
    return " ".join(map(str, values))


def compute_upward_area(vertices, triangles):
    """Return the total area, after asserting that no triangle faces down."""
    first, second, third = vertices[triangles.T]
    areas = np.cross(second - first, third - first)[:, 2] / 2
    assert (areas > -1e-9).all()
    return areas.sum()


def format_collada(primitive, coordinates=VERTEX_LINES):
    return f"""<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
      <asset><up_axis>Z_UP</up_axis></asset><library_geometries><geometry id="g"><mesh>
        <source id="p"><float_array id="a">{" ".join(coordinates)}</float_array>
          <technique_common><accessor source="#a" stride="3"><param name="X"/><param name="Y"/>
          <param name="Z"/></accessor></technique_common></source>
        <vertices id="v"><input semantic="POSITION" source="#p"/></vertices>{primitive}
      </mesh></geometry></library_geometries>
      <library_visual_scenes><visual_scene id="s"><node><instance_geometry url="#g"/></node>
      </visual_scene></library_visual_scenes>
      <scene><instance_visual_scene url="#s"/></scene></COLLADA>"""


def encode_faces(variant, faces):
    """Return the content of a mesh file with POINTS and `faces`."""
    face_lines = [join_values([len(face), *face]) for face in faces]
    ply_header = (
        f"element vertex {len(POINTS)}\nproperty float x\nproperty float y\nproperty float z\n"
        f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header"
    )
    vertex_input = '<input semantic="VERTEX" source="#v" offset="0"/>'
    match variant:
        case "plain.obj":
            lines = [f"v {line}" for line in VERTEX_LINES]
            lines += [f"f {join_values(np.add(face, 1))}" for face in faces]
        case "relative.obj":
            lines = ["mtllib missing.mtl", *(f" v\t{line} 1 0 0 # red" for line in VERTEX_LINES)]
            lines += ["vn 0 0 1", "usemtl missing"]
            lines += [f"f \\\n{' '.join(f'{i - 10}//1' for i in face)}" for face in faces]
        case "plain.off":
            lines = ["OFF", f"{len(POINTS)} {len(faces)} 0", *VERTEX_LINES, *face_lines]
        case "ascii.ply":
            lines = ["ply", "format ascii 1.0", ply_header, *VERTEX_LINES, *face_lines]
        case "binary.ply":
            content = f"ply\nformat binary_little_endian 1.0\n{ply_header}\n".encode()
            content += b"".join(struct.pack("<3f", x, y, 0) for x, y in POINTS)
            return content + b"".join(struct.pack(f"<B{len(f)}i", len(f), *f) for f in faces)
        case "polylist.dae":
            sizes = f"<vcount>{join_values(map(len, faces))}</vcount>"
            indices = f"<p>{' '.join(map(join_values, faces))}</p>"
            lines = [format_collada(f"<polylist>{vertex_input}{sizes}{indices}</polylist>")]
        case "polygons.dae":
            indices = "".join(f"<p>{join_values(face)}</p>" for face in faces)
            lines = [format_collada(f"<polygons>{vertex_input}{indices}</polygons>")]
    return "\n".join([*lines, ""]).encode()


@pytest.mark.parametrize(("faces", "expected_area"), [([U_FACE], 88), ([U_FACE, TRIANGLE], 90)])
@pytest.mark.parametrize(
    "variant",
    ["plain.obj", "relative.obj", "plain.off", "ascii.ply", "polylist.dae", "polygons.dae"],
)
def test_concave_face_is_triangulated_within_its_outline(tmp_path, variant, faces, expected_area):
    (tmp_path / variant).write_bytes(encode_faces(variant, faces))
    scene = load_scene(tmp_path / variant)
    assert compute_upward_area(scene.vertices, scene.triangles) == pytest.approx(expected_area)


def test_binary_ply_is_read_if_its_faces_have_one_size(tmp_path):
    path = tmp_path / "floor.ply"
    path.write_bytes(encode_faces("binary.ply", [U_FACE]))
    scene = load_scene(path)
    assert compute_upward_area(scene.vertices, scene.triangles) == pytest.approx(88)
    path.write_bytes(encode_faces("binary.ply", [U_FACE, TRIANGLE]))
    with pytest.raises(FileFormatError, match="triangle faces"):
        load_scene(path)


def test_random_polygons_keep_their_area_in_any_plane():
    rng = np.random.default_rng(0)
    for size in rng.integers(4, 12, 200):
        angles = (np.arange(size) + rng.random(size)) * 2 * np.pi / size
        xy = rng.uniform(0.2, 3, (size, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
        vertices = np.column_stack([xy, np.zeros(size)])
        rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
        triangles = triangulate_faces(vertices @ rotation, np.arange(size), np.array([size]))
        assert compute_upward_area(vertices, triangles) == pytest.approx(shapely.Polygon(xy).area)


def test_collada_polygon_keeps_its_hole(tmp_path):
    corners = ["0 0 0", "4 0 0", "4 4 0", "0 4 0", "1 1 0", "1 2 0", "2 2 0", "2 1 0"]
    polygons = """<polygons><input semantic="VERTEX" source="#v" offset="0"/>
        <ph><p>0 1 2 3</p><h>4 5 6 7</h></ph></polygons>"""
    (tmp_path / "wall.dae").write_text(format_collada(polygons, corners))
    scene = load_scene(tmp_path / "wall.dae")
    assert compute_upward_area(scene.vertices, scene.triangles) == pytest.approx(15)


@pytest.mark.parametrize(
    "libraries",
    [
        "",
        '<library_materials><material id="m"><instance_effect url="#e"/></material>'
        "</library_materials>",
    ],
    ids=["no material", "no effect"],
)
def test_collada_geometry_does_not_depend_on_its_material(tmp_path, libraries):
    path = write_collada(tmp_path / "wedge.dae", "Z_UP")
    instance = """<instance_geometry url="#g"><bind_material><technique_common>
        <instance_material symbol="s" target="#m"/></technique_common></bind_material>
        </instance_geometry>"""
    text = path.read_text().replace('<instance_geometry url="#g"/>', instance)
    path.write_text(text.replace("</asset>", f"</asset>{libraries}"))
    scene = load_scene(path)
    assert_bounds(scene, (1, 0, 0), (2, 2, 3))
    assert scene.import_report.skipped_counts == {}


def test_collada_instance_of_missing_geometry_is_reported(tmp_path):
    path = write_collada(tmp_path / "wedge.dae", "Z_UP")
    path.write_text(path.read_text().replace("</node>", '<instance_geometry url="#x"/></node>'))
    assert load_scene(path).import_report.skipped_counts == {"invalid COLLADA elements": 1}


@pytest.mark.parametrize("name", ["groups.obj", "objects.obj", "nodes.dae", "nodes.glb"])
def test_submesh_is_selected_by_name_and_centered(tmp_path, name):
    path = tmp_path / name
    trunk = np.array([(0, 0, 0), (1, 0, 0), (0, 1, 1)])
    crown = np.array([(0, 0, 4), (2, 0, 4), (0, 2, 6)])
    if name.endswith(".obj"):
        lines = [f"v {join_values(point)}" for point in [*trunk, *crown]]
        lines += [f"{name[0]} Trunk", "f 1 2 3", f"{name[0]} Crown", "f 4 5 6"]
        path.write_text("\n".join(lines))
    elif name.endswith(".dae"):
        triangles = """<triangles><input semantic="VERTEX" source="#v" offset="0"/>
            <p>0 1 2</p></triangles>"""
        nodes = """<node name="Crown"><translate>0 0 4</translate><node><scale>2 2 2</scale>
            <instance_geometry url="#g"/></node></node><node name="Trunk">"""
        path.write_text(format_collada(triangles, map(join_values, trunk)).replace("<node>", nodes))
    else:
        tree = trimesh.Scene()
        for node_name, vertices in (("Trunk", trunk), ("Crown", crown)):
            tree.add_geometry(trimesh.Trimesh(vertices, [[0, 1, 2]]), node_name)
        tree.export(path)

    def load_submesh(content):
        link = format_link(f"<mesh><uri>{name}</uri><submesh>{content}</submesh></mesh>")
        return load_scene(write_sdf(tmp_path / "tree.sdf", f"<model>{link}</model>"))

    assert_bounds(load_submesh("<name>Crown</name>"), (0, 0, 4), (2, 2, 6))
    assert_bounds(load_submesh("<name>Crown</name><center>true</center>"), (-1,) * 3, (1,) * 3)
    with pytest.raises(FileFormatError, match=r"named 'Root'.*'Crown', 'Trunk'"):
        load_submesh("<name>Root</name>")


@pytest.mark.parametrize(
    ("extension", "is_readable"),
    [
        ("KHR_draco_mesh_compression", False),
        ("EXT_meshopt_compression", False),
        ("KHR_texture_basisu", True),
    ],
)
def test_required_gltf_geometry_extension_is_refused_by_name(tmp_path, extension, is_readable):
    files = trimesh.exchange.gltf.export_gltf(trimesh.creation.box().scene())
    document = json.loads(files["model.gltf"]) | {"extensionsRequired": [extension]}
    for name, content in (files | {"model.gltf": json.dumps(document).encode()}).items():
        (tmp_path / name).write_bytes(content)
    if is_readable:
        assert len(load_scene(tmp_path / "model.gltf").triangles) == 12
    else:
        with pytest.raises(FileFormatError, match=extension):
            load_scene(tmp_path / "model.gltf")


BOX = trimesh.creation.box((2, 4, 6))
TEXT_MESHES = {
    "box.obj": BOX.export(file_type="obj"),
    "box.off": BOX.export(file_type="off"),
    "box.ply": BOX.export(file_type="ply", encoding="ascii").decode(),
    "box.stl": BOX.export(file_type="stl_ascii"),
}


@pytest.mark.parametrize(("newline", "encoding"), [("\r", "utf-8"), ("\r\n", "utf-16")])
@pytest.mark.parametrize("name", TEXT_MESHES)
def test_text_mesh_is_read_with_any_line_ending_and_encoding(tmp_path, name, newline, encoding):
    (tmp_path / name).write_text(TEXT_MESHES[name], encoding, newline=newline)
    scene = load_scene(tmp_path / name)
    assert_bounds(scene, (-1, -2, -3), (1, 2, 3))
    assert len(scene.triangles) == 12


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("box.ply", TEXT_MESHES["box.ply"].rstrip()[:-8].encode()),
        ("box.ply", TEXT_MESHES["box.ply"].rstrip()[:-2].encode()),
        ("box.stl", (TEXT_MESHES["box.stl"] * 2)[:-300].encode()),
        ("box.stl", BOX.export(file_type="stl")[:-70]),
    ],
    ids=["missing face", "partial face", "second solid", "binary"],
)
def test_truncated_mesh_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FileFormatError, match=r"truncated|declares 12 faces"):
        load_scene(tmp_path / name)


def test_sparse_gltf_positions_are_refused_by_name(tmp_path):
    document = json.loads(BOX.scene().export(file_type="gltf")["model.gltf"])
    for accessor in document["accessors"]:
        accessor["sparse"] = {"count": 1}
    (tmp_path / "box.gltf").write_text(json.dumps(document))
    with pytest.raises(FileFormatError, match="sparse"):
        load_scene(tmp_path / "box.gltf")


@pytest.mark.parametrize("name", ["leaf", "instance", "__default__"])
def test_collada_submesh_is_selected_by_library_node_or_id(tmp_path, name):
    path = write_collada(tmp_path / "tree.dae", "Z_UP")
    instance = '<instance_geometry url="#g"/>'
    library = f'<library_nodes><node id="l" name="leaf">{instance}</node></library_nodes>'
    text = path.read_text().replace(instance, '<instance_node url="#l"/>')
    path.write_text(text.replace('id="n"', 'id="instance"').replace("<scene>", f"{library}<scene>"))
    mesh = f"<mesh><uri>tree.dae</uri><submesh><name>{name}</name></submesh></mesh>"
    world = write_sdf(tmp_path / "tree.sdf", f"<model>{format_link(mesh)}</model>")
    assert_bounds(load_scene(world), (1, 0, 0), (2, 2, 3))
