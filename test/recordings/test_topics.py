import numpy as np
import pytest
from synthetic_recording import (
    ROS2,
    SECOND_NS,
    START_STAMP_NS,
    SyntheticRecording,
    make_beam_directions,
    make_point_records,
    make_pose,
    measure_wall_distances,
    write_bag,
)

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.recordings import Recording
from isovist_wm_ros.sensing import ScanPipeline

MOUNTS = {
    "front": make_pose(0.5, 0, 1),
    "front_sensor": make_pose(0.5, 0, 0.964),
    "rear": make_pose(-0.5, 0, 1),
    "radar": make_pose(0.6, 0, 0.3),
    "depth_optical_frame": make_pose(0.4, 0, 0.7),
}


def write_clouds(path, clouds, world="odom"):
    """Write a bag with one cloud for each (topic, frame, point count[, clock offset in s])."""
    items = [("/tf_static", 1, ROS2.make_tf("base_link", *mount)) for mount in MOUNTS.items()]
    odometry = ROS2.make_odometry(world, "base_link", make_pose(), START_STAMP_NS)
    items.append(("/odom", START_STAMP_NS, odometry))
    for topic, frame_id, point_count, *offset_s in clouds:
        records = make_point_records(5 * make_beam_directions()[:point_count])
        stamp_ns = START_STAMP_NS + sum(offset_s) * SECOND_NS
        items.append((topic, START_STAMP_NS, ROS2.make_cloud(records, stamp_ns, frame_id)))
    return write_bag(path / "bag", items)


@pytest.mark.parametrize(
    "other",
    [
        ("/map", "map", 900),
        ("/kiss/local_map", "start", 900),
        ("/detections", "radar", 900),
        ("/d435/points", "depth_optical_frame", 900),
        ("/front/filtered", "front", 50),
        ("/front/transformed", "front_sensor", 50),
        ("/obstacles", "base_link", 50),
        ("/robot2/points", "robot2/lidar", 50),
        ("/rear/points", "rear", 50, -1_600_000_000),
    ],
    ids=lambda other: other[0],
)
def test_cloud_that_is_no_further_lidar_is_left_out_and_named(other, tmp_path):
    bag = Recording(write_clouds(tmp_path, [("/front/points", "front", 100), other], world="start"))
    assert bag.topic == "/front/points"
    assert other[0] in bag.notes[0]


@pytest.mark.parametrize(
    ("clouds", "expected_topic"),
    [
        ([("/a", "rear", 50), ("/b", "front", 100), ("/c", "rear", 20)], "/b,/a"),
        ([("/lidar_1_12", "front", 100), ("/lidar_1_3", "front", 90)], "/lidar_1_12,/lidar_1_3"),
        ([("/a", "rear", 50), ("/b", "front", 50), ("/merged", "base_link", 100)], "/merged"),
    ],
)
def test_each_lidar_is_selected_once(clouds, expected_topic, tmp_path):
    assert Recording(write_clouds(tmp_path, clouds)).topic == expected_topic


def test_sensors_that_share_a_frame_stay_apart_on_the_players_single_topic(tmp_path):
    clouds = [("/lidar_1_12", "front", 100), ("/lidar_1_3", "front", 90)]
    bag, pipeline = Recording(write_clouds(tmp_path, clouds)), ScanPipeline(Grid())
    for kind, _, message in bag.read_messages():
        if kind == "tf_static":
            pipeline.add_tf(message, static=True)
        else:
            {"points": pipeline.add_cloud, "odom": pipeline.add_odometry}[kind](message)
    expected = 5 * make_beam_directions()[np.r_[:100, :90]]
    assert pipeline.poll(flush=True).points == pytest.approx(expected, abs=1e-5)
    assert not pipeline.drops


def test_requested_topics_override_the_selection(tmp_path):
    path = write_clouds(tmp_path, [("/a", "front", 90), ("/b", "rear", 80), ("/c", "radar", 9)])
    assert Recording(path, topic="b").topic == "/b"
    assert Recording(path, topic="/c, /b,b").topic == "/b,/c"
    with pytest.raises(InputError, match=r"no clouds on /d.*--topic /a"):
        Recording(path, topic="/a,/d")


def write_two_lidars(path, poses):
    """Write a 10 Hz LiDAR that faces forward and a 5 Hz one that faces backward, 200° each."""
    directions = make_beam_directions()
    directions = directions[directions[:, 0] > np.cos(np.radians(100))]
    items = SyntheticRecording(1.0, 0.2).generate_messages(12, poses=poses)
    items = [item for item in items if item[0] in ("/tf", "/odom")]
    for name, mount, step in (
        ("front", MOUNTS["front"], 1),
        ("rear", make_pose(-0.5, 0, 1, yaw=3), 2),
    ):
        recording = SyntheticRecording(1.0, 0.2, mount, directions)
        items.append(("/tf_static", 1, ROS2.make_tf("base_link", name, mount)))
        for index in range(0, 12, step):
            time_s = index / 10 + 0.02 * (step - 1)
            stamp_ns = START_STAMP_NS + round(time_s * SECOND_NS)
            points = make_point_records(recording.simulate_sweep(time_s, duration=0)[0])
            items.append((f"/{name}/points", stamp_ns, ROS2.make_cloud(points, stamp_ns, name)))
    return write_bag(path / "bag", sorted(items, key=lambda item: item[1]))


def count_rear_points(frame):
    return np.count_nonzero(frame.points[:, 0] < -5)


@pytest.mark.parametrize("poses", ["tf", "odom"])
def test_two_lidars_are_fused_into_one_frame_per_main_scan(poses, tmp_path):
    path = write_two_lidars(tmp_path, poses)
    bag = Recording(path)
    frames = list(bag.read_frames(Grid()))
    assert (len(frames), bag.scan_count, bag.notes) == (12, 12, [])
    assert all(count_rear_points(frame) > 1000 for frame in frames[1:])
    assert max(measure_wall_distances(frame).max() for frame in frames) < 0.01
    assert not any(
        map(count_rear_points, Recording(path, topic="/front/points").read_frames(Grid()))
    )


def test_two_lidars_are_fused_with_estimated_poses(tmp_path):
    pytest.importorskip("kiss_icp")
    frames = list(Recording(write_two_lidars(tmp_path, None)).read_frames(Grid()))
    assert len(frames) == 12 and count_rear_points(frames[-1]) > 1000
