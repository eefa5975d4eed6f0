"""The shipped LiDAR model with timestamps, and its forecasts along arbitrary rays."""

import numpy as np
import pytest
from box_world import GRID, PERSON, Box, cast_rays, iter_scans, make_room

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.model import Forecaster

ROOM, POSE = make_room(), make_level_pose(0, 0, 1)
CROSSING = Box((2, -3.5), PERSON, (0, 1.4))  # 1.8 m straight ahead at 2.5 s
AHEAD = np.array([[1.0, 0, 0]])
(AHEAD_CELL,) = GRID.cells(AHEAD)


@pytest.fixture(scope="module")
def shared_forecaster():
    return Forecaster.load("lidar", "cpu")


@pytest.fixture
def forecaster(shared_forecaster):
    shared_forecaster.reset()
    return shared_forecaster


def observe_scene(forecaster, boxes, duration_s=1.5, use_timestamps=True, **options):
    forecaster.reset()
    for depth, pose, time_s in iter_scans(boxes, duration_s, **options):
        forecaster.observe(depth, pose, timestamp=time_s if use_timestamps else None)


def test_person_is_forecast_where_they_will_be_and_uncovers_the_wall(forecaster):
    observe_scene(forecaster, [*ROOM, CROSSING])
    depth, lower, _ = (image[0] for image in forecaster.forecast(POSE[None], timestamps=[2.5]))
    assert depth.flat[AHEAD_CELL] == pytest.approx(1.8, abs=0.25)
    assert lower.flat[AHEAD_CELL] < 1.8
    error = np.abs(depth - cast_rays([*ROOM, CROSSING], POSE, 2.5, GRID.directions))
    assert np.median(error[forecaster.moving_mask]) < 0.3
    rays = forecaster.forecast_rays(POSE, AHEAD, timestamp=2.5)
    assert rays.depth == pytest.approx([1.8], abs=0.25)


def test_forecast_without_timestamps_shows_tracks_where_they_are_now(forecaster):
    observe_scene(forecaster, [*ROOM, CROSSING])
    depth = forecaster.forecast(POSE[None]).depth[0]
    assert np.median(depth[forecaster.moving_mask]) < 2.6
    assert depth.flat[AHEAD_CELL] > 10


def test_batch_equals_its_single_paths(forecaster):
    observe_scene(forecaster, [*ROOM, CROSSING])
    paths = np.array([[POSE, make_level_pose(0.5, 0, 1)], [make_level_pose(0, 1, 1, 1), POSE]])
    timestamps = np.array([[2.0, 2.5], [1.7, 3.0]])
    batch = forecaster.forecast_batch(paths, timestamps=timestamps)
    for actual, path, times in zip(batch.depth, paths, timestamps, strict=True):
        expected = forecaster.forecast(path, timestamps=times).depth
        assert np.isclose(actual, expected, rtol=0.02).mean() > 0.999


def test_timestamps_change_nothing_in_a_static_world(forecaster):
    forecasts = []
    for use_timestamps in (False, True):
        observe_scene(forecaster, ROOM, use_timestamps=use_timestamps, speed=3.0)
        forecasts.append(forecaster.forecast(make_level_pose(7, 0, 1)[None], timestamps=[2.5]))
    np.testing.assert_array_equal(*forecasts)


@pytest.mark.parametrize(("start_s", "speed"), [(0.0, 0.0), (0.0, 3.0), (2.5, 0.0)])
def test_mover_is_erased_from_frames_stored_before_its_confirmation(forecaster, start_s, speed):
    person = Box((3, -3), PERSON, (0, 1.4), start_s=start_s)
    observe_scene(forecaster, [*ROOM, person], start_s + 1.5, speed=speed)
    memory = forecaster.memory
    for frame in {*memory.frames.recent_frames, *memory.frames.history, *memory.frames.keyframes}:
        pose = memory.world_from_memory @ frame.memory_from_isovist
        points = GRID.to_points(frame.depth) + pose[:3, 3]
        assert len(points) > 40_000
        assert not (np.abs(points - (0, 0, 1.25)) < (11, 7, 1.0)).all(axis=1).any()


def test_latent_map_equals_that_of_the_erased_frames(forecaster):
    observe_scene(forecaster, [*ROOM, CROSSING], speed=3.0)
    xy = np.random.default_rng(0).uniform(-8, 8, (100, 2))
    actual, keyframes = forecaster.get_latent_features(xy), forecaster.memory.frames.keyframes
    forecaster.reset()
    for frame in keyframes:
        forecaster.observe(frame.depth, POSE @ frame.memory_from_isovist)
    np.testing.assert_allclose(actual, forecaster.get_latent_features(xy), atol=1e-4)


@pytest.mark.parametrize("timestamp", [None, 1.5, 0.0])
def test_missing_or_repeated_timestamp_restarts_tracking(forecaster, timestamp):
    observe_scene(forecaster, [*ROOM, CROSSING])
    assert forecaster.get_tracks() and not forecaster.moving_mask.flags.writeable
    forecaster.observe(np.full(GRID.shape, 5.0), POSE, timestamp=timestamp)
    assert not forecaster.get_tracks() and not forecaster.moving_mask.any()


def test_rays_between_cell_centers_are_more_accurate_than_their_cells(forecaster):
    observe_scene(forecaster, ROOM, 0.5, speed=1.0, rows=np.arange(GRID.rows))
    pose, directions = make_level_pose(1, 0, 1), sample_directions()
    expected = cast_rays(ROOM, pose, 0, directions)
    cells = forecaster.forecast(pose[None]).depth.take(GRID.cells(directions))
    depth, lower, upper = forecaster.forecast_rays(pose, directions)
    assert np.median(np.abs(depth - expected)) < 0.7 * np.median(np.abs(cells - expected))
    assert (lower <= depth).all() and (depth <= upper).all()


def test_stationary_sensor_recovers_its_own_rays_from_the_points(forecaster):
    directions = sample_directions()
    expected = cast_rays(ROOM, POSE, 0, directions)
    points = expected[:, None] * directions
    for index in range(3):
        forecaster.observe(GRID.from_points(points), POSE, timestamp=index / 10, points=points)
    depth = forecaster.forecast_rays(POSE, directions, timestamp=1.0).depth
    assert (np.abs(depth - expected) < 1e-3).mean() > 0.98


def test_stationary_sensor_is_forecast_as_its_median_over_time(forecaster):
    truth, rng = cast_rays(ROOM, POSE, 0, GRID.directions), np.random.default_rng(0)
    depths = truth + rng.normal(0, 0.03, (5, *GRID.shape)).astype(np.float32)
    depths[1, ::2], depths[2, ::2], depths[3, 1::4] = np.nan, np.nan, np.inf
    depths[4, 60:70, 500:520] = 2.0  # an object that has just appeared
    for index, depth in enumerate(depths):
        forecaster.observe(depth, POSE, timestamp=index / 10)
    paths = np.array([[POSE], [make_level_pose(0, 0, 1, 0.01)], [make_level_pose(0.1, 0, 1)]])
    depth, lower, upper = (images[:, 0] for images in forecaster.forecast_batch(paths))
    is_median = depth == np.nanmedian(depths, axis=0)
    assert is_median[0].all() and is_median[1:].mean() < 0.1
    assert (lower[0] <= np.minimum(depth[0], depths[4])).all() and (depth <= upper).all()


def test_points_narrow_only_the_upper_bound(forecaster):
    directions, rng = sample_directions(), np.random.default_rng(0)
    truth = cast_rays(ROOM, POSE, 0, directions)
    *scans, expected = truth + rng.normal(0, 0.01, (6, len(truth)))
    for index, ranges in enumerate(scans):
        points = ranges[:, None] * directions
        forecaster.observe(GRID.from_points(points), POSE, timestamp=index / 10, points=points)
    _, lower, upper = forecaster.forecast_rays(POSE, directions)
    _, cell_lower, cell_upper = (
        image.take(GRID.cells(directions)) for image in forecaster.forecast(POSE[None])
    )
    assert (lower <= cell_lower).all()
    assert np.median(upper - truth) < 0.5 * np.median(cell_upper - truth)
    assert (expected <= upper).mean() > 0.85


def test_any_direction_has_a_forecast(forecaster):
    observe_scene(forecaster, ROOM, 0.2)
    directions = [[0, 0, 1], [0, 0, -1], [-1, 0, 0], [-1, -1e-9, 0], [5, 0, 0]]
    assert (forecaster.forecast_rays(POSE, directions).depth > 0).all()
    assert forecaster.forecast_rays(POSE, np.empty((0, 3))).depth.shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda f: f.observe(np.ones(GRID.shape), POSE, timestamp=np.nan),
            "timestamp must be finite",
        ),
        (lambda f: f.observe(np.ones(GRID.shape), POSE, points=[1, 2]), r"shape \(N, 3\)"),
        (lambda f: f.forecast(POSE[None], timestamps=[1, 2]), r"shape \(1,\)"),
        (lambda f: f.forecast(POSE[None], timestamps=[1.8e9]), "on the same clock"),
        (lambda f: f.forecast_rays(POSE, [[1, 0, 0], [0, 0, 0]]), "nonzero, but row 1"),
        (lambda f: f.forecast_rays(POSE, [[np.nan, 0, 0]]), "must be finite"),
    ],
)
def test_invalid_argument_is_named(forecaster, call, message):
    observe_scene(forecaster, ROOM, 0.1)
    with pytest.raises(InputError, match=message):
        call(forecaster)


def sample_directions():
    directions = np.random.default_rng(0).normal(0, (1, 1, 0.4), (40_000, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return directions[np.abs(directions[:, 2]) < 0.75]
