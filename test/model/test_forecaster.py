"""Properties of the forecaster that hold for any weights."""

import numpy as np
import pytest
import torch
from crossroads import make_crossroads, make_eastward_poses, make_forecaster, observe_path

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.model import Forecaster, keyframes, latent_map

SCENE = make_crossroads()
PAST, TARGETS = make_eastward_poses(-30, -25, -20, -15), make_eastward_poses(-10, -5, 0)
POINT_DESIGN = {"geometry": "points", "patch": (2, 4), "block": (1, 2), "burst": 3}
QUERY_POINTS = np.random.default_rng(0).uniform(-150, 150, (50, 2))


@pytest.mark.parametrize("design", [{}, POINT_DESIGN])
@pytest.mark.parametrize("fill", [None, np.nan, np.inf, -np.inf, 0.0, 1e-6, 1e30])
def test_any_frame_gives_ordered_bounds_and_no_nan(design, fill):
    forecaster = make_forecaster(**design)
    depth = SCENE.isovist(forecaster.grid, PAST[0])
    if fill is not None:
        depth[:] = fill
    forecaster.observe(depth, PAST[0])
    moves = [
        make_level_pose(0, 0, 0, 2),
        make_level_pose(0.1, 0, 0),
        make_level_pose(-30, 5, 3),
        make_level_pose(900, 0, 0),
    ]
    forecast = forecaster.forecast(PAST[0] @ np.array(moves))
    assert forecast.depth.shape == (4, 32, 64) and forecast.depth.dtype == np.float32
    assert (forecast.lower > 0).all()
    assert (forecast.lower <= forecast.depth).all() and (forecast.depth <= forecast.upper).all()
    assert (
        np.isfinite(forecaster.latent).all()
        and np.isfinite(forecaster.occupancy(QUERY_POINTS)).all()
    )


def test_forecasting_changes_no_state_and_later_poses_change_no_earlier_step():
    forecaster = observe_path(make_forecaster(), SCENE, PAST)
    latent, full_path = forecaster.latent, forecaster.forecast(TARGETS)
    assert np.isfinite(full_path.depth).mean() > 0.5  # otherwise the tests would compare only +inf
    forecaster.forecast(make_eastward_poses(-40, -50))
    np.testing.assert_array_equal(forecaster.forecast(TARGETS).depth, full_path.depth)
    np.testing.assert_array_equal(forecaster.latent, latent)
    np.testing.assert_allclose(
        forecaster.forecast(TARGETS[:1]).depth, full_path.depth[:1], rtol=1e-4
    )


@pytest.mark.parametrize("design", [{}, POINT_DESIGN])
def test_forecast_batch_equals_a_forecast_for_each_path(design):
    forecaster = observe_path(make_forecaster(**design), SCENE, PAST)
    offsets = np.random.default_rng(0).uniform(-2, 2, (6, 4)) * [4, 2, 0.5, 1]
    paths = np.array([TARGETS @ make_level_pose(*offset) for offset in offsets])
    actual = np.array(forecaster.forecast_batch(paths))
    expected = np.stack([forecaster.forecast(path) for path in paths], axis=1)
    assert actual.shape == (3, 6, 3, 32, 64)
    assert np.isclose(actual, expected, rtol=1e-3).mean(axis=(0, 2, 3, 4)).min() > 0.999


def test_each_step_starts_from_the_forecast_before_it():
    forecaster = observe_path(make_forecaster(reprojection=False), SCENE, PAST)
    left, right = (
        forecaster.forecast(
            np.array([make_level_pose(-10, y, 1.6), make_level_pose(-5, 0, 1.6)])
        ).depth[1]
        for y in (3, -3)
    )
    assert not np.allclose(left, right, rtol=1e-4)


def test_observe_copies_its_arguments():
    forecaster, pose = make_forecaster(), PAST[0].copy()
    depth = SCENE.isovist(forecaster.grid, pose)
    depth[0] = 0
    forecaster.observe(depth, pose)
    assert (depth[0] == 0).all()
    before = forecaster.forecast(TARGETS).depth
    depth[:], pose[0, 3] = 1, 99
    np.testing.assert_array_equal(forecaster.forecast(TARGETS).depth, before)


def test_forecasts_are_independent_of_the_world_origin():
    local, shifted = observe_path(make_forecaster(), SCENE, PAST), make_forecaster()
    utm = make_level_pose(451_234.5, 5_412_345.6, 87.3, 2.1)
    for pose in PAST:
        shifted.observe(SCENE.isovist(shifted.grid, pose), utm @ pose)
    np.testing.assert_allclose(shifted.latent, local.latent, atol=1e-4)
    is_equal = np.isclose(
        shifted.forecast(utm @ TARGETS).depth, local.forecast(TARGETS).depth, rtol=1e-3
    )
    assert is_equal.mean() > 0.998
    moved = QUERY_POINTS @ utm[:2, :2].T + utm[:2, 3]
    np.testing.assert_allclose(shifted.occupancy(moved), local.occupancy(QUERY_POINTS), atol=1e-4)


def test_history_is_spaced_by_distance_and_survives_a_stop():
    forecaster = observe_path(
        make_forecaster(), SCENE, make_eastward_poses(*np.arange(-30, -14.9, 0.25))
    )
    observe_path(forecaster, SCENE, make_eastward_poses(*[-15] * 70))
    history = forecaster.memory.frames.get_context_frames()
    assert [frame.memory_from_isovist[0, 3] for frame in history] == [15, 15, 12, 9, 6, 3, 0]
    assert len(forecaster.memory.frames.keyframes) == 6


@pytest.mark.parametrize("step", [1 / 128, 1 / 32, 1 / 8, 1.0])
def test_keyframes_are_independent_of_speed(step):
    forecaster = make_forecaster(latent_map=False)
    for pose in make_eastward_poses(*np.arange(0, 13, step)):
        forecaster.observe(np.full(forecaster.grid.shape, 9.0), pose)
    store = forecaster.memory.frames
    for frames in (store.keyframes, reversed(store.history)):
        assert [frame.memory_from_isovist[0, 3] for frame in frames] == [0, 3, 6, 9, 12]


def test_reset_clears_the_path_and_keeps_the_map_only_with_keep_map():
    fresh = observe_path(make_forecaster(), SCENE, PAST[:1])
    forecaster = observe_path(make_forecaster(), SCENE, PAST)
    forecaster.reset(keep_map=True)
    with pytest.raises(InputError, match="nothing has been observed"):
        forecaster.forecast(TARGETS)
    observe_path(forecaster, SCENE, PAST[:1])
    np.testing.assert_array_equal(forecaster.latent, fresh.latent)
    assert not np.array_equal(forecaster.occupancy(QUERY_POINTS), fresh.occupancy(QUERY_POINTS))
    forecaster.reset()
    observe_path(forecaster, SCENE, PAST[:1])
    np.testing.assert_array_equal(forecaster.forecast(TARGETS).depth, fresh.forecast(TARGETS).depth)


def test_frames_on_another_level_do_not_affect_forecasts():
    single_level, two_levels = (
        observe_path(make_forecaster(), SCENE, PAST),
        observe_path(make_forecaster(), SCENE, PAST[:1]),
    )
    two_levels.reset(keep_map=True)
    for pose in make_eastward_poses(-20, -10, 0, z=5.2):
        two_levels.observe(np.full(two_levels.grid.shape, 2.0), pose)
    two_levels.reset(keep_map=True)
    single_level.reset()
    observe_path(single_level, SCENE, PAST[:1]).reset(keep_map=True)
    for forecaster in (single_level, two_levels):
        observe_path(forecaster, SCENE, PAST)
    np.testing.assert_array_equal(
        two_levels.forecast(TARGETS).depth, single_level.forecast(TARGETS).depth
    )
    np.testing.assert_array_equal(
        two_levels.occupancy(QUERY_POINTS), single_level.occupancy(QUERY_POINTS)
    )


def test_memory_budget_evicts_the_oldest_frames_and_tiles(monkeypatch):
    monkeypatch.setattr(keyframes, "BUDGET_MB", 1)
    monkeypatch.setattr(latent_map, "BUDGET_MB", 4)
    forecaster = make_forecaster()
    for pose in make_eastward_poses(*range(0, 3000, 10)):
        forecaster.observe(np.full(forecaster.grid.shape, 9.0), pose)
    stored, tiles = forecaster.memory.frames.keyframes, forecaster.memory.latent_map.tiles
    assert (
        sum(frame.depth.nbytes for frame in stored) == 2**20
        and stored[-1].memory_from_isovist[0, 3] == 2990
    )
    assert 3 * 2**20 < sum(tile.nbytes for tile in tiles.values()) <= 4 * 2**20
    assert min(key[0] for key in tiles) > 20


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda f: f.observe(np.ones((3, 3)), np.eye(4)), "does not fit"),
        (lambda f: f.observe(np.ones(f.grid.shape), np.full((4, 4), np.nan)), "finite"),
        (lambda f: f.observe(np.ones(f.grid.shape), np.zeros((4, 4))), "rigid"),
        (lambda f: f.observe(np.ones(f.grid.shape), np.diag([1, -1, 1, 1])), "rigid"),
        (lambda f: f.observe(np.ones(f.grid.shape), PAST[0].T), "transposed"),
        (lambda f: f.forecast(TARGETS @ np.eye(4)[[2, 0, 1, 3]]), "tilted by 90°"),
        (lambda f: f.forecast_batch(TARGETS), r"\(B, K, 4, 4\)"),
        (lambda f: f.forecast_batch(np.tile(np.eye(4), (65, 64, 1, 1))), "1 to 4096"),
        (lambda f: f.forecast(np.eye(4)), r"\(K, 4, 4\)"),
        (lambda f: f.forecast(np.empty((0, 4, 4))), "1 to 1000"),
        (lambda f: f.occupancy(np.zeros((2, 3))), r"\(N, 2\)"),
        (lambda f: Forecaster.load("citty"), "existing checkpoint, got 'citty'"),
        (lambda f: Forecaster(f.engine.network, "gpu"), "cannot use the device 'gpu'"),
        (lambda f: make_forecaster(grid=Grid(31, 64)), "does not divide"),
    ],
)
def test_invalid_input_raises_and_changes_no_state(call, cause):
    forecaster = observe_path(make_forecaster(), SCENE, PAST)
    latent = forecaster.latent
    with pytest.raises(InputError, match=cause):
        call(forecaster)
    np.testing.assert_array_equal(forecaster.latent, latent)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("design", [{}, POINT_DESIGN])
def test_cuda_agrees_with_the_cpu(design, tmp_path):
    cpu, cuda = (
        observe_path(make_forecaster(device=name, **design), SCENE, PAST)
        for name in ("cpu", "cuda")
    )
    cuda.save_map(tmp_path / "map")
    cuda.load_map(tmp_path / "map")
    assert (
        np.isclose(cuda.forecast(TARGETS).depth, cpu.forecast(TARGETS).depth, rtol=0.01).mean()
        > 0.98
    )
    np.testing.assert_allclose(cuda.occupancy(QUERY_POINTS), cpu.occupancy(QUERY_POINTS), atol=0.01)
