"""One bad message never starts an epoch; a real jump in time or odometry always does."""

import numpy as np
import pytest
from pipeline_driver import (
    PERIOD_NS,
    SPHERE,
    list_epochs,
    list_indices,
    make_cloud_item,
    make_odometry_item,
    make_step_items,
    make_tf_item,
    remove_topic,
    run_pipeline,
    to_stamp_ns,
)
from synthetic_recording import SyntheticRecording, make_pose, measure_wall_distances

from isovist_wm_ros.sensing.continuity import is_pose_continuous

MOUNT = make_tf_item("base_link", "lidar", make_pose(z=1))


def make_line_poses(count, start=20.0, step=0.2):
    return [make_pose(start + step * index) for index in range(count)]


def assert_on_line(frames, start=20.0, step=0.2):
    expected = [make_pose(start + step * index) for index in list_indices(frames)]
    np.testing.assert_allclose([frame.world_from_base for frame in frames], expected, atol=1e-6)


@pytest.mark.parametrize("is_stationary", [False, True])
@pytest.mark.parametrize("index", [-1.7e10, -45, 2.5, 3, 8.5, 30, 10_000])
def test_outlying_cloud_stamp_loses_only_that_cloud(index, is_stationary):
    items = make_step_items(make_line_poses(12))
    items[12] = make_cloud_item(index)  # instead of scan 5
    if is_stationary:
        items = [make_tf_item("odom", "base_link", make_pose()), *remove_topic("/tf", items)]
    frames, pipeline = run_pipeline(items)
    expected = [0, 1, 2, 3, 4, 6, 7, 8, 9, 10, 11]
    if is_stationary and index == 8.5:  # it has a pose, and is indistinguishable from a short gap
        expected[5:8] = [8.5]
    assert list_indices(frames) == expected
    assert set(list_epochs(frames)) == {0}
    assert pipeline.problem == pipeline.warning == ""


@pytest.mark.parametrize("offset", [-50, 10_000])
def test_burst_of_outlying_cloud_stamps_keeps_the_epoch(offset):
    items = make_step_items(make_line_poses(12))
    for index in (4, 5, 6):
        items[2 + 2 * index] = make_cloud_item(index + offset)
    frames, _ = run_pipeline(items)
    assert list_indices(frames) == [0, 1, 2, 3, 7, 8, 9, 10, 11]
    assert set(list_epochs(frames)) == {0}


@pytest.mark.parametrize(
    "outlier",
    [
        make_tf_item("odom", "base_link", make_pose(), 5),
        make_tf_item("odom", "base_link", make_pose(24), 5),
        make_tf_item("odom", "base_link", make_pose(21, yaw=2), 5),
        make_tf_item("odom", "base_link", make_pose(np.nan), 5),
        make_tf_item("odom", "base_link", make_pose(21), -45),
        make_tf_item("odom", "base_link", make_pose(21), 10_000),
        make_tf_item("odom", "base_link", make_pose(), 10_000),
        make_tf_item("map", "base_link", make_pose(21), 5),
    ],
    ids=["zero", "offset", "turned", "NaN", "late", "early", "early zero", "other parent"],
)
def test_outlying_pose_is_interpolated_over(outlier):
    items = make_step_items(make_line_poses(12))
    items[11] = outlier  # instead of pose 5
    frames, pipeline = run_pipeline(items)
    assert list_indices(frames) == list(range(12))
    assert set(list_epochs(frames)) == {0}
    assert_on_line(frames)
    assert pipeline.warning == ""


@pytest.mark.parametrize("delays", [(0, 0), (0.2, 0), (0, 0.2)])
def test_looping_bag_starts_an_epoch_and_keeps_static_transforms(delays):
    first, pipeline = run_pipeline(SyntheticRecording().generate_messages(10, delays=delays))
    items = SyntheticRecording(speed=-3).generate_messages(10, delays=delays)
    second, _ = run_pipeline(remove_topic("/tf_static", items), pipeline)
    assert list_epochs(first + second) == [0] * 10 + [1] * 10
    assert max(measure_wall_distances(frame).max() for frame in second) < 0.002


def test_reordered_and_repeated_clouds_are_dropped_but_a_short_loop_is_followed():
    clouds = map(make_cloud_item, [0, 2, 1, 3, 3, 0, 1, 2, 3])
    frames, pipeline = run_pipeline([make_tf_item("odom", "lidar", make_pose()), *clouds])
    assert list_epochs(frames) == [0, 0, 0, 1, 1, 1, 1]
    assert pipeline.drops == {"out of order": 2}


def test_restart_starts_one_epoch():
    first, pipeline = run_pipeline(make_step_items(make_line_poses(2)))
    pipeline.restart()
    pipeline.restart()
    second, _ = run_pipeline(make_step_items(make_line_poses(2)), pipeline)
    assert list_epochs(first + second) == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "jump", [make_pose(8), make_pose(1.9), make_pose(yaw=2), make_pose(5e5, 5e6), make_pose(-1.1)]
)
def test_odometry_jump_starts_an_epoch(jump):
    """The last of the jumps is a reset, which is recognized at a smaller distance."""
    poses = make_line_poses(8, start=0.8, step=0.1)
    frames, _ = run_pipeline(make_step_items(poses[:3] + [jump @ pose for pose in poses[3:]]))
    assert list_epochs(frames) == [0] * 3 + [1] * 5


@pytest.mark.parametrize(
    ("before_x", "after_x", "gap_s", "expected_epoch"),
    [
        (60, 0, 3, 1),
        (3, 0, 3, 1),
        (60, 0, 600, 1),
        (60, 20, 3, 1),
        (60, 60, 600, 0),
        (60, 65, 5, 0),
    ],
)
def test_reset_is_detected_across_an_outage(before_x, after_x, gap_s, expected_epoch):
    items = make_step_items([make_pose(before_x)] * 3)
    items += make_step_items([make_pose(after_x)] * 3, start=10 * gap_s)
    assert list_epochs(run_pipeline(items)[0]) == [0] * 3 + [expected_epoch] * 3
    stamps_ns = [to_stamp_ns(index) for index in (1, 2, 10 * gap_s)]
    poses = [make_pose(x) for x in (before_x, before_x, after_x)]
    assert is_pose_continuous(stamps_ns, poses) == (expected_epoch == 0)


def test_reset_is_detected_while_no_cloud_arrives():
    poses = [make_pose(4)] * 10 + make_line_poses(21, start=0)  # back at x = 4
    first, pipeline = run_pipeline(make_step_items(poses[:3]))
    items = [*remove_topic("/points", make_step_items(poses[3:], start=3)), make_cloud_item(30)]
    assert list_epochs(first + run_pipeline(items, pipeline)[0]) == [0, 0, 0, 1]


def test_scans_in_an_odometry_gap_are_dropped():
    items = make_step_items(make_line_poses(30))
    del items[7:53:2]  # poses 3 to 25
    frames, pipeline = run_pipeline(items, max_wait=10, queue_size=100)
    frames += iter(lambda: pipeline.poll(flush=True), None)
    assert list_indices(frames) == [0, 1, 2, 26, 27, 28, 29]
    assert set(list_epochs(frames)) == {0}


@pytest.mark.parametrize("rate_hz", [2, 10, 100])
@pytest.mark.parametrize("speed", [1, 30])
def test_noisy_driving_through_the_origin_is_continuous(speed, rate_hz):
    rng, items = np.random.default_rng(0), [MOUNT]
    for time in np.arange(0, 6, 1 / rate_hz):
        x, y, yaw = rng.normal(0, [0.02, 0.02, 0.005])
        pose = make_pose(
            speed * (time - 3) + x, 0.2 * np.sin(3 * time) + y, yaw=np.sin(3 * time) + yaw
        )
        items.append(make_tf_item("odom", "base_link", pose, 10 * time + rng.uniform(-0.04, 0.04)))
    items += map(make_cloud_item, range(1, 55, 5))
    frames, pipeline = run_pipeline(sorted(items, key=get_message_stamp))
    assert list_epochs(frames) == [0] * 11
    assert pipeline.warning == ""


def get_message_stamp(item):
    stamp = getattr(item[2], "transforms", [item[2]])[0].header.stamp
    return stamp.sec, stamp.nanosec


def test_hard_braking_is_not_a_jump():
    frames, _ = run_pipeline(make_step_items([make_pose(5 * i - 0.05 * i**2) for i in range(20)]))
    assert list_epochs(frames) == [0] * 20


def test_jump_within_a_sweep_does_not_distort_it():
    items = SyntheticRecording(speed=0, turn_rate=0).generate_messages(3)
    for topic, log_time_ns, message in items:
        if topic == "/tf" and log_time_ns > to_stamp_ns(1) + PERIOD_NS // 2 - 1:
            message.transforms[0].transform.translation.x += 100
    assert measure_wall_distances(run_pipeline(items)[0][1]).max() < 0.002


@pytest.mark.parametrize("make_item", [make_tf_item, make_odometry_item])
@pytest.mark.parametrize("phases", [(0.29, 0.62, 0.95), (0.25, 0.5, 0.75, 1), (0.6,)])
@pytest.mark.parametrize(
    "error", [make_pose(3, 1, yaw=0.35), make_pose(0, 0.4), make_pose(yaw=0.2)]
)
def test_conflicting_publishers_are_reported_until_one_stops(error, phases, make_item):
    _, pipeline = run_pipeline([MOUNT])
    frames, warnings = [], []
    for index in range(50):
        items = [
            make_item("odom", "base_link", make_pose(20 + 0.05 * (index + p)) @ offset, index + p)
            for offset, offset_phases in (
                (error, phases * (5 <= index < 25)),
                (np.eye(4), (0.25, 0.5, 0.75, 1)),
            )
            for p in offset_phases
        ]
        frames += run_pipeline([*items, make_cloud_item(index + 1)], pipeline)[0]
        warnings.append(pipeline.warning)
    assert warnings[:5] == [""] * 5
    assert all("conflicting odometry publishers" in warning for warning in warnings[12:25])
    assert warnings[-1] == ""
    assert list_epochs(frames) == [0] * 50
    assert_on_line(frames[-20:], step=0.05)


@pytest.mark.parametrize(
    "settings", [{}, {"queue_size": 1, "max_wait": 0}, {"mount": (0, 0, 1, 0, 0, 0)}]
)
def test_random_messages_never_raise_and_stamps_increase_within_an_epoch(settings):
    rng, (_, pipeline) = np.random.default_rng(0), run_pipeline([MOUNT], **settings)
    names, frames, index = ["odom", "map", "base_link", "lidar", "rear", "odom_lidar", ""], [], 0
    for _ in range(1500):
        index += 0.5 if rng.random() < 0.99 else rng.integers(-100, 100)
        is_corrupt = rng.random(4) < [0.05, 0.05, 0.01, 0.05]
        stamp_index = index + is_corrupt[0] * rng.choice([-1e4, -20, -1, 3, 30, 1e4])
        pose = make_pose(0.1 * index + is_corrupt[1] * rng.normal(0, 10), pitch=rng.normal(0, 0.05))
        parent, child = rng.choice(names, 2).tolist() if is_corrupt[2] else ("odom", "base_link")
        make_item = make_tf_item if rng.random() < 0.8 else make_odometry_item
        frame_id = str(rng.choice(names)) if is_corrupt[3] else "lidar"
        items = [make_item(parent, child, pose, stamp_index)]
        if rng.random() < 0.5:
            items += [MOUNT, make_cloud_item(stamp_index, SPHERE[::61], frame_id)]
        frames += run_pipeline(items, pipeline)[0]
    keys = [(frame.epoch, frame.stamp_ns) for frame in frames]
    assert keys == sorted(set(keys))
    assert len(frames) > 10
