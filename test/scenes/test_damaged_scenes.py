"""Encoding variants give the same scene; damaged files give a valid scene or an InputError."""

import bz2
import gzip
import json
import lzma
import random
import re

import numpy as np
import pytest
import shapely
import trimesh
from map_builder import MapBuilder, make_ring
from test_cityjson import cityjson_path  # noqa: F401
from test_footprints import BLOCK, make_feature, write_geojson, write_layer
from world_builder import format_link, write_collada, write_sdf

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.scenes import load_scene
from isovist_wm_ros.scenes.readers import parsing

TRIAL_COUNT = 100
TEXT_SUFFIXES = [".json", ".osm", ".geojson", ".city.json", ".sdf", ".dae", ".obj"]
TOKENS = [b"", b"0", b"-1", b"1e308", b"NaN", b"null", b"[]", b"{}", b'"x"', b"9" * 30, b"[[[1]]]"]


@pytest.fixture
def sample(request, tmp_path):
    suffix, path = request.param, tmp_path / f"sample{request.param}"
    match suffix:
        case ".city.json":
            return request.getfixturevalue("cityjson_path")
        case ".geojson":
            street = make_feature(shapely.LineString([(0, 0), (0, 9)]), {"highway": "path"})
            return write_geojson(path, make_feature(BLOCK, {"height": 9}), street)
        case ".gpkg":
            return write_layer(path, [BLOCK], "EPSG:2154", height=[9])
        case ".sdf":
            pole = format_link("<cylinder><radius>1</radius><length>2</length></cylinder>")
            return write_sdf(path, f"<model><pose>1 2 3 0 0 1</pose>{format_link()}{pole}</model>")
        case ".dae":
            return write_collada(path, "Z_UP")
        case ".obj" | ".glb" | ".ply":
            trimesh.creation.box().export(path)
            return path
    town = MapBuilder(tmp_path)
    outer, inner = town.add_way(make_ring(0, 0, 30, 30)), town.add_way(make_ring(9, 9, 20, 20))
    town.add_multipolygon([outer], [inner], building="yes", height=20, name="Hôtel")
    town.add_way(make_ring(0, 0, 5, 5), building__part="yes", min_height=3, height=30)
    town.add_building(40, 0, 50, 10, building="roof")
    town.add_way([(-5, 15), (15, 15)], highway="path", tunnel="building_passage", width=2)
    town.add_way([(-2, 0), (-2, 30)], highway="path", bridge="yes", layer=1)
    return town.save(suffix)


@pytest.mark.parametrize("sample", TEXT_SUFFIXES, indirect=True)
def test_byte_order_mark_and_crlf_give_the_same_scene(sample):
    expected = load_scene(sample).vertices
    text = sample.read_text("utf-8")
    if sample.suffix.endswith("json"):
        text = json.dumps(json.loads(text), indent=1, ensure_ascii=False)
    sample.write_text(text, "utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(load_scene(sample).vertices, expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "sample", [*TEXT_SUFFIXES, ".osm.pbf", ".gpkg", ".glb", ".ply"], indirect=True
)
def test_damaged_file_gives_valid_scene_or_input_error(sample):
    original, rng = sample.read_bytes(), random.Random(0)
    value_spans = [match.span() for match in re.finditer(rb'-?[\d.]+|"\w*"|\[[^][]*\]', original)]
    for trial in range(TRIAL_COUNT):
        start = rng.randrange(len(original))
        start, end, patch = rng.choice(
            [(start, len(original), b""), (start, start + 2, rng.randbytes(2))]
            + [(*rng.choice(value_spans), rng.choice(TOKENS))] * 4
        )
        sample.write_bytes(original[:start] + patch + original[end:])
        try:
            scene = load_scene(sample, plain=trial % 4 == 0)
        except InputError as error:
            assert sample.name in str(error)
        else:
            assert np.abs(scene.vertices).max() < 1e8
            assert not scene.is_solid(scene.bounds[1] + 1)


def test_oversized_deeply_nested_and_entity_expanding_files_are_refused(tmp_path, monkeypatch):
    entities = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))
    (tmp_path / "a.sdf").write_text(f'<!DOCTYPE s [<!ENTITY e0 "ha">{entities}]><sdf>&e12;</sdf>')
    (tmp_path / "a.json").write_text("[" * 1_000_000)
    for name in ("a.sdf", "a.json"):
        with pytest.raises(InputError, match="not valid"):
            load_scene(tmp_path / name)
    monkeypatch.setattr(parsing, "MAX_TEXT_BYTES", 1000)
    with pytest.raises(InputError, match="the limit is"):
        load_scene(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("sample", "option", "message"),
    [
        (".json", "@box=1,2,3", "WEST,SOUTH,EAST,NORTH"),
        (".json", "@up=y", "only to mesh"),
        (".json", "+gone.osm", "gone.osm does not exist"),
        (".obj", "@unit=ft", "only to building footprints"),
        (".obj", "@up=w", "x, y or z"),
        (".obj", "@scale=-1", "such as 0.001"),
        (".obj", "@box=1,2,3,4", "has none"),
    ],
    indirect=["sample"],
)
def test_invalid_option_is_named_in_the_error(sample, option, message):
    with pytest.raises(InputError, match=message):
        load_scene(f"{sample}{option}")


@pytest.mark.parametrize(("suffix", "codec"), [(".gz", gzip), (".BZ2", bz2), (".xz", lzma)])
@pytest.mark.parametrize("sample", [".osm", ".city.json", ".obj"], indirect=True)
def test_compressed_file_gives_the_same_scene_unless_truncated(sample, suffix, codec):
    path, content = sample.with_name(sample.name + suffix), codec.compress(sample.read_bytes())
    path.write_bytes(content)
    np.testing.assert_array_equal(load_scene(path).vertices, load_scene(sample).vertices)
    path.write_bytes(content[:-10])
    with pytest.raises(InputError, match=path.name):
        load_scene(path)


@pytest.mark.parametrize("sample", [*TEXT_SUFFIXES, ".osm.pbf", ".gpkg", ".glb"], indirect=True)
def test_upper_case_name_gives_the_same_scene(sample):
    expected = load_scene(sample).vertices
    path = sample.rename(sample.with_name(sample.name.upper()))
    np.testing.assert_array_equal(load_scene(path).vertices, expected)


@pytest.mark.parametrize(("name", "encode"), [("a.json", bytes), ("a.json.gz", gzip.compress)])
def test_json_size_limit_follows_the_available_memory(tmp_path, monkeypatch, name, encode):
    path = tmp_path / name
    path.write_bytes(encode(b"[]" + b" " * (20 << 20)))
    monkeypatch.setattr("distributed.system.memory_limit", lambda: 600 << 20)
    assert parsing.read_json_sequence(path) == [[]]
    monkeypatch.setattr("distributed.system.memory_limit", lambda: 400 << 20)
    with pytest.raises(InputError, match="the limit is 16 MiB"):
        load_scene(path)
