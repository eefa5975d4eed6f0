import numpy as np
import pytest
from pipeline_driver import (
    DIRECTIONS,
    SPHERE,
    make_cloud_item,
    make_tf_item,
    run_pipeline,
    simulate_points,
)
from synthetic_recording import make_beam_directions, make_pose

SENSOR_POSE = make_pose(z=1)
STATIONARY = make_tf_item("odom", "lidar", SENSOR_POSE)
ROOM_POINTS = simulate_points(SENSOR_POSE)


def run_clouds(*clouds):
    return run_pipeline([STATIONARY, *(make_cloud_item(*item) for item in enumerate(clouds))])


def test_returns_from_the_robot_are_unobserved():
    points = ROOM_POINTS.copy()
    is_behind = DIRECTIONS[:, 0] < -0.96
    points[is_behind] = 0.8 * DIRECTIONS[is_behind]
    points[::97] = 0
    items = [
        make_tf_item("odom", "base_link", make_pose()),
        make_tf_item("base_link", "lidar", make_pose(0.6, z=1)),
        make_cloud_item(0, points),
    ]
    assert np.nanmin(run_pipeline(items)[0][0].depth) == pytest.approx(0.8)

    (frame,), _ = run_pipeline(items, self_box=(-0.5, -0.5, 0, 0.5, 0.5, 1.5))
    assert np.nanmin(frame.depth) > 3
    assert np.isnan(frame.depth[30:34, :2]).all()
    assert not frame.visible[30:34, :2].any()


@pytest.mark.parametrize(
    "directions", [DIRECTIONS, make_beam_directions([0.0], 720)], ids=["3D", "2D"]
)
@pytest.mark.parametrize("max_range", [10.0, 21.0])
def test_misses_clamped_to_the_maximum_range_equal_nan_misses(max_range, directions):
    ranges = np.linalg.norm(simulate_points(SENSOR_POSE, directions), axis=1, keepdims=True)
    ranges += np.random.default_rng(0).normal(0, 0.01, ranges.shape)
    is_miss = ranges > max_range - 0.003
    one_miss = directions * np.where(np.arange(len(ranges))[:, None], ranges / 3, max_range)
    (actual, later), _ = run_clouds(directions * np.where(is_miss, max_range, ranges), one_miss)
    (expected,), _ = run_clouds(directions * np.where(is_miss, np.nan, ranges))
    np.testing.assert_array_equal(actual.depth, expected.depth)
    assert len(later.points) == len(directions) - 1


def test_scan_of_only_clamped_misses_is_blind_and_not_free_space():
    frames, pipeline = run_clouds(ROOM_POINTS, 30 * DIRECTIONS)
    assert len(frames) == 1
    assert "blind" in pipeline.problem


def test_noise_free_surfaces_at_a_constant_range_are_kept():
    downward = DIRECTIONS[DIRECTIONS[:, 2] < -0.03]
    for points in (SPHERE, downward / -downward[:, 2:], ROOM_POINTS):
        assert len(run_clouds(points)[0][0].points) == len(points)


@pytest.mark.parametrize(
    ("radius", "zero_fraction"), [(0.2, 0.99), (0.2, 0), (0.8, 0.95), (0.2, 1)]
)
def test_covered_sensor_is_reported_and_recovers(radius, zero_fraction):
    rng = np.random.default_rng(0)
    ranges = rng.uniform(0.02, radius, len(DIRECTIONS)) * (
        rng.random(len(DIRECTIONS)) >= zero_fraction
    )
    frames, pipeline = run_clouds(ROOM_POINTS, *[DIRECTIONS * ranges[:, None]] * 3)
    assert len(frames) == 1
    assert "blind" in pipeline.problem
    (frame,), _ = run_pipeline([make_cloud_item(4, ROOM_POINTS)], pipeline)
    assert (frame.epoch, pipeline.problem, pipeline.warning) == (0, "", "")


def test_near_enclosure_is_kept_with_a_warning():
    frames, pipeline = run_clouds(ROOM_POINTS, ROOM_POINTS, 0.6 * DIRECTIONS)
    assert np.nanmin(frames[-1].depth) == pytest.approx(0.6)
    assert "blocked" in pipeline.warning
