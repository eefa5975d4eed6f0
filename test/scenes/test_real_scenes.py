"""Real files, compared with other tools and with the figures of their publishers."""

import numpy as np
import osmium
import pytest
import shapely

from isovist_wm_ros.scenes import load_scene
from isovist_wm_ros.scenes.readers.osm import read_pbf


@pytest.mark.parametrize(
    ("files", "building_count"),
    [
        (["berlin/mitte.osm"], 532),
        (["paris/place_des_vosges.osm"], 306),
        (["munich/altstadt.osm.pbf"], 2425),
        (["manhattan/midtown.osm.pbf"], 8021),
        (["manhattan/upper_east_side_buildings.geojson"], 1239),
        (["edinburgh/old_town_buildings.geojson", "edinburgh/old_town_streets.json"], 5045),
        (["tokyo/shibuya_buildings.geojson", "tokyo/shibuya_streets.geojson"], 1762),
        (["rotterdam/delfshaven.city.json"], 853),
    ],
)
def test_cities_have_their_buildings_and_open_streets(shared_data, files, building_count):
    scene = load_scene("+".join(str(shared_data / "cities" / file) for file in files))
    assert scene.notes["buildings"] == pytest.approx(building_count, rel=0.01)
    grounded = [b for b in scene.buildings if b.base == 0 and b.footprint.area > 10]
    interior_points = shapely.get_coordinates(
        shapely.point_on_surface([b.footprint for b in grounded])
    )
    assert scene.is_solid(np.insert(interior_points, 2, 0.5, axis=1)).mean() > 0.99
    if scene.streets is not None:
        midpoints = scene.streets.nodes[scene.streets.edges].mean(axis=1)
        assert scene.is_solid(midpoints + np.array([0, 0, 1.6])).mean() < 1e-3


def test_rings_match_the_osmium_assembler(shared_data):
    path = shared_data / "cities/munich/altstadt.osm.pbf"
    factory = osmium.geom.WKBFactory()
    areas = osmium.FileProcessor(path).with_areas().with_filter(osmium.filter.KeyFilter("building"))
    expected = shapely.from_wkb([factory.create_multipolygon(a) for a in areas if a.is_area()])
    actual = [shape for shape, tags in read_pbf(path).buildings if "building" in tags]
    assert shapely.area(actual).sum() == pytest.approx(shapely.area(expected).sum(), rel=1e-6)


@pytest.mark.parametrize(
    ("file", "triangle_count", "bounds"),
    [
        ("small_warehouse/worlds/small_warehouse.world", 15_003, [-7, -10.5, -0.1, 7, 10.5, 10.1]),
        ("parking_garage", 6413, [-30.2, -21.2, 0, 30.2, 20.3, 45.9]),
        ("inspection/inspection_world.dae", 5767, [-31.2, -31.6, -2.7, 33.3, 68, 7.7]),
    ],
)
def test_worlds_are_in_meters_with_z_up(shared_data, file, triangle_count, bounds):
    scene = load_scene(shared_data / "worlds" / file)
    assert len(scene.triangles) == triangle_count
    np.testing.assert_allclose(scene.bounds.ravel(), bounds, atol=0.06)
