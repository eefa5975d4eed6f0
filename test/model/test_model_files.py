import tracemalloc

import numpy as np
import pytest
from crossroads import make_crossroads, make_eastward_poses, make_forecaster, observe_path

from isovist_wm_ros.archive import ArchiveFormat
from isovist_wm_ros.errors import FileFormatError, InputError
from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.mapping import ObservedMap
from isovist_wm_ros.model import Forecaster, constants, read_checkpoint_grid
from isovist_wm_ros.model.checkpoint import Checkpoint
from isovist_wm_ros.model.weights import get_weights
from isovist_wm_ros.settings import Settings

SCENE = make_crossroads()
PAST, TARGETS = make_eastward_poses(-30, -25, -20, -19), make_eastward_poses(-10, -5)
QUERY_POINTS = np.random.default_rng(0).uniform(-60, 60, (50, 2))


@pytest.fixture
def saved(tmp_path):
    forecaster = observe_path(make_forecaster(), SCENE, PAST)
    forecaster.save_map(tmp_path / "town.map")
    return forecaster, tmp_path / "town.map"


def test_forecasts_after_a_load_equal_those_before_the_save(saved):
    before, path = saved
    after = make_forecaster()
    assert after.load_map(path) is None
    for _ in range(2):
        np.testing.assert_array_equal(after.forecast(TARGETS), before.forecast(TARGETS))
        np.testing.assert_array_equal(after.occupancy(QUERY_POINTS), before.occupancy(QUERY_POINTS))
        for forecaster in (before, after):
            observe_path(forecaster, SCENE, make_eastward_poses(-17, -14))


def test_loaded_map_is_transformed_through_the_map_frame(tmp_path):
    before, after, observed = (
        observe_path(make_forecaster(), SCENE, PAST),
        make_forecaster(),
        ObservedMap(),
    )
    observed.update(before.grid, SCENE.isovist(before.grid, PAST[0]), PAST[0], 0.0)
    map_from_old, new_from_map = make_level_pose(100, -20, 2, 0.7), make_level_pose(-8, 3, 1, -2.0)
    before.save_map(tmp_path / "map", observed, map_from_old)
    loaded_map = after.load_map(tmp_path / "map", new_from_map)
    new_from_old = new_from_map @ map_from_old
    is_equal = np.isclose(
        after.forecast(new_from_old @ TARGETS).depth, before.forecast(TARGETS).depth, 1e-3
    )
    assert is_equal.mean() > 0.998
    window = loaded_map.get_window(new_from_old @ make_level_pose(-30, 0, 0))
    walls = (
        window.get_cell_centers()[window.occupancy == 100] - new_from_old[:2, 3]
    ) @ new_from_old[:2, :2]
    assert len(walls) > 20 and np.median(np.abs(np.abs(walls[:, 1]) - 7)) < 0.3


def test_other_weights_keep_the_geometry_and_rebuild_the_latents(saved):
    loaded, rebuilt = make_forecaster(seed=1), observe_path(make_forecaster(seed=1), SCENE, PAST)
    loaded.load_map(saved[1])
    np.testing.assert_array_equal(loaded.forecast(TARGETS), rebuilt.forecast(TARGETS))
    np.testing.assert_array_equal(
        loaded.get_latent_features(QUERY_POINTS), rebuilt.get_latent_features(QUERY_POINTS)
    )


def test_another_grid_keeps_the_surfaces(saved):
    finer = make_forecaster(grid=Grid(64, 128))
    finer.load_map(saved[1])
    old, new = (f.memory.frames.keyframes[0].depth for f in (saved[0], finer))
    np.testing.assert_allclose(np.sort(new[np.isfinite(new)]), np.sort(old[np.isfinite(old)]), 1e-5)


def test_empty_memory_is_saved_but_never_replaces_a_filled_map(saved, tmp_path):
    forecaster, path = saved
    content = path.read_bytes()
    with pytest.raises(InputError, match="nothing has been observed"):
        make_forecaster().save_map(path)
    assert path.read_bytes() == content
    for _ in range(2):
        make_forecaster().save_map(tmp_path / "empty.map")
    forecaster.load_map(tmp_path / "empty.map")
    assert not forecaster.memory.frames.keyframes


def test_snapshot_is_unaffected_by_later_frames(saved, tmp_path):
    forecaster, path = saved
    snapshot = forecaster.take_map_snapshot()
    observe_path(forecaster, SCENE, TARGETS)
    snapshot.write(tmp_path / "snapshot.map")
    assert (tmp_path / "snapshot.map").read_bytes() == path.read_bytes()


def test_save_map_does_not_copy_the_memory(tmp_path):
    forecaster = make_forecaster()
    for pose in make_eastward_poses(*range(0, 1500, 5)):
        forecaster.observe(np.full(forecaster.grid.shape, 9.0), pose)
    tracemalloc.start()
    forecaster.save_map(tmp_path / "map")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 0.1 * (tmp_path / "map").stat().st_size


def test_changed_constant_refuses_a_checkpoint_and_rebuilds_a_latent_map(saved, monkeypatch):
    forecaster, path = saved
    before = forecaster.get_latent_features(QUERY_POINTS)
    forecaster.memory.latent_map.tiles.clear()
    forecaster.save_map(path)
    monkeypatch.setattr(constants, "MAP_CELL_SIZE_M", 2.0)
    forecaster.load_map(path)
    np.testing.assert_array_equal(forecaster.get_latent_features(QUERY_POINTS), before)
    with pytest.raises(FileFormatError, match=r"map_cell_size_m = 1\.5, but this release uses 2"):
        Forecaster.load("city")


def test_save_map_refuses_to_overwrite_other_files(saved, tmp_path):
    (tmp_path / "notes.txt").write_text('FORMAT = "isovist-map"')
    with pytest.raises(InputError, match="is not a map"):
        saved[0].save_map(tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == 'FORMAT = "isovist-map"'
    with pytest.raises(InputError, match="does not exist"):
        saved[0].load_map("~yard.map")


def generate_damaged_copies(content):
    rng = np.random.default_rng(0)
    yield b""
    for _ in range(40):
        yield content[: rng.integers(len(content))]
        changed = bytearray(content)
        changed[int(len(content) * rng.random() ** 4)] ^= int(rng.integers(1, 256))
        yield changed


def test_damaged_map_is_refused_and_the_memory_is_kept(saved):
    forecaster, path = saved
    memory = forecaster.memory
    for content in generate_damaged_copies(path.read_bytes()):
        path.write_bytes(content)
        with pytest.raises(InputError, match=path.name):
            forecaster.load_map(path)
    assert forecaster.memory is memory


def test_checkpoint_round_trips_and_damage_is_refused(tmp_path):
    forecaster, path = make_forecaster(), tmp_path / "model.safetensors"
    Checkpoint(forecaster.design, get_weights(forecaster.engine.network), {"by": "a test"}).save(
        path
    )
    assert read_checkpoint_grid(path) == Grid(32, 64)
    assert Checkpoint.load(path).provenance == {"by": "a test"}
    loaded = Forecaster.load(path, "cpu")
    assert loaded.design == forecaster.design
    np.testing.assert_allclose(
        *(observe_path(f, SCENE, PAST).latent for f in (loaded, forecaster)), atol=0.01
    )
    for content in generate_damaged_copies(path.read_bytes()):
        path.write_bytes(content)
        with pytest.raises(InputError, match=path.name):
            Forecaster.load(path)


def test_another_format_or_a_later_version_is_reported(saved):
    forecaster, path = saved
    with pytest.raises(
        InputError, match="not a checkpoint of this package: its format is isovist-map"
    ):
        Forecaster.load(path)
    ArchiveFormat("map", 3).write(path, Settings(), {})
    with pytest.raises(InputError, match=r"map format 3.*Upgrade"):
        forecaster.load_map(path)
