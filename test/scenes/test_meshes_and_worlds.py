import numpy as np
import pytest
import trimesh
from PIL import Image
from world_builder import assert_bounds, format_link, write_collada, write_sdf

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.scenes import load_scene


@pytest.mark.parametrize("suffix", [".obj", ".STL", ".ply", ".off", ".glb"])
def test_meshes_load_upright(tmp_path, suffix):
    path = tmp_path / f"box{suffix}"
    trimesh.creation.box(bounds=[[0, 0, 0], [1, 2, 3]]).export(path)
    scene = load_scene(path)
    assert_bounds(scene, *([(0, -3, 0), (1, 0, 2)] if suffix == ".glb" else [(0, 0, 0), (1, 2, 3)]))
    assert scene.is_solid(scene.bounds.mean(axis=0))
    assert_bounds(load_scene(f"{path}@up=z@scale=0.5"), (0, 0, 0), (0.5, 1, 1.5))


def test_collada_units_nodes_and_up_axis_are_applied(tmp_path):
    assert_bounds(load_scene(write_collada(tmp_path / "z.DAE", "Z_UP")), (1, 0, 0), (2, 2, 3))
    assert_bounds(load_scene(write_collada(tmp_path / "y.dae", "Y_UP")), (1, -3, 0), (2, 0, 2))


@pytest.mark.parametrize(
    ("geometry", "corner", "volume"),
    [
        ("<box><size>2 4 6</size></box>", (1, 2, 3), 48),
        ("<sphere><radius>2</radius></sphere>", (2, 2, 2), 32 * np.pi / 3),
        ("<ellipsoid><radii>1 2 3</radii></ellipsoid>", (1, 2, 3), 8 * np.pi),
        ("<cylinder><radius>1</radius><length>6</length></cylinder>", (1, 1, 3), 6 * np.pi),
        ("<cone><radius>1</radius><length>6</length></cone>", (1, 1, 3), 2 * np.pi),
        ("<capsule><radius>1</radius><length>4</length></capsule>", (1, 1, 3), 16 * np.pi / 3),
        ("<plane><normal>0 0 1</normal><size>4 6</size></plane>", (2, 3, 0), 0),
    ],
)
def test_primitives_are_centered_and_face_outward(load_world, geometry, corner, volume):
    scene = load_world(f"<model name='m'>{format_link(geometry)}</model>")
    assert_bounds(scene, np.negative(corner), corner, tolerance=0.01)
    a, b, c = scene.vertices[scene.triangles.T]
    assert (a * np.cross(b, c)).sum() / 6 == pytest.approx(volume, rel=0.01)


def test_polylines_and_heightmaps_have_their_declared_size(load_world, tmp_path):
    points = "".join(f"<point>{p}</point>" for p in ("0 0", "0 3", "4 0"))
    scene = load_world(
        f"<model>{format_link(f'<polyline>{points}<height>2</height></polyline>')}</model>"
    )
    assert_bounds(scene, (0, 0, 0), (4, 3, 2))
    Image.fromarray(np.array([[255, 255], [0, 0]], np.uint8)).save(tmp_path / "hill.png")
    hill = "<heightmap><uri>hill.png</uri><size>10 10 4</size></heightmap>"
    scene = load_world(f"<model>{format_link(hill)}</model>")
    assert scene.cast([0, 2.5, 10], [0, 0, -1]) == pytest.approx(7)


def test_nested_poses_compose_and_include_pose_overrides_model_pose(load_world, tmp_path):
    body = format_link(pose="<pose>1 0 0 0 0 0</pose>", body_pose="<pose>0 0 5 0 0 0</pose>")
    write_sdf(tmp_path / "models/crate/v2.sdf", f"<model><pose>0 0 100 0 0 0</pose>{body}</model>")
    config = "<model><sdf version='1.9'>v1.sdf</sdf><sdf version='1.10'>v2.sdf</sdf></model>"
    (tmp_path / "models/crate/model.config").write_text(config)
    include = "<include><uri> model://crate </uri><pose>2 0 0 0 0 0</pose></include>"
    scene = load_world(f"<model>{include}<pose degrees='true'>10 0 0 0 0 90</pose></model>")
    assert_bounds(scene, (9, 2, 4), (11, 4, 6))
    assert_bounds(
        load_world("<include><uri>model://crate</uri></include>"), (0, -1, 104), (2, 1, 106)
    )


def test_rotations_are_roll_then_pitch_then_yaw_about_fixed_axes(load_world):
    body = format_link(body_pose="<pose>0 10 0 0 0 0</pose>")
    for pose in (
        f"<pose>0 0 0 {np.pi / 2} 0 {np.pi / 2}</pose>",
        "<pose rotation_format='quat_xyzw'>0 0 0 0.5 0.5 0.5 0.5</pose>",
    ):
        assert_bounds(load_world(f"<model>{pose}{body}</model>"), (-1, -1, 9), (1, 1, 11))


def test_poses_follow_frames_and_saved_states(load_world):
    frames = """<frame name='a'><pose>5 0 0 0 0 0</pose></frame>
        <frame name='b' attached_to='a'><pose>0 3 0 0 0 0</pose></frame>"""
    body = format_link(pose="<pose relative_to='b'>0 0 1 0 0 0</pose>")
    model = f"<model name='m' gz:x='1'><pose>50 0 0 0 0 0</pose>{frames}{body}</model>"
    state = "<state><model name='m'><pose>100 0 0 0 0 0</pose></model></state>"
    assert_bounds(load_world(model + state), (104, 2, 0), (106, 4, 2))


def test_a_mirrored_mesh_is_found_by_search_path_and_stays_solid(load_world, tmp_path, monkeypatch):
    (tmp_path / "share/kit").mkdir(parents=True)
    write_collada(tmp_path / "share/kit/wedge.dae", "Z_UP")
    model = format_link("<mesh><uri>model://kit/wedge.dae</uri><scale>-2 1 1</scale></mesh>")
    with pytest.raises(InputError, match=r"kit/wedge\.dae.*GZ_SIM_RESOURCE_PATH"):
        load_world(f"<model>{model}</model>")
    monkeypatch.setenv("GZ_SIM_RESOURCE_PATH", str(tmp_path / "share"))
    scene = load_world(f"<model>{model}</model>")
    assert_bounds(scene, (-4, 0, 0), (-2, 2, 3))
    assert scene.is_solid([-2.2, 0.2, 0.2])


def test_built_in_and_cached_models_need_no_download(load_world, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    cached = tmp_path / "home/.gz/fuel/fuel.example/owner/models/big crate/3/model.sdf"
    write_sdf(cached, f"<model>{format_link()}</model>")
    uris = [
        "model://sun",
        "model://ground_plane",
        "https://fuel.example/1.0/Owner/models/Big Crate",
    ]
    scene = load_world("".join(f"<include><uri>{uri}</uri></include>" for uri in uris))
    assert_bounds(scene, (-50, -50, -1), (50, 50, 1))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<include><uri>model://loop</uri></include>", "include itself"),
        (f"<model><pose>1,5 0 0 0 0 0</pose>{format_link()}</model>", "1,5"),
        (f"<model><pose>1 2 nan 0 0 0</pose>{format_link()}</model>", "6 finite numbers"),
        ("<model name='m'><pose relative_to='m'/></model>", "relative to itself"),
        ("<model><pose relative_to='door'/></model>", "'door' is missing"),
        (f"<model>{format_link('<torus/>')}</model>", "<torus>"),
        ("<light/>", "no models"),
    ],
)
def test_invalid_worlds_are_refused_with_the_cause(load_world, tmp_path, content, message):
    include = "<include><uri>model://loop</uri></include>"
    write_sdf(tmp_path / "loop/model.sdf", f"<model>{include * 2}</model>")
    with pytest.raises(InputError, match=message):
        load_world(content)


def test_lenient_xml_is_read_and_saved_scales_are_reported(tmp_path):
    state = "<state><model name='m'><scale>10 1 3</scale></model></state>"
    body = f"<!-- ---- walls ---- --><model name='m'>{format_link()}</model>{state}"
    path = write_sdf(tmp_path / "a.world", f"<world name='w'>{body}</world>")
    path.write_text(f"\n<?xml version='1.0'?>{path.read_text()}")
    assert load_scene(path).notes == {"shapes": 1, "skipped: scales under <state>": 1}
