import json

import numpy as np
import pytest
from map_builder import (
    EAST,
    NORTH,
    ORIGIN,
    UP,
    MapBuilder,
    cast_ray,
    format_osm_xml,
    get_roof_height,
    is_solid_at,
    make_ring,
)

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.scenes import load_scene


def expect_meters(expected):
    return pytest.approx(expected, abs=0.02)  # PBF coordinates have a resolution of 1 cm


@pytest.fixture
def town(tmp_path):
    return MapBuilder(tmp_path)


@pytest.fixture(params=[".json", ".osm", ".osm.pbf"])
def suffix(request):
    return request.param


def test_multipolygon_with_courtyard_and_street_is_read(town, suffix):
    halves = [[(10, 0), (50, 0), (50, 40)], [(10, 0), (10, 40), (50, 40)]]
    outer = [town.add_way(half) for half in halves]
    town.add_multipolygon(
        outer, [town.add_way(make_ring(20, 10, 40, 30))], building="yes", height="40 ft"
    )
    town.add_way([(0, 0), (0, 15), (0, 40)], highway="residential")
    scene = town.load(suffix)

    assert get_roof_height(scene, 15, 20) == expect_meters(12.192)
    assert get_roof_height(scene, 30, 20) == expect_meters(0)
    assert scene.streets.lengths.sum() == expect_meters(40)
    assert "OpenStreetMap" in scene.attribution
    facing_east = scene.isovist(Grid(255, 255), scene.pose_at(*ORIGIN.to_lonlat([0, 20])))
    assert facing_east[127, 127] == expect_meters(10)


def test_outer_ring_inside_a_hole_is_solid(town):
    outer = [town.add_way(make_ring(0, 0, 50, 50)), town.add_way(make_ring(20, 20, 30, 30))]
    town.add_multipolygon(outer, [town.add_way(make_ring(10, 10, 40, 40))], building="yes")
    assert [is_solid_at(town.load(), x, 25) for x in (5, 15, 25)] == [True, False, True]


def test_swapped_longitude_and_latitude_are_refused(town):
    town.add_building(0, 0, 10, 10)
    with pytest.raises(InputError, match=r"outside map\.json"):
        town.load().pose_at(ORIGIN.lat, ORIGIN.lon)


@pytest.mark.parametrize("tags", [{}, {"building": "yes"}])
def test_a_tagged_outer_way_does_not_fill_its_courtyard(town, suffix, tags):
    outer, inner = (
        town.add_building(0, 0, 30, 30, height=9),
        town.add_way(make_ring(10, 10, 20, 20)),
    )
    town.add_multipolygon([outer], [inner], **tags)
    scene = town.load(suffix)
    assert (get_roof_height(scene, 5, 5), get_roof_height(scene, 15, 15)) == (
        expect_meters(9),
        expect_meters(0),
    )


def test_broken_buildings_are_repaired_or_skipped_and_counted(town, suffix):
    town.add_way(make_ring(0, 0, 10, 10)[:-1], building="yes")
    town.add_way([(20, 0), (30, 10), (30, 0), (20, 10), (20, 0)], building="yes")  # a bow tie
    town.add_way([(40, 0), (50, 0)], building="yes")
    town.add_multipolygon(
        [999], [town.add_way(make_ring(60, 0, 70, 10))], building="yes"
    )  # only a courtyard
    scene = town.load(suffix)
    assert [is_solid_at(scene, x, 5) for x in (1, 21, 29, 65)] == [True, True, True, False]
    assert scene.notes["outlines repaired"] == 2
    assert scene.notes["skipped: broken outlines"] == 2


def test_street_is_split_at_a_missing_node(town, suffix):
    town.add_building(0, 10, 10, 20)
    town.add_way([(x, 0) for x in range(0, 50, 10)], highway="service")
    del town.nodes[20, 0]
    assert town.load(suffix).streets.lengths.sum() == expect_meters(20)


def test_editor_file_with_new_deleted_and_unsorted_elements_is_read(town, tmp_path):
    town.add_building(0, 0, 10, 10)
    town.add_building(20, 0, 30, 10)
    town.ways[1]["action"] = "delete"
    text = (
        format_osm_xml(town.get_elements()[::-1])
        .replace(' id="', ' id="-')
        .replace('ref="', 'ref="-')
    )
    (tmp_path / "edited.osm").write_text(text)
    scene = load_scene(tmp_path / "edited.osm")
    assert (is_solid_at(scene, 5, 5), is_solid_at(scene, 25, 5)) == (True, False)


@pytest.mark.parametrize("name", ["geom.json", "geom.osm"])
def test_overpass_reply_with_inline_geometry_is_read(tmp_path, name):
    points = [
        {"lon": lon, "lat": lat} for lon, lat in ORIGIN.to_lonlat(make_ring(0, 0, 9, 9)).tolist()
    ]
    member = {"type": "way", "ref": 5, "role": "outer", "geometry": points}
    tags = {"type": "multipolygon", "building": "yes"}
    reply = json.dumps({"elements": [{"type": "relation", "members": [member], "tags": tags}]})
    if name.endswith(".osm"):
        nodes = "".join('<nd lon="{lon}" lat="{lat}"/>'.format(**point) for point in points)
        reply = f"""<osm><relation id="1"><member type="way" ref="5" role="outer">{nodes}</member>
            <tag k="type" v="multipolygon"/><tag k="building" v="yes"/></relation></osm>"""
    (tmp_path / name).write_text(reply)
    assert is_solid_at(load_scene(tmp_path / name), 5, 5)


def test_heights_come_from_tags_then_levels_then_neighbors(town):
    town.add_building(0, 0, 10, 10, height="21,5", building__levels=2)
    town.add_building(20, 0, 30, 10, height="unknown", building__levels=6, roof__levels=1)
    town.add_building(40, 0, 50, 10, building__levels=10)
    town.add_building(60, 0, 70, 10)
    town.add_building(80, 0, 90, 10, building="garage")
    scene = town.load()
    assert [get_roof_height(scene, x, 5) for x in range(5, 90, 20)] == expect_meters(
        [21.5, 21, 30, 21.5, 3.5]
    )
    assert scene.notes["heights guessed"] == 2


@pytest.mark.parametrize(
    ("tags", "is_extruded"),
    [
        ({"location": "underground"}, False),
        ({"layer": -1, "building": "train_station"}, False),
        ({"layer": "-4;-5", "amenity": "parking"}, False),
        ({"layer": -1, "building": "hotel"}, True),
        ({"layer": -1, "building": "parking", "location": "surface"}, True),
        ({"building": "no"}, False),
    ],
)
def test_underground_buildings_are_skipped(town, tags, is_extruded):
    town.add_building(-20, 0, -10, 10)
    town.add_building(0, 0, 10, 10, **tags)
    assert is_solid_at(town.load(), 5, 5) == is_extruded


def test_parts_replace_their_outline_and_leave_no_sliver(town):
    town.add_building(0, 0, 40, 20, height=100)
    town.add_way(make_ring(0, 0, 20, 20), building__part="yes", height=100)
    town.add_way(make_ring(20, 0, 39.8, 20), building__part="yes", height=10)
    scene, plain = town.load(), town.load(plain=True)
    assert [get_roof_height(scene, x, 10) for x in (10, 30, 39.9)] == expect_meters([100, 10, 0])
    assert [building.top for building in plain.buildings] == [100]


def test_small_tall_part_does_not_set_the_outline_height(town):
    town.add_building(-40, 0, -10, 20, height=15)
    town.add_building(0, 0, 40, 20)
    town.add_way(make_ring(0, 0, 8, 8), building__part="yes", height=80)
    scene = town.load()
    assert [get_roof_height(scene, 4, 4), get_roof_height(scene, 30, 10)] == expect_meters([80, 15])


def test_part_on_the_roof_is_not_subtracted_from_its_outline(town):
    town.add_building(0, 0, 20, 20, height=10)
    town.add_way(make_ring(0, 0, 10, 10), building__part="yes", min_height=10, height=30)
    assert all(is_solid_at(town.load(), 5, 5, z) for z in (2, 20))


@pytest.mark.parametrize(
    "tags", [{"min_height": "6 m"}, {"building__min_level": 2}, {"building": "bridge", "layer": 1}]
)
def test_raised_volumes_have_an_underside_and_keep_the_street(town, tags):
    town.add_building(0, -5, 10, 5, height=12, **tags)
    town.add_way([(-10, 0), (20, 0)], highway="primary")
    scene = town.load()
    assert cast_ray(scene, (5, 0, 1), UP) == expect_meters(4 if "layer" in tags else 5)
    assert scene.streets.lengths.sum() == expect_meters(30)
    assert is_solid_at(town.load(plain=True), 5, 0)


def test_open_roof_is_a_slab_on_posts(town):
    town.add_building(0, 0, 6, 6, building="roof", height=5)
    scene = town.load()
    assert cast_ray(scene, (3, 3, 0.7), UP) == expect_meters(4)
    assert cast_ray(scene, (-5, 3, 1.6), EAST) == np.inf
    assert is_solid_at(scene, 6, 6)


@pytest.mark.parametrize("tags", [{"tunnel": "building_passage"}, {"covered": "arcade"}])
def test_a_passage_is_cut_and_in_plain_mode_the_street_stops_at_it(town, tags):
    town.add_building(0, -10, 20, 10, height=15)
    town.add_way([(-10, 0), (0, 0)], highway="footway")
    town.add_way([(0, 0), (20, 0)], highway="footway", **tags)
    scene = town.load()
    assert cast_ray(scene, (-5, 0, 1.6), EAST) == np.inf
    assert cast_ray(scene, (10, 0, 1), UP) == expect_meters(3)
    assert cast_ray(scene, (10, 0, 1), NORTH) == expect_meters(1.5)
    assert scene.streets.lengths.sum() == expect_meters(30)
    assert town.load(plain=True).streets.lengths.sum() == expect_meters(10)


def test_only_a_bridge_over_a_street_becomes_a_deck(town):
    town.add_building(20, 20, 30, 30)
    town.add_way([(-20, 0), (20, 0)], highway="primary", layer=-1)
    town.add_way([(0, -15), (0, 15)], highway="motorway", bridge="yes", layer=2)
    town.add_way([(40, 0), (50, 0)], highway="primary", bridge="yes", layer=1)
    scene = town.load()
    assert [cast_ray(scene, (x, 0, 1), UP) for x in (0, 45)] == expect_meters([9, np.inf])
    assert scene.streets.lengths.sum() == expect_meters(50)


@pytest.mark.parametrize(
    "tags",
    [
        {"tunnel": "yes"}, {"indoor": "yes"}, {"level": "-1;0"}, {"location": "underground"},
        {"layer": -3}, {"area": "yes"}, {"highway": "motorway"}, {"highway": "proposed"},
    ],
)  # fmt: skip
def test_ways_that_are_not_outdoor_streets_are_excluded(town, tags):
    town.add_building(0, 10, 10, 20)
    town.add_way([(0, 0), (10, 0)], **{"highway": "footway", **tags})
    assert town.load().streets is None


def test_sidewalks_and_crossings_are_marked(town):
    town.add_building(0, 10, 10, 20)
    town.add_way([(0, 0), (10, 0)], highway="primary", cycleway="crossing")
    town.add_way([(0, 5), (10, 5)], highway="footway", footway="sidewalk")
    town.add_way([(0, 5), (0, 0)], highway="footway", footway="crossing")
    streets = town.load().streets
    assert (sorted(streets.street_types), len(streets.nodes)) == (
        ["crossing", "primary", "sidewalk"],
        4,
    )
    assert list(streets.select_center_lines().street_types) == ["primary"]


def test_a_box_keeps_its_streets_and_every_building(town):
    town.add_building(-50, 10, -40, 20)
    town.add_way([(-50, 0), (10, 0), (40, 0)], highway="primary")
    scene = load_scene(f"{town.save()}@box={ORIGIN.lon},,,")
    assert scene.streets.lengths.sum() == expect_meters(30)
    assert is_solid_at(scene, -45, 15)
    with pytest.raises(InputError, match="no street"):
        load_scene(f"{town.save()}@box=10,10,11,11")


def test_distant_building_is_skipped_and_oversized_region_is_refused(town):
    for x in (0, 20, 40, 200_000):
        town.add_building(x, 0, x + 10, 10)
    assert town.load().notes["skipped: far from the rest"] == 1
    for x in range(-300_000, 300_000, 20_000):
        town.add_building(x, 50, x + 10, 60)
    with pytest.raises(InputError, match="Cut out one city"):
        town.load()
