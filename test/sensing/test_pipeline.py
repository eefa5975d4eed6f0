"""Frames, poses and queues of a single sensor."""

from itertools import pairwise

import numpy as np
import pytest
from pipeline_driver import (
    DIRECTIONS,
    GRID,
    SPHERE,
    apply_transform,
    assert_same_depth,
    list_epochs,
    list_indices,
    make_cloud_item,
    make_odometry_item,
    make_step_items,
    make_tf_item,
    remove_topic,
    run_pipeline,
    simulate_points,
)
from synthetic_recording import (
    ROS2,
    SECOND_NS,
    XYZ,
    SyntheticRecording,
    make_directions,
    make_point_records,
    make_pose,
    measure_wall_distances,
)

from isovist_wm_ros.errors import SettingsError
from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.sensing import ScanPipeline, ScanSettings

STATIONARY = make_tf_item("odom", "lidar", make_pose())
RANDOM_DIRECTIONS = make_directions(
    *np.random.default_rng(0).uniform([-20, -180], [50, 180], (20_000, 2)).T
)


@pytest.mark.parametrize("poses", ["tf", "odom"])
def test_isovists_are_level_and_their_points_lie_on_the_walls(poses):
    recording = SyntheticRecording(mount=make_pose(0.4, 0.1, 1.5, roll=3, pitch=0.3, yaw=2))
    frames, _ = run_pipeline(recording.generate_messages(5, poses=poses))
    assert list_indices(frames) == [0, 1, 2, 3, 4]
    for index, frame in enumerate(frames):
        base = recording.get_base_pose(index / 10)
        heading = recording.turn_rate * index / 10
        expected = make_level_pose(*(base @ recording.mount)[:3, 3], heading)
        np.testing.assert_allclose(frame.world_from_isovist, expected, atol=1e-9)
        np.testing.assert_allclose(frame.world_from_base, base, atol=1e-9)
        np.testing.assert_array_equal(frame.depth, GRID.from_points(frame.points))
        assert measure_wall_distances(frame).max() < 0.002
        assert frame.views == ()


def test_disabling_deskew_leaves_motion_distortion():
    frames, _ = run_pipeline(SyntheticRecording().generate_messages(2), deskew=False)
    assert measure_wall_distances(frames[1]).max() > 0.3


def test_implausible_point_times_warn_once_and_do_not_drop_scans():
    records = make_point_records(SPHERE, [*XYZ, ("t", "f4")], t=np.linspace(0, 1, len(SPHERE)))
    frames, pipeline = run_pipeline([STATIONARY, *(make_cloud_item(i, records) for i in range(2))])
    assert len(frames) == 2
    assert list(pipeline.warnings) == ["point times"]


def test_labels_stay_aligned_with_points():
    points = SPHERE * np.resize([1, 0, 0.01, 1, 1], len(SPHERE))[:, None]
    records = make_point_records(points, [*XYZ, ("moving", "u1")], moving=points[:, 0] > 0)
    pipeline = ScanPipeline(GRID, label_field="moving")
    (frame,), _ = run_pipeline([STATIONARY, make_cloud_item(0, records)], pipeline)
    np.testing.assert_array_equal(frame.labels, frame.points[:, 0] > 0)


def test_scan_waits_for_a_late_pose_until_max_wait():
    items = [*make_step_items([make_pose()]), make_cloud_item(1), make_cloud_item(2)]
    frames, pipeline = run_pipeline(items)
    assert len(frames) == 1
    frames, _ = run_pipeline([make_tf_item("odom", "base_link", make_pose(2), 2)], pipeline)
    assert [frame.world_from_base[0, 3] for frame in frames] == pytest.approx([1, 2])

    assert run_pipeline(map(make_cloud_item, range(3, 23)), pipeline)[0] == []
    assert pipeline.drops == {"no pose": 13}  # scans 16 to 21 are within max_wait of scan 21
    assert "'base_link' in 'odom'" in pipeline.problem


def test_newest_only_drops_older_scans():
    _, pipeline = run_pipeline([STATIONARY], queue_size=3)
    for index in range(8):
        pipeline.add_cloud(make_cloud_item(index)[2])
    assert list_indices([pipeline.poll(newest_only=True)]) == [7]
    assert pipeline.drops == {"overrun": 7}


def test_relocalization_in_the_map_frame_is_not_motion():
    items = make_step_items([make_pose(x) for x in range(3)])
    items.insert(0, make_tf_item("map", "odom", make_pose(), 0))
    items.insert(-2, make_tf_item("map", "odom", make_pose(50, yaw=2), 2))
    frames, _ = run_pipeline(items)
    actual = [(frame.world_frame_id, frame.world_from_base[0, 3], frame.epoch) for frame in frames]
    assert actual == [("odom", x, 0) for x in range(3)]


def test_odometry_topic_is_preferred_to_a_map_frame_in_tf():
    items = [
        make_tf_item("base_link", "lidar", make_pose()),
        make_tf_item("map", "base_link", make_pose(50), 0),
        make_odometry_item("odom", "base_link", make_pose(1), 0),
        make_cloud_item(0),
    ]
    assert run_pipeline(items)[0][0].world_from_base[0, 3] == 1


@pytest.mark.parametrize(
    ("tree", "world", "base"),
    [
        (["r1/odom", "r1/base_footprint", "r1/base_link", "lidar"], "r1/odom", "r1/base_link"),
        (["camera_init", "body", "lidar"], "camera_init", "body"),
        (["world", "lidar"], "world", "lidar"),
    ],
)
def test_world_and_base_frames_are_detected(tree, world, base):
    items = [make_tf_item(a, b, make_pose(1), 0 if a == world else None) for a, b in pairwise(tree)]
    (frame,), _ = run_pipeline([*items, make_cloud_item(0)])
    assert frame.world_frame_id == world
    assert frame.world_from_base[0, 3] == tree.index(base)


@pytest.mark.parametrize(("world", "odom_frame"), [("odom_lidar", ""), ("start", "start")])
def test_fixed_frame_may_be_a_child_of_the_base(world, odom_frame):
    """KISS-ICP publishes the inverse, which interpolates incorrectly far from the origin."""
    items = [make_tf_item("base_link", "lidar", make_pose(z=1))]
    for index in range(6):
        base_from_world = np.linalg.inv(make_pose(500 + 0.1 * index, yaw=0.02 * index**2))
        items += [
            make_tf_item("base_link", world, base_from_world, index),
            make_cloud_item(index + 0.5),
        ]
    frames, _ = run_pipeline(items, odom_frame=odom_frame)
    assert [(frame.world_frame_id, frame.epoch) for frame in frames] == [(world, 0)] * 5
    actual = [frame.world_from_base[:2, 3] for frame in frames]
    np.testing.assert_allclose(actual, [(500.05 + 0.1 * i, 0) for i in range(5)], atol=1e-6)


def test_odometry_in_another_frame_does_not_replace_odom_frame():
    items = [make_odometry_item("wheel_odom", "lidar", make_pose(), 0)]
    frames, pipeline = run_pipeline([*items, *map(make_cloud_item, range(9))], odom_frame="start")
    assert not frames
    assert "'start'" in pipeline.problem
    assert "'wheel_odom'" in pipeline.problem


def test_ouster_without_a_base_frame_faces_along_os_sensor():
    sensor_from_lidar = make_pose(z=0.036, yaw=np.pi)
    items = [
        make_tf_item("os_sensor", "os_lidar", sensor_from_lidar),
        make_odometry_item("odom", "os_lidar", sensor_from_lidar, 0),
        make_cloud_item(0, frame="os_lidar"),
    ]
    (frame,), _ = run_pipeline(items)
    np.testing.assert_allclose(frame.world_from_isovist, make_pose(z=0.036), atol=1e-9)


def test_sensor_clock_is_reported_with_both_times_and_driver_settings():
    cloud = ROS2.make_cloud(make_point_records(SPHERE), 3484 * SECOND_NS)
    _, pipeline = run_pipeline([*make_step_items([make_pose()])[:2], ("/points", 0, cloud)])
    for text in ("3484.000", "1700000000.000", "TIME_FROM_ROS_TIME", "use_lidar_clock"):
        assert text in pipeline.problem


@pytest.mark.parametrize("poses", ["tf", "odom"])
def test_missing_mount_is_reported_and_can_be_set(poses):
    mount = (0.4, 0.1, 1.5, 0.1, 0.2, 0.3)
    items = SyntheticRecording(mount=make_pose(*mount)).generate_messages(8, poses=poses)
    items = remove_topic("/tf_static", items)
    frames, pipeline = run_pipeline(items)
    assert frames == []
    assert "'base_link' to 'lidar'" in pipeline.problem
    assert measure_wall_distances(run_pipeline(items, mount=mount)[0][-1]).max() < 0.002


@pytest.mark.parametrize(
    ("world", "body", "odom_frame", "sensor_z"),
    [("camera_init", "body", "", 3), ("start", "imu", "start", 3), ("odom", "lidar", "", 2)],
)
def test_mount_attaches_to_the_frame_that_moves(world, body, odom_frame, sensor_z):
    items = []
    for index in range(3):
        items += [make_tf_item(world, body, make_pose(z=2), index), make_cloud_item(index)]
    frames, _ = run_pipeline(items, mount=(0, 0, 1, 0, 0, 0), odom_frame=odom_frame)
    heights = [(frame.world_from_isovist[2, 3], frame.world_from_base[2, 3]) for frame in frames]
    assert heights == [(sensor_z, sensor_z - 1)] * 3


@pytest.mark.parametrize("body", ["base_link", "lidar"])
@pytest.mark.parametrize("angles", [(0, 0.44, 0), (np.pi, 0, 0), (0.2, -0.3, 2), (0, 1.57, 0)])
def test_odometry_frame_at_a_tilted_sensor_is_leveled(angles, body):
    mount = make_pose(0.3, 0, 1.2, *angles)
    odom_from_room, base_from_body = np.linalg.inv(mount), mount if body == "lidar" else np.eye(4)
    poses = [make_pose(3 + 0.1 * index, 1, yaw=2 + 0.1 * index) for index in range(4)]
    items = [make_tf_item("base_link", "lidar", mount)]
    for index, pose in enumerate(poses):
        items.append(
            make_odometry_item("odom", body, odom_from_room @ pose @ base_from_body, index)
        )
        items.append(make_cloud_item(index, simulate_points(pose @ mount)))
    frames, pipeline = run_pipeline(items)
    assert [(frame.world_frame_id, frame.epoch) for frame in frames] == [("odom_level", 0)] * 4
    np.testing.assert_allclose([frame.world_from_base for frame in frames], poses, atol=1e-9)
    assert max(measure_wall_distances(frame).max() for frame in frames) < 0.002
    assert pipeline.level_frame[:2] == ("odom", "odom_level")
    np.testing.assert_allclose(pipeline.level_frame.parent_from_child, odom_from_room, atol=1e-9)


def test_start_on_a_slope_does_not_tilt_a_level_odometry_frame():
    items = make_step_items([make_pose(pitch=-0.2)] * 2)
    items[0] = make_tf_item("base_link", "lidar", make_pose(z=1, pitch=0.4))
    assert {frame.world_frame_id for frame in run_pipeline(items)[0]} == {"odom"}


def test_slope_that_imitates_the_mount_is_outvoted_on_level_ground():
    items = make_step_items([make_pose(pitch=-0.2)] * 2 + [make_pose()] * 20)
    items[0] = make_tf_item("base_link", "lidar", make_pose(z=1, pitch=0.2))
    frames, pipeline = run_pipeline(items)
    assert (frames[-1].world_frame_id, pipeline.level_frame) == ("odom", None)
    assert sorted(set(list_epochs(frames))) == [0, 1]


@pytest.mark.parametrize("cloud_frame", ["base_link", "odom"])
@pytest.mark.parametrize(
    ("directions", "sensor"),
    [(DIRECTIONS, "top"), (RANDOM_DIRECTIONS, "livox_frame")],
    ids=["rings", "random"],
)
def test_transformed_cloud_gives_the_isovist_of_the_sensor_frame(cloud_frame, directions, sensor):
    base, mount = make_pose(2, 1, yaw=0.7), make_pose(0.3, 0.1, 0.7, pitch=0.1, yaw=1)
    points = simulate_points(base @ mount, directions)
    points[::3] = 0  # misses
    items = [
        make_tf_item("base_link", "camera", make_pose(0.5, 0, 1.0)),
        make_tf_item("base_link", sensor, mount),
        make_tf_item("base_link", "imu", make_pose(0.2, 0.1, 0.6)),
        make_tf_item("odom", "base_link", base, 0),
    ]
    (expected,), _ = run_pipeline([*items, make_cloud_item(0, points, sensor)])
    transformed = apply_transform(base @ mount if cloud_frame == "odom" else mount, points)
    (actual,), pipeline = run_pipeline([*items, make_cloud_item(0, transformed, cloud_frame)])
    assert repr(sensor) in pipeline.warnings["viewpoint"]
    np.testing.assert_allclose(actual.world_from_isovist, expected.world_from_isovist, atol=1e-9)
    assert_same_depth(actual.depth, expected.depth)


def test_base_frame_cloud_without_tf_requires_the_mount_setting():
    mount = make_pose(z=0.7)
    points = apply_transform(mount, simulate_points(mount))
    items = [
        make_tf_item("odom", "base_link", make_pose(), 0),
        make_cloud_item(0, points, "base_link"),
    ]
    frames, pipeline = run_pipeline(items)
    assert not frames
    assert "set the mount" in pipeline.problem
    (frame,), _ = run_pipeline(items, mount=(0, 0, 0.7, 0, 0, 0))
    np.testing.assert_allclose(frame.world_from_isovist, mount)


def test_flat_ground_is_not_taken_for_a_ring_around_the_base():
    directions = RANDOM_DIRECTIONS[RANDOM_DIRECTIONS[:, 2] < -0.02][:300]
    ground = directions * -2 / directions[:, 2:] + np.array([0, 0, 2])
    items = [
        make_tf_item("base_link", "top", make_pose(z=2)),
        make_tf_item("odom", "base_link", make_pose(), 0),
        make_cloud_item(0, ground, "base_link"),
    ]
    assert run_pipeline(items)[0][0].world_from_isovist[2, 3] == 2


def test_sensor_at_the_base_origin_keeps_its_viewpoint():
    pose = make_pose(z=1.5)
    items = [
        make_tf_item("base_link", "rear_lidar", make_pose(-1)),
        make_tf_item("odom", "base_link", pose, 0),
    ]
    (frame,), _ = run_pipeline([*items, make_cloud_item(0, simulate_points(pose), "base_link")])
    np.testing.assert_allclose(frame.world_from_isovist, pose)


def test_map_in_the_fixed_frame_is_not_taken_for_a_scan():
    scan = SPHERE + np.array([0, 0, 1])
    accumulated = np.vstack([scan, 3 * SPHERE + np.array([0, 0, 1])])
    items = remove_topic("/points", make_step_items([make_pose()] * 2))
    items += [make_cloud_item(0, scan, "odom"), make_cloud_item(1, accumulated, "odom")]
    frames, pipeline = run_pipeline(items)
    assert list_indices(frames) == [0]
    assert "fixed frame 'odom' is not one scan" in pipeline.problem


def test_fixed_frame_cloud_without_poses_is_not_taken_for_a_stationary_sensor():
    frames, pipeline = run_pipeline(make_cloud_item(index, frame="odom") for index in range(9))
    assert not frames
    assert "driver's own topic" in pipeline.problem


@pytest.mark.parametrize(
    "values", [{"mount": (1, 2)}, {"self_box": (1, 0, 0, -1, 1, 1)}, {"min_range": np.nan}]
)
def test_invalid_settings_are_rejected(values):
    with pytest.raises(SettingsError, match=next(iter(values))):
        ScanSettings(**values)
