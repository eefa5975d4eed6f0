"""Detection and tracking on analytic scenes with known motion."""

import sys
from itertools import islice

import numpy as np
import pytest
from box_world import (
    BEAMS_16,
    BUS,
    CAR,
    GRID,
    GROUND,
    PERSON,
    Box,
    cast_rays,
    iter_scans,
    make_room,
    make_street,
)
from numba.extending import is_jitted

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.recordings import Recording
from isovist_wm_ros.tracking import Tracker, render_tracks


def track_scans(scans, grid=GRID):
    """Return the tracks after each scan."""
    tracker, history = Tracker(grid), []
    for scan in scans:
        tracker.update(*scan)
        history.append(tracker.get_tracks())
    return history


def get_ids(history):
    return {track.id for tracks in history for track in tracks}


def assert_track_matches(track, box, time_s, velocity_tolerance=0.3):
    offset = np.abs(track.position - box.get_center(time_s))
    assert (offset < np.divide(box.size, 2) + 0.2).all()
    assert np.linalg.norm(track.velocity - (*box.velocity, 0)) < velocity_tolerance


@pytest.mark.parametrize(
    ("person", "options"),
    [
        pytest.param(Box((3, -3), PERSON, (0, 1.4)), {}, id="crossing"),
        pytest.param(
            Box((3, -3), PERSON, (0, 1.4)), {"rows": BEAMS_16, "height": 0.4}, id="16 beams"
        ),
        pytest.param(Box((3, -3), PERSON, (0, 1.4)), {"period_s": 0.05}, id="20 Hz"),
        pytest.param(Box((3, -3), PERSON, (0, 1.4)), {"period_s": 0.5}, id="2 Hz"),
        pytest.param(Box((3, -3), PERSON, (0, 1.4)), {"turn_rate": 1.0}, id="turning robot"),
        pytest.param(Box((4, -1), PERSON, (0, 0.5)), {}, id="slow"),
        pytest.param(Box((2, 0), PERSON, (1.2, 0)), {}, id="receding along the ray"),
        pytest.param(Box((8, 0), PERSON, (-1.2, 0)), {}, id="approaching along the ray"),
        pytest.param(Box((-1.5, 0), PERSON, (1.2, 0)), {"speed": 1.2}, id="following"),
        pytest.param(
            Box((-1.6, 0), PERSON, (1.2, 0)),
            {"speed": 1.2, "height": 1.5, "rows": BEAMS_16},
            id="following with legs out of view",
        ),
        pytest.param(Box((2, 0), PERSON, (1.2, 0)), {"speed": 1.2}, id="leading"),
        pytest.param(Box((-2, 7.4), PERSON, (1.2, 0)), {}, id="along a wall"),
        pytest.param(Box((3, -3), (0.8, 0.6, 0.45), (0, 1.0)), {"height": 0.3}, id="low robot"),
    ],
)
def test_indoor_mover_has_one_track_with_its_velocity(person, options):
    history = track_scans(iter_scans([*make_room(), person], 2.0, **options))
    assert get_ids(history) == {0}
    assert_track_matches(*history[-1], person, 2.0)


@pytest.mark.parametrize(
    "vehicle",
    [
        pytest.param(Box((45, 3), CAR, (-12, 0)), id="oncoming"),
        pytest.param(Box((12, 0), CAR, (10, 0)), id="leading"),
        pytest.param(Box((-15, -3), CAR, (14, 0)), id="overtaking"),
        pytest.param(Box((55, 3), CAR, (-28, 0)), id="highway speed"),
        pytest.param(Box((-6, 3.5), BUS, (11, 0)), id="bus alongside"),
    ],
)
def test_vehicle_is_tracked_from_a_moving_robot(vehicle):
    history = track_scans(iter_scans([*make_street(), vehicle], 1.5, speed=8.0, height=1.8))
    assert_track_matches(*history[-1], vehicle, 1.5, velocity_tolerance=0.7)


@pytest.mark.parametrize("speed", [0.0, 1.5, 12.0])
def test_static_street_with_pose_jitter_has_no_tracks(speed):
    rng = np.random.default_rng(1)
    scans = (
        (depth, pose @ make_level_pose(*rng.normal(0, (0.03, 0.03, 0.02, 0.003))), time_s)
        for depth, pose, time_s in iter_scans(make_street(), 3.0, speed=speed, height=1.8)
    )
    assert not get_ids(track_scans(scans))


@pytest.mark.parametrize(
    ("width_m", "stop_s", "track_count"), [(0.6, 0.5, 1), (0.1, 0.5, 0), (0.1, np.inf, 1)]
)
def test_sparse_object_must_move_for_longer_to_become_a_track(width_m, stop_s, track_count):
    box = Box((6, -2), (width_m, width_m, 1.5), (0, 2.5), stop_s=stop_s)
    history = track_scans(iter_scans([GROUND, box], 1.0, rows=BEAMS_16))
    assert len(get_ids(history)) == track_count


def test_recorded_turn_tracks_the_nearby_car_and_nothing_longer(shared_data):
    frames = islice(Recording(shared_data / "lidar/opencalib_road").read_frames(GRID), 12)
    history = track_scans((f.depth, f.world_from_isovist, f.stamp_ns / 1e9) for f in frames)
    (car,) = history[-1]
    assert get_ids(history) == {car.id} and 3.5 < car.size[0] < 6


def test_localization_jump_creates_no_tracks():
    jump = make_level_pose(0.6, 0.4, 0, 0.02)
    scans = (
        (depth, jump @ pose if time_s > 1.5 else pose, time_s)
        for depth, pose, time_s in iter_scans(make_street(), 3.0, speed=1.5)
    )
    assert not get_ids(track_scans(scans))


def test_track_keeps_its_id_through_an_occlusion():
    person, column = Box((6, -3), PERSON, (0, 1.4)), Box((3, 0), (0.4, 0.6, 2.5))
    history = track_scans(iter_scans([*make_room(), column, person], 3.5))
    assert get_ids(history) == {0} and all(history[10:])
    assert_track_matches(*history[-1], person, 3.5)


def test_stopped_object_keeps_its_track_briefly_and_then_becomes_static():
    person = Box((4, -2), PERSON, (0, 1.2), stop_s=2.0)
    history = track_scans(iter_scans([*make_room(), person], 5.5))
    (track,) = history[30]
    assert np.linalg.norm(track.velocity) < 0.1
    assert get_ids(history) == {0} and not history[-1]


def test_people_who_pass_each_other_keep_their_tracks():
    people = [Box((4, -2.5), PERSON, (0, 1.3)), Box((4.7, 2.5), PERSON, (0, -1.3))]
    history = track_scans(iter_scans([*make_room(), *people], 3.5))
    assert get_ids(history) == {0, 1}
    for track, person in zip(sorted(history[-1], key=lambda t: t.position[0]), people, strict=True):
        assert_track_matches(track, person, 3.5)


def test_mask_covers_the_mover_and_no_wall():
    room, person, tracker = make_room(), Box((3, -3), PERSON, (0, 1.4)), Tracker(GRID)
    for depth, pose, time_s in iter_scans([*room, person], 1.0):
        mask, _ = tracker.update(depth, pose, time_s)
    is_person = depth < cast_rays(room, pose, time_s, GRID.directions) - 0.2
    is_floor = pose[2, 3] + depth * GRID.directions[..., 2] < 0.1
    assert mask[is_person].mean() > 0.97
    assert not (mask & ~is_person & ~is_floor).any()


def test_returns_from_the_robot_itself_are_not_a_track():
    mast = Box((-1, 0), (0.2, 0.6, 0.6), (8, 0), bottom=1.3)
    assert not get_ids(track_scans(iter_scans([*make_street(), mast], 1.5, speed=8.0, height=1.8)))


def test_tracks_do_not_depend_on_the_world_frame_or_the_clock():
    person, utm_from_local = Box((3, -3), PERSON, (0, 1.4)), make_level_pose(5e5, 5e6, 300, 2.0)
    scans = iter_scans([*make_room(), person], 1.5)
    (track,) = track_scans((d, utm_from_local @ pose, 1.8e9 + t) for d, pose, t in scans)[-1]
    expected = utm_from_local @ (*person.get_center(1.5), 1)
    np.testing.assert_allclose(track.position, expected[:3], rtol=0, atol=0.25)
    np.testing.assert_allclose(track.velocity, utm_from_local[:3, :2] @ person.velocity, atol=0.2)


def test_mover_is_tracked_on_a_coarse_grid():
    grid, pose, car = Grid(), make_level_pose(0, 0, 1.6), Box((-6, 5), CAR, (5, 0))
    scans = (
        (cast_rays([GROUND, car], pose, t, grid.directions), pose, t) for t in np.arange(16) / 10
    )
    (track,) = track_scans(scans, grid)[-1]
    assert_track_matches(track, car, 1.5, velocity_tolerance=0.7)


@pytest.mark.parametrize("fill", [np.nan, np.inf, 1e-6, 59.999, 99.0, None])
def test_degenerate_images_give_no_tracks(fill):
    rng = np.random.default_rng(0)
    images = (
        rng.uniform(0.1, 70, GRID.shape) if fill is None else np.full(GRID.shape, fill)
        for _ in range(5)
    )
    assert not get_ids(track_scans((d, np.eye(4), i / 10) for i, d in enumerate(images)))


@pytest.mark.parametrize("timestamp", [1.0, 0.5, np.nan, np.inf])
def test_update_requires_increasing_finite_timestamps(timestamp):
    tracker, depth = Tracker(GRID), np.full(GRID.shape, 5.0)
    tracker.update(depth, np.eye(4), 1.0)
    with pytest.raises(InputError, match="timestamp must be finite and after 1"):
        tracker.update(depth, np.eye(4), timestamp)


def test_no_kernel_compiles_again_once_objects_appear():
    """A compilation stalls the predictor for seconds, so its warm-up must cover every signature."""
    modules = [module for name, module in sys.modules.items() if ".tracking." in name]
    kernels = {value for module in modules for value in vars(module).values() if is_jitted(value)}
    # Other packages call shared kernels with other types.
    initial_counts = {kernel: len(kernel.signatures) for kernel in kernels}
    for people in (
        [],
        [Box((3, -3), PERSON, (0, 1.4))],
        [Box((x, 2), PERSON, (0, 1)) for x in (3, 6)],
    ):
        tracks = track_scans(iter_scans([GROUND, *people], 1.0))[-1]
        assert len(tracks) == len(people)
        render_tracks(GRID, tracks, np.eye(4), 1.0)
    assert len(kernels) > 20
    assert not [kernel for kernel in kernels if len(kernel.signatures) > initial_counts[kernel] + 1]
