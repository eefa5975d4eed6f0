import json

import numpy as np
import pytest
from map_builder import EAST, ORIGIN, MapBuilder, cast_ray, get_roof_height, is_solid_at
from pyproj import Transformer

from isovist_wm_ros.scenes import load_scene

# A house 10 m square on a hill 40 m high, with eaves at 6 m and a north-south ridge at 9 m.
CORNERS = [(0, 0), (10, 0), (10, 10), (0, 10)]
POINTS = [(x, y, z) for z in (40, 46) for x, y in CORNERS] + [(5, 0, 49), (5, 10, 49)]
FACES = [[3, 2, 1, 0], [0, 1, 5, 8, 4], [1, 2, 6, 5], [2, 3, 7, 9, 6], [3, 0, 4, 7]]
FACES += [[4, 8, 9, 7], [8, 5, 6, 9], [0, 0, 1], [0, 1, 99]]


@pytest.fixture
def cityjson_path(tmp_path):
    points = np.array(POINTS, float)
    project = Transformer.from_crs("EPSG:4326", "EPSG:2154", always_xy=True).transform
    points[:, :2] = np.column_stack(project(*ORIGIN.to_lonlat(points[:, :2]).T))
    outline = {"type": "MultiSurface", "lod": "0", "boundaries": [[FACES[0]]]}
    coarse = {"type": "MultiSurface", "lod": 1, "boundaries": [[[4, 5, 6, 7]]]}
    fine = {"type": "Solid", "lod": "2.2", "boundaries": [[[face] for face in FACES]]}
    document = {
        "type": "CityJSON",
        "metadata": {"referenceSystem": "https://www.opengis.net/def/crs/EPSG/0/2154"},
        "transform": {"scale": [0.001] * 3, "translate": points[0].tolist()},
        "vertices": np.rint(1000 * (points - points[0])).astype(int).tolist(),
        "CityObjects": {
            "house": {"type": "Building", "children": ["part"], "geometry": [outline]},
            "part": {"type": "BuildingPart", "parents": ["house"], "geometry": [coarse, fine]},
            "pond": {"type": "WaterBody", "geometry": [outline]},
        },
    }
    path = tmp_path / "house.city.json"
    path.write_text(json.dumps(document))
    return path


def test_highest_lod_is_lowered_to_the_ground(cityjson_path):
    scene = load_scene(cityjson_path)
    assert [get_roof_height(scene, x, 5) for x in (2.5, 5, -1)] == pytest.approx(
        [7.5, 9, 0], abs=2e-3
    )
    assert cast_ray(scene, (-4, 5, 1.6), EAST) == pytest.approx(4, abs=2e-3)
    assert [is_solid_at(scene, 2, 5, z) for z in (1, 7, 8)] == [True, True, False]
    assert scene.notes == {
        "buildings": 1,
        "skipped: WaterBody objects": 1,
        "skipped: degenerate surfaces": 2,
    }


def test_plain_mode_gives_prisms_and_accepts_paired_streets(cityjson_path, tmp_path):
    town = MapBuilder(tmp_path)
    town.add_way([(-5, 0), (-5, 5), (20, 5)], highway="primary")
    scene = load_scene(f"{cityjson_path}+{town.save()}", plain=True)
    assert get_roof_height(scene, 1, 5) == pytest.approx(9, abs=1e-3)
    assert scene.streets.lengths.sum() == pytest.approx(5)


@pytest.mark.parametrize("is_northing_first", [False, True])
@pytest.mark.parametrize("epsg_code", [4979, 4965, 3035])  # worldwide, France, Europe
def test_either_axis_order_is_read(cityjson_path, epsg_code, is_northing_first):
    points = np.array(POINTS, float)
    project = Transformer.from_crs("EPSG:4326", f"EPSG:{epsg_code}", always_xy=True).transform
    xy = np.column_stack(project(*ORIGIN.to_lonlat(points[:, :2]).T))
    points[:, :2] = xy[:, ::-1] if is_northing_first else xy
    document = json.loads(cityjson_path.read_text())
    document |= {"vertices": points.tolist(), "transform": None}
    document["metadata"]["referenceSystem"] = f"EPSG:{epsg_code}"
    cityjson_path.write_text(json.dumps(document))
    scene = load_scene(cityjson_path)
    assert get_roof_height(scene, 2.5, 5) == pytest.approx(7.5, abs=2e-3)
    assert is_solid_at(scene, 2, 5)


def test_each_feature_of_a_sequence_indexes_its_own_vertices(cityjson_path):
    document = json.loads(cityjson_path.read_text())
    records = [document | {"CityObjects": {}, "vertices": []}]
    for offset_mm in (0, 30_000):
        vertices = np.add(document["vertices"], (offset_mm, 0, 0)).tolist()
        objects = document["CityObjects"]
        records.append({"type": "CityJSONFeature", "CityObjects": objects, "vertices": vertices})
    path = cityjson_path.with_suffix(".jsonl")
    path.write_text("\n".join(map(json.dumps, records)))
    scene = load_scene(path)
    assert [is_solid_at(scene, x, 5) for x in (5, 20, 35)] == [True, False, True]
