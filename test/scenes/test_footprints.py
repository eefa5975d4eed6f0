import json
import zipfile

import numpy as np
import pyogrio.raw
import pytest
import shapely
from map_builder import EAST, ORIGIN, MapBuilder, cast_ray, get_roof_height, is_solid_at
from pyproj import Transformer

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.scenes import load_scene

BLOCK = shapely.box(10, -10, 30, 10) - shapely.box(18, -2, 22, 2)


def project_shape(shape, crs="EPSG:4326"):
    project = Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform
    return shapely.transform(shape, lambda xy: np.column_stack(project(*ORIGIN.to_lonlat(xy).T)))


def make_feature(shape, properties, crs="EPSG:4326"):
    geometry = project_shape(shape, crs).__geo_interface__
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def write_geojson(path, *features, **members):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features, **members}))
    return path


def write_layer(path, shapes, crs, layer=None, **columns):
    wkb_shapes = shapely.to_wkb([project_shape(shape, crs) for shape in shapes])
    values = [np.array(column) for column in columns.values()]
    geometry_type = shapes[0].geom_type
    pyogrio.raw.write(
        path, wkb_shapes, values, list(columns), layer=layer, geometry_type=geometry_type, crs=crs
    )
    return path


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson", ".fgb"])
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:2154", "EPSG:3035"])
def test_any_crs_gives_true_meters(tmp_path, suffix, crs):
    scene = load_scene(write_layer(tmp_path / f"city{suffix}", [BLOCK], crs, HEIGHT=[17.5]))
    assert cast_ray(scene, (0, 0, 1.6), EAST) == pytest.approx(10, abs=1e-3)
    assert [get_roof_height(scene, 12, 0), get_roof_height(scene, 20, 0)] == pytest.approx(
        [17.5, 0], abs=1e-3
    )


@pytest.mark.parametrize(
    "properties",
    [
        {"building": "yes", "building:levels": "5"},
        {"tags": {"building": "yes", "building:levels": 5}},
        {"tags": '{"building": "yes", "building:levels": "5"}'},
        {"building": "yes", "other_tags": '"name"=>"A \\"B\\", C","building:levels"=>"5"'},
        {"other_tags": '"height"=>"49\'2.55\\""'},
        {"building_l": 5.0, "height": None},
        {"num_floors": 5, "height": float("nan")},
    ],
)
def test_tags_are_read_from_each_exporter_layout(tmp_path, properties):
    scene = load_scene(write_geojson(tmp_path / "city.geojson", make_feature(BLOCK, properties)))
    assert get_roof_height(scene, 12, 0) == pytest.approx(15, abs=1e-3)


def test_non_building_and_invalid_features_are_skipped(tmp_path):
    unclosed = make_feature(shapely.box(40, 0, 50, 10), {"building": "yes"})
    unclosed["geometry"]["coordinates"] = [unclosed["geometry"]["coordinates"][0][:-1]]
    path = write_geojson(
        tmp_path / "city.json",
        make_feature(BLOCK, {"building": "yes"}),
        unclosed,
        make_feature(shapely.box(-20, -5, -10, 5), {"building": None, "landuse": "grass"}),
        make_feature(shapely.Point(0, 0), {"building": "yes"}),
        {"type": "Feature", "properties": None, "geometry": None},
        {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [[["a"]]]}},
    )
    scene = load_scene(path)
    assert [is_solid_at(scene, x, 1) for x in (12, 45, -15)] == [True, True, False]
    assert scene.notes["skipped: unreadable shapes"] == 2


def test_land_use_areas_are_not_extruded(tmp_path):
    path = write_geojson(
        tmp_path / "parks.json", make_feature(BLOCK, {"building": None, "leisure": "park"})
    )
    with pytest.raises(InputError, match="no buildings"):
        load_scene(path)


def test_layers_are_selected_by_name_and_untagged_lines_are_noded(tmp_path):
    path, crossing_lines = tmp_path / "city.gpkg", [[(0, -20), (0, 20)], [(-9, 0), (9, 0)]]
    write_layer(path, [shapely.box(-30, -5, -20, 5)], "EPSG:2154", "parks")
    write_layer(path, [BLOCK], "EPSG:2154", "houses")
    with pytest.raises(InputError, match="parks, houses"):
        load_scene(path)
    write_layer(path, [BLOCK], "EPSG:2154", "Buildings")
    write_layer(path, shapely.linestrings(crossing_lines), "EPSG:3857", "centre_lines")
    scene = load_scene(path)
    assert (is_solid_at(scene, 12, 0), is_solid_at(scene, -25, 0)) == (True, False)
    assert np.bincount(scene.streets.edges.ravel()).max() == 4


def test_meters_without_a_crs_are_refused(tmp_path):
    path = write_layer(tmp_path / "city.shp", [BLOCK], "EPSG:2154")
    path.with_suffix(".prj").unlink()
    geojson_path = write_geojson(
        tmp_path / "plan.json", {"type": "Feature", "geometry": BLOCK.__geo_interface__}
    )
    for source in (path, geojson_path):
        with pytest.raises(InputError, match="names no CRS"):
            load_scene(source)


@pytest.mark.parametrize("name", ["city.zip", "city.shp.zip", "CITY.ZIP"])
def test_zipped_shapefile_is_read(tmp_path, name):
    write_layer(tmp_path / "city.shp", [BLOCK], "EPSG:2154", height=[9])
    members = list(tmp_path.iterdir())
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        for member in members:
            archive.write(member, member.name)
    assert [building.top for building in load_scene(tmp_path / name).buildings] == [9]


def test_buildings_pair_with_streets_of_another_format(tmp_path):
    buildings = write_geojson(tmp_path / "a+b.geojson", make_feature(BLOCK, {}))
    town = MapBuilder(tmp_path)
    town.add_way([(0, -20), (0, 20)], highway="primary")
    streets = town.save(".osm")
    scene = load_scene(f"{buildings}+{streets}")
    assert scene.streets.lengths.sum() == pytest.approx(40)
    assert "OpenStreetMap" in scene.attribution
    with pytest.raises(InputError, match=r"BUILDINGS\+map\.osm"):
        load_scene(streets)
    with pytest.raises(InputError, match="in that order"):
        load_scene(f"{streets}+{buildings}")


def test_rivers_are_not_streets_and_untagged_areas_are_counted(tmp_path):
    path, yard = tmp_path / "city.gpkg", shapely.box(40, 0, 50, 9)
    write_layer(path, [BLOCK, yard], "EPSG:2154", "areas", building=["yes", ""])
    for layer, feature_class, x in (
        ("osm_roads", "residential", 0),
        ("osm_waterways", "river", -9),
    ):
        write_layer(
            path,
            [shapely.LineString([(x, -20), (x, 20)])],
            "EPSG:2154",
            layer,
            fclass=[feature_class],
        )
    scene = load_scene(path)
    assert set(scene.streets.street_types) == {"residential"}
    assert scene.notes["skipped: areas with no building tag"] == 1


@pytest.mark.parametrize(
    ("options", "value", "expected_m"),
    [
        ("@height=HEIGHTROOF", 25, 25),
        ("@height=heightroof@unit=ft", 1250.0, 381),
        ("@unit=ft@height=HeightRoof", "30 m", 30),
        ("@height=heightroof@unit=levels", 4, 12),
        ("@unit=ft", 25, 100 * 0.3048),
    ],
)
def test_height_column_and_unit_can_be_named(tmp_path, options, value, expected_m):
    feature = make_feature(BLOCK, {"HeightRoof": value, "height": 100})
    scene = load_scene(f"{write_geojson(tmp_path / 'city.geojson', feature)}{options}")
    assert get_roof_height(scene, 12, 0) == pytest.approx(expected_m, abs=1e-3)
    assert scene.import_report.guessed_height_count == 0


def test_empty_value_in_the_named_column_is_guessed_and_counted(tmp_path):
    empty = make_feature(shapely.box(40, 0, 50, 10), {"roof": None, "height": 500})
    path = write_geojson(tmp_path / "city.geojson", make_feature(BLOCK, {"roof": 20}), empty)
    scene = load_scene(f"{path}@height=roof")
    assert get_roof_height(scene, 45, 5) == pytest.approx(20, abs=1e-3)
    assert scene.import_report.guessed_height_count == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [("@height=rof", "'rof'. Its numeric columns are: roof"), ("@unit=yd", "m, cm, ft, levels")],
)
def test_unknown_height_column_or_unit_lists_the_choices(tmp_path, options, message):
    path = write_geojson(tmp_path / "city.geojson", make_feature(BLOCK, {"roof": 20, "use": "x"}))
    with pytest.raises(InputError, match=message):
        load_scene(f"{path}{options}")


@pytest.mark.parametrize("prefix", ["", "\x1e"])
def test_line_delimited_geojson_is_read(tmp_path, prefix):
    features = [make_feature(shapely.box(x, 0, x + 5, 5), {"height": x}) for x in (10, 20)]
    path = tmp_path / "city.geojsonl"
    path.write_text("".join(f"{prefix}{json.dumps(feature)}\n" for feature in features))
    assert [building.top for building in load_scene(path).buildings] == [10, 20]


@pytest.mark.parametrize(
    "crs",
    [
        {"type": "EPSG", "properties": {"code": 2154}},
        {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::2154"}},
        "EPSG:2154",
    ],
)
def test_legacy_geojson_crs_member_is_applied(tmp_path, crs):
    path = write_geojson(tmp_path / "city.geojson", make_feature(BLOCK, {}, "EPSG:2154"), crs=crs)
    assert cast_ray(load_scene(path), (0, 0, 1.6), EAST) == pytest.approx(10, abs=1e-3)
