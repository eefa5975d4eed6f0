import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import KDTree

from isovist_wm_ros.datasets.dataset import Dataset
from isovist_wm_ros.datasets.generation import generate_dataset
from isovist_wm_ros.datasets.settings import DatasetSettings
from isovist_wm_ros.datasets.staging import SourceFingerprint
from isovist_wm_ros.errors import FileFormatError, InputError
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.scenes import load_scene
from isovist_wm_ros.scenes.procedural.generator import STYLE_CYCLE
from isovist_wm_ros.scenes.walks import city_walks, sample_crossing_walks

GRID = Grid(16, 32)
SOURCES = ["procedural:0-2"]
SETTINGS = DatasetSettings(grid=GRID, plain=True, walks=4, frames=6)


def read_files(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return generate_dataset(SOURCES, tmp_path_factory.mktemp("reference"), SETTINGS, workers=1)


def test_shard_arrays_match_the_scene_when_read_with_numpy(reference):
    manifest = json.loads((reference.path / "dataset.json").read_text())
    shard = reference.path / "shards" / manifest["sources"][1]["shards"][0]["name"]
    depth, poses, actions = (
        np.load(shard / f"{name}.npy") for name in ("depth", "poses", "actions")
    )
    scene = load_scene("procedural:1", plain=True)
    np.testing.assert_allclose(depth[3], scene.isovist(GRID, poses[3]), atol=1e-3)
    np.testing.assert_allclose(poses[0] @ [*actions[0, :3], 1], poses[1, :, 3], atol=1e-4)
    assert manifest["version"] == 1 and np.abs(actions[5]).max() < 1e-9


def test_output_is_independent_of_worker_count(reference, tmp_path):
    generate_dataset(SOURCES, tmp_path, SETTINGS, workers=2)
    assert read_files(tmp_path) == read_files(reference.path)


def test_dask_cluster_writes_identical_files(reference, tmp_path):
    from distributed import LocalCluster

    cluster_options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **cluster_options) as cluster:
        generate_dataset(SOURCES, tmp_path, SETTINGS, scheduler=cluster.scheduler_address)
    assert read_files(tmp_path) == read_files(reference.path)


def test_interrupted_run_is_unreadable_until_resumed(reference, tmp_path):
    def interrupt(finished_count, total_count):
        if finished_count:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        generate_dataset(SOURCES, tmp_path, SETTINGS, workers=1, progress=interrupt)
    with pytest.raises(InputError, match="unfinished"):
        Dataset(tmp_path)
    with pytest.raises(InputError, match="other sources or options"):
        generate_dataset(["procedural:9"], tmp_path, SETTINGS, workers=1)
    generate_dataset(SOURCES, tmp_path, SETTINGS, workers=1)
    assert read_files(tmp_path) == read_files(reference.path)


def test_generation_refuses_to_replace_a_dataset_or_other_files(reference, tmp_path):
    with pytest.raises(InputError, match="--overwrite"):
        generate_dataset(SOURCES, reference.path, SETTINGS, workers=1)
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match="not a dataset"):
        generate_dataset(SOURCES, tmp_path, SETTINGS, workers=1, overwrite=True)
    assert read_files(tmp_path) == {"thesis.tex": b"mine"}


def test_error_names_truncated_manifest_or_shard(tmp_path):
    dataset = generate_dataset(["procedural:0"], tmp_path, SETTINGS, workers=1)
    depth = next(tmp_path.rglob("depth.npy"))
    depth.write_bytes(depth.read_bytes()[:500])
    with pytest.raises(InputError, match=r"depth\.npy is missing or damaged"):
        _ = dataset.get_walks()[0].depth
    manifest, rng = (tmp_path / "dataset.json").read_bytes(), np.random.default_rng(0)
    for size in rng.integers(len(manifest) - 2, size=30):
        (tmp_path / "dataset.json").write_bytes(manifest[:size])
        with pytest.raises(InputError, match=r"dataset\.json"):
            Dataset(tmp_path)


def copy_dataset(dataset, directory, has_checksums=True):
    shutil.copytree(dataset.path, directory, dirs_exist_ok=True)
    manifest = json.loads((directory / "dataset.json").read_text())
    for source in [] if has_checksums else manifest["sources"]:
        for shard in source["shards"]:
            del shard["crc32"]
    (directory / "dataset.json").write_text(json.dumps(manifest))


def write_geojson(path, properties):
    """Write 5 × 5 square buildings, about 20 m wide."""
    corners = np.array([(0, 0), (0.6, 0), (0.6, 0.6), (0, 0.6), (0, 0)])
    rings = [((corners + index) * 0.0004 + (2.3, 48.8)).tolist() for index in np.ndindex(5, 5)]
    geometries = [{"type": "Polygon", "coordinates": [ring]} for ring in rings]
    features = [{"type": "Feature", "properties": properties, "geometry": g} for g in geometries]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


DAMAGE_FUNCTIONS = {
    "missing": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-8]),
    "zeroed": lambda path: path.write_bytes(
        path.read_bytes()[:256].ljust(path.stat().st_size, b"\0")
    ),
    "fewer frames": lambda path: np.save(path, np.load(path)[:-1]),
}


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("name", ["depth", "poses"])
@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
def test_damaged_array_is_detected(damage, name, has_checksums, reference, tmp_path):
    copy_dataset(reference, tmp_path, has_checksums)
    Dataset(tmp_path).check()
    DAMAGE_FUNCTIONS[damage](tmp_path / f"shards/00002-00000/{name}.npy")
    with pytest.raises(FileFormatError, match=f"00002-00000/{name}.npy"):
        Dataset(tmp_path).check()
    with pytest.raises(FileFormatError, match=f"00002-00000/{name}.npy"):
        getattr(Dataset(tmp_path).get_walks()[-1], name)


@pytest.mark.parametrize("name", ["depth", "poses", "actions", "times", "solid"])
def test_one_changed_bit_fails_the_check_and_changes_the_checksum(name, reference, tmp_path):
    for directory, has_checksums in (tmp_path / "new", True), (tmp_path / "old", False):
        copy_dataset(reference, directory, has_checksums)
        assert Dataset(directory).checksum == reference.checksum
        path = directory / f"shards/00001-00000/{name}.npy"
        content = bytearray(path.read_bytes())
        content[-9] ^= 1
        path.write_bytes(content)
    assert Dataset(tmp_path / "old").checksum != reference.checksum
    with pytest.raises(FileFormatError, match="checksum"):
        Dataset(tmp_path / "new").check()


@pytest.mark.parametrize(
    ("old", "new", "pattern"),
    [
        ('"frames": 6, "split"', '"frames": -6, "split"', "walks.0.frames"),
        ('"partner": 1', '"partner": 99', "partner"),
        ('"name": "00000-00000"', '"name": "../00000-00000"', "shards.0.name"),
        ('"rows": 16', '"rows": "many"', "grid.rows"),
        ('"sources"', '"inputs"', "sources is missing"),
        ('"version": 1', '"version": 2', "version 2"),
    ],
)
def test_invalid_manifest_error_names_the_field(old, new, pattern, reference, tmp_path):
    text = (reference.path / "dataset.json").read_text()
    (tmp_path / "dataset.json").write_text(text.replace(old, new))
    with pytest.raises(FileFormatError, match=pattern):
        Dataset(tmp_path)


def test_resuming_regenerates_a_damaged_shard(reference, tmp_path):
    def interrupt(finished_count, total_count):
        if finished_count == total_count:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        generate_dataset(SOURCES, tmp_path, SETTINGS, workers=1, progress=interrupt)
    DAMAGE_FUNCTIONS["zeroed"](next(tmp_path.rglob("depth.npy")))
    generate_dataset(SOURCES, tmp_path, SETTINGS, workers=1)
    assert read_files(tmp_path) == read_files(reference.path)


def test_overwrite_keeps_the_old_dataset_until_the_new_manifest_is_written(reference, tmp_path):
    def make_manifest_unwritable(finished_count, total_count):
        (tmp_path / "unfinished-dataset/dataset.json").mkdir(exist_ok=True)

    copy_dataset(reference, tmp_path)
    options = {"workers": 1, "overwrite": True}
    with pytest.raises(InputError, match="not a regular file"):
        generate_dataset(
            ["procedural:9"], tmp_path, SETTINGS, progress=make_manifest_unwritable, **options
        )
    Dataset(tmp_path).check()
    assert Dataset(tmp_path).checksum == reference.checksum
    (tmp_path / "unfinished-dataset/dataset.json").rmdir()
    dataset = generate_dataset(["procedural:9"], tmp_path, SETTINGS, **options)
    dataset.check()
    assert dataset.checksum != reference.checksum
    assert [path.name for path in (tmp_path / "shards").iterdir()] == ["00000-00000"]


@pytest.mark.parametrize("name", ["README.md", "dataset.json"])
def test_overwrite_refuses_to_replace_a_users_file(name, reference, tmp_path):
    copy_dataset(reference, tmp_path)
    (tmp_path / name).write_text('{"comment": "see isovist-dataset"}')
    expected = read_files(tmp_path)
    with pytest.raises(InputError, match=r"not a dataset|not written by"):
        generate_dataset(SOURCES, tmp_path, SETTINGS, workers=1, overwrite=True)
    assert read_files(tmp_path) == expected


@pytest.mark.parametrize("name", ["notes.txt", "00000-00000/labels.npy"])
def test_overwrite_refuses_to_delete_a_users_file_among_the_shards(name, reference, tmp_path):
    copy_dataset(reference, tmp_path)
    (tmp_path / "shards" / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} was not written by"):
        generate_dataset(SOURCES, tmp_path, SETTINGS, workers=1, overwrite=True)


def test_overwrite_refuses_to_replace_a_symbolic_link(reference, tmp_path):
    shutil.copy(reference.path / "dataset.json", tmp_path)
    (tmp_path / "shards").symlink_to(reference.path / "shards")
    with pytest.raises(InputError, match="shards is a symbolic link"):
        generate_dataset(SOURCES, tmp_path, SETTINGS, workers=1, overwrite=True)


def test_fingerprint_covers_files_in_subdirectories(tmp_path):
    (directory := tmp_path / "velodyne_points/data").mkdir(parents=True)
    (directory / "0.bin").write_bytes(bytes(16))
    original = SourceFingerprint.from_source(str(tmp_path))
    (directory / "0.bin").write_bytes(bytes(32))
    assert SourceFingerprint.from_source(str(tmp_path)) != original


def test_resuming_regenerates_a_world_whose_mesh_has_changed(tmp_path):
    def write_floor(z):
        vertex_lines = (f"v {x} {y} {z}\n" for x, y in ((0, 0), (30, 0), (30, 30), (0, 30)))
        (tmp_path / "floor.obj").write_text("".join(vertex_lines) + "f 1 2 3 4")

    def interrupt(finished_count, total_count):
        if finished_count == total_count:
            raise KeyboardInterrupt

    visual = "<visual><geometry><mesh><uri>floor.obj</uri></mesh></geometry></visual>"
    (world := tmp_path / "site.sdf").write_text(f"<sdf><model><link>{visual}</link></model></sdf>")
    arguments = [world], tmp_path / "dataset", SETTINGS
    write_floor(0)
    with pytest.raises(KeyboardInterrupt):
        generate_dataset(*arguments, workers=1, progress=interrupt)
    write_floor(5)
    walks = generate_dataset(*arguments, workers=1).get_walks()
    np.testing.assert_allclose([walk.poses[0, 2, 3] for walk in walks], 6.6, atol=1e-3)


def test_guessed_heights_and_a_non_utf8_name_are_recorded(tmp_path):
    source = write_geojson(tmp_path / os.fsdecode(b"M\xfcnchen.geojson"), {"building": "yes"})
    dataset = generate_dataset([source], tmp_path / "dataset", SETTINGS, workers=1)
    assert dataset.manifest.sources[0].import_report["guessed_height_count"] == 25
    assert r"M\xfcnchen.geojson: 25 of 25 building heights are guessed" in dataset.notes[0]
    assert "25 of 25 building heights" in (dataset.path / "README.md").read_text()


def test_test_split_is_beyond_max_range_of_training_split(shared_data, tmp_path):
    settings = DatasetSettings(grid=GRID, plain=True, walks=120, frames=8)
    dataset = generate_dataset(
        [shared_data / "cities/berlin/mitte.osm"], tmp_path, settings, workers=1
    )
    train, test = (
        np.vstack([walk.poses[:, :3, 3] for walk in dataset.get_walks(split)])
        for split in ("train", "test")
    )
    assert KDTree(train).query(test)[0].min() > GRID.max_range
    assert "OpenStreetMap" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize("style", sorted(set(STYLE_CYCLE)))
def test_walks_have_even_steps_outside_solids(style):
    scene = load_scene(f"procedural:4:{style}")
    positions = np.array(city_walks(scene, 12, 10))[..., :3, 3]
    steps = np.linalg.norm(np.diff(positions, axis=1), axis=-1)
    assert not scene.is_solid(positions).any()
    assert steps.max() < 5.01 and np.median(steps) > 4.5
    np.testing.assert_array_equal(scene.vertices, load_scene(f"procedural:4:{style}").vertices)


def test_pairs_of_walks_cross():
    for first, second in sample_crossing_walks(load_scene("procedural:0", plain=True), 20, 12):
        assert KDTree(first[:, :3, 3]).query(second[:, :3, 3])[0].min() < 5


def test_simulated_sensor_matches_scene_within_its_field_of_view(tmp_path):
    grid = Grid.lidar()
    settings = DatasetSettings(
        grid=grid, sensor="vlp16", plain=True, walks=1, frames=3, pairs=False
    )
    (walk,) = generate_dataset(["procedural:0"], tmp_path, settings, workers=1).get_walks()
    depth, expected = (
        walk.depth[1],
        load_scene("procedural:0", plain=True).isovist(grid, walk.poses[1]),
    )
    has_return = np.isfinite(depth) & np.isfinite(expected)
    assert (
        has_return.sum() > 8000
        and 0.003 < np.median(np.abs(depth[has_return] - expected[has_return])) < 0.5
    )
    assert np.isnan(depth[np.abs(grid.elevations) > np.radians(18)]).all()
