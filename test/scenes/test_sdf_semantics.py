"""SDF frames, polylines and elevation models, with expected values from the specification."""

import numpy as np
import pytest
from PIL import Image
from world_builder import assert_bounds, format_link, write_sdf

from isovist_wm_ros.errors import InputError

# A cube of 2 m, and a frame at its minimum corner.
CRATE = format_link() + "<frame name='corner'><pose>-1 -1 -1 0 0 0</pose></frame>"
QUARTER_TURN = "<pose degrees='true'>10 0 0 0 0 90</pose>"
pytestmark = pytest.mark.usefixtures("crate_model")


@pytest.fixture
def crate_model(tmp_path):
    write_sdf(tmp_path / "models/crate/model.sdf", f"<model name='crate'>{CRATE}</model>")


def format_include(content="", attributes=""):
    return f"<include {attributes}><uri>model://crate</uri>{content}</include>"


def format_marker(frame, attribute="relative_to"):
    """Return a model with a cube whose center is at (5, 0, 20) in `frame`."""
    pose = f"<pose {attribute}='{frame}'>5 0 20 0 0 0</pose>"
    return f"<model name='marker'>{pose}{format_link()}</model>"


@pytest.mark.parametrize(
    "content",
    [
        f"<model name='m' placement_frame='corner'>{QUARTER_TURN}{CRATE}</model>",
        format_include(f"<placement_frame>corner</placement_frame>{QUARTER_TURN}"),
        format_include(f"<placement_frame>corner</placement_frame>{QUARTER_TURN}", "merge='true'"),
        f"<model name='m' placement_frame='crate::corner'>{QUARTER_TURN}{format_include()}</model>",
    ],
    ids=["model", "include", "merged include", "scoped frame"],
)
def test_pose_locates_the_placement_frame(load_world, content):
    assert_bounds(load_world(content), (8, 0, 0), (10, 2, 2))


@pytest.mark.parametrize(
    ("include_attributes", "marker", "expected_center"),
    [
        ("", format_marker("stack::crate::corner"), (11, 4, 19)),
        ("", format_marker("stack::crate::__model__"), (10, 5, 20)),
        ("", format_marker("stack::crate", "frame"), (10, 5, 20)),
        ("", format_marker("undefined", "frame"), (5, 0, 20)),
        ("merge='true'", format_marker("stack::corner"), (11, 4, 19)),
        ("merge='true'", format_marker("stack::link"), (10, 5, 20)),
    ],
)
def test_scoped_frames_resolve_through_includes(
    load_world,
    include_attributes,
    marker,
    expected_center,
):
    include = format_include(QUARTER_TURN, include_attributes)
    vertices = load_world(f"<model name='stack'>{include}</model>{marker}").vertices
    np.testing.assert_allclose(vertices[vertices[:, 2] > 10].mean(axis=0), expected_center)


def test_frames_of_an_unmerged_include_need_their_scope(load_world):
    with pytest.raises(InputError, match="'corner' is missing"):
        load_world(format_include() + format_marker("corner"))


def test_overrides_do_not_leak_between_includes_of_one_model(load_world):
    first = format_include(f"<name>a</name><placement_frame>corner</placement_frame>{QUARTER_TURN}")
    assert_bounds(load_world(first + format_include()), (-1, -1, -1), (10, 2, 2))


def test_nested_polylines_alternate_between_solid_and_hole(load_world):
    polylines = "".join(
        f"<polyline><point>{-r} {-r}</point><point>{r} {-r}</point><point>{r} {r}</point>"
        f"<point>{-r} {r}</point><height>3</height></polyline>"
        for r in (4, 5, 1)
    )
    scene = load_world(f"<model>{format_link(polylines)}</model>")
    assert scene.is_solid([(x, 0.1, 2) for x in (0, 2, 4.5, 6)]).tolist() == [1, 0, 1, 0]


def test_default_capsule_has_radius_one_half(load_world):
    scene = load_world(f"<model>{format_link('<capsule/>')}</model>")
    assert_bounds(scene, (-0.5, -0.5, -1), (0.5, 0.5, 1), tolerance=0.01)


GEOGRAPHIC_TAGS = {
    33550: (0.001, 0.001, 0.0),
    33922: (0.0, 0.0, 0.0, 10.0, 60.001, 0.0),
    34735: (1, 1, 0, 1, 1024, 0, 1, 2),
}


@pytest.mark.parametrize(
    ("content", "tags", "expected_maximum", "expected_minimum_z"),
    [
        ("<size>100 60 40</size>", {42113: "0"}, (50, 30, 840), 800),
        ("<size>100 60 20</size><pos>0 0 -800</pos>", {}, (50, 30, 20), 0),
        ("", {33550: (30.0, 10.0, 0.0)}, (30, 10, 820), 800),
        ("", GEOGRAPHIC_TAGS, (55.6, 111.2, 820), 800),
    ],
)
def test_elevation_model_keeps_its_minimum_and_ignores_no_data(
    load_world,
    tmp_path,
    content,
    tags,
    expected_maximum,
    expected_minimum_z,
):
    elevations = np.array([[820, 810], [800, float(tags.get(42113, -32768))]], np.float32)
    Image.fromarray(elevations).save(tmp_path / "dem.tif", tiffinfo=tags)
    link = format_link(f"<heightmap><uri>dem.tif</uri>{content}</heightmap>")
    x, y, _ = expected_maximum
    scene = load_world(f"<model>{link}</model>")
    assert_bounds(scene, (-x, -y, expected_minimum_z), expected_maximum, tolerance=0.1)


def test_unreadable_elevation_model_names_the_conversion(load_world, tmp_path):
    (tmp_path / "hill.dem").write_text("USGS DEM")
    with pytest.raises(InputError, match=r"hill\.dem.*gdal_translate"):
        load_world(f"<model>{format_link('<heightmap><uri>hill.dem</uri></heightmap>')}</model>")
