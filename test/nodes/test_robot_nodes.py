"""The lidar_isovist and predictor processes, fed by a simulated robot in a room."""

import itertools

import numpy as np
import pytest
from ros_client import (
    RosClient,
    cast_room_isovist,
    measure_wall_distances,
    read_points,
    read_values,
)

pytest.importorskip("rclpy")

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import Twist, TwistStamped
from nav_msgs.msg import OccupancyGrid, Path
from rclpy.qos import QoSProfile
from sensor_msgs.msg import Image, PointCloud2
from simulated_robot import NODE_NAMES, SimulatedRobot, make_straight_path, read_cells_at
from std_srvs.srv import Trigger
from visualization_msgs.msg import Marker, MarkerArray

from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.model import read_checkpoint_grid
from isovist_wm_ros.msg import Isovist, Measures, Tracks
from isovist_wm_ros.nodes import launch_presets, messages
from isovist_wm_ros.nodes.base import LATCHED_QOS
from isovist_wm_ros.nodes.demo.processes import run_nodes
from isovist_wm_ros.sensing.messages import SECOND_NS
from isovist_wm_ros.srv import ForecastPath, MapFile

# Each test starts earlier than the previous one, as a looping bag does, which resets the nodes.
START_STAMPS_NS = itertools.count(10_000 * SECOND_NS, -100 * SECOND_NS)


def read_position(pose):
    return messages.read_pose(pose)[:3, 3]


@pytest.fixture(scope="module")
def processes(ros):
    preset = launch_presets.make_robot_preset()
    preset["predictor"] |= {"horizons": [0.5, 1.0], "map.size": 60, "map_rate": 100}
    preset["predictor"] |= {"input_timeout": 600, "cmd_vel_timeout": 600, "plan_timeout": 600}
    with run_nodes(preset, ["-r", "__ns:=/robot"]) as processes:
        yield processes


@pytest.fixture
def client(processes):
    with RosClient("robot", processes) as client:
        yield client


@pytest.fixture
def robot(client):
    robot = SimulatedRobot(client, next(START_STAMPS_NS))
    robot.start_epoch()
    return robot


@pytest.fixture(scope="module")
def grid():
    return read_checkpoint_grid("lidar")


def test_first_scan_after_startup_gives_level_isovist_and_forecast(ros, grid):
    preset = launch_presets.make_robot_preset()
    with (
        run_nodes(preset, ["-r", "__ns:=/first"]) as processes,
        RosClient("first", processes) as client,
    ):
        robot = SimulatedRobot(client, 100_000 * SECOND_NS)
        for name in NODE_NAMES:
            assert read_values(client.wait_for_status(name))["received"] == 0
        forecast = robot.run_scan(2, 1, heading=0.3)
        frame = messages.read_isovist(robot.wait_for_output(robot.isovists))

    pose = make_level_pose(2, 1, 0, 0.3) @ make_level_pose(0.5, 0, 1)
    assert frame.world_frame_id == forecast.header.frame_id == "odom"
    np.testing.assert_allclose(frame.world_from_isovist, pose, atol=1e-9)
    assert np.nanmedian(np.abs(frame.depth - cast_room_isovist(grid, pose))) < 0.05
    assert np.isnan(frame.depth[np.abs(grid.elevations) > np.radians(28)]).all()
    np.testing.assert_allclose(messages.read_pose(forecast.steps[-1].pose), pose, atol=1e-9)


def test_restart_of_lidar_isovist_keeps_map_unless_odometry_is_reset(ros):
    def restart_and_scan(odom_x):
        """Start lidar_isovist, scan at x = 12 m in the room, and return the cell 7 m behind."""
        robot.stamp_ns += 5 * SECOND_NS
        with run_nodes({"lidar_isovist": {}}, arguments):
            client.wait_until(lambda: client.node.count_subscribers("/restart/points"))
            expected_count = len(robot.forecasts) + 3
            while len(robot.forecasts) < expected_count:
                robot.publish_scan(make_level_pose(12, 0, 0), make_level_pose(odom_x - 12, 0, 0))
                client.spin_for(0.3)
            return read_cells_at(robot.wait_for_map(), (odom_x - 7, 0))

    arguments = ["-r", "__ns:=/restart"]
    with (
        run_nodes({"predictor": {}}, arguments) as processes,
        RosClient("restart", processes) as client,
    ):
        with run_nodes({"lidar_isovist": {}}, arguments):
            robot = SimulatedRobot(client, 200_000 * SECOND_NS)
            for _ in range(3):
                robot.run_scan(12)
        robot.obstacle_bounds = np.array([[8.8, -6, 0], [9, 6, 4]])  # hides that cell
        assert restart_and_scan(odom_x=12) == [0]
        assert restart_and_scan(odom_x=0) == [-1]


def test_forecasts_follow_recent_motion_and_match_room(robot, client, grid):
    clouds = client.subscribe(PointCloud2, "forecast/points")
    for x in (0.3, 0.6, 0.9):
        forecast = robot.run_scan(x)

    assert forecast.action == "recent_motion"
    assert [step.horizon for step in forecast.steps] == [0.5, 1.0]
    step, is_visible_row = forecast.steps[-1], np.abs(grid.elevations) < np.radians(20)
    np.testing.assert_allclose(read_position(step.pose), [4.4, 0, 1], atol=1e-6)
    depth = messages.read_cells(step.depth, grid)
    errors = np.abs(depth - cast_room_isovist(grid, make_level_pose(4.4, 0, 1)))
    assert np.median(errors[is_visible_row]) < 0.2
    assert (np.asarray(step.lower) <= np.asarray(step.upper)).all()

    xyz = read_points(robot.wait_for_output(clouds))
    assert np.median(measure_wall_distances(xyz)) < 0.1
    offsets = xyz - [4.4, 0, 1]
    assert np.abs(offsets[:, 2] / np.linalg.norm(offsets, axis=1)).max() < np.sin(np.radians(28))


def test_images_markers_and_measures_are_published_to_subscribers(robot, client, grid):
    topics = ["isovist/image", "isovist/preview", "forecast/image", "forecast/preview"]
    images = [client.subscribe(Image, topic) for topic in topics]
    latent = client.subscribe(Image, "bev/latent", LATCHED_QOS)
    markers = client.subscribe(MarkerArray, "forecast/markers")
    measures = client.subscribe(Measures, "isovist/measures")
    client.wait_until(lambda: robot.run_scan() and all([*images, latent, markers, measures]))
    robot.run_scan()

    ranges, preview, *forecast = (robot.wait_for_output(received) for received in images)
    assert [image.encoding for image in (ranges, preview, *forecast)] == ["32FC1", "rgb8"] * 2
    depth = np.asarray(ranges.data).view(np.float32).reshape(grid.shape)
    forward_ranges = depth[grid.rows // 2 - 4 : grid.rows // 2 + 4, grid.cols // 2]
    assert np.nanmedian(forward_ranges) == pytest.approx(19.5, abs=0.1)
    latent_image = robot.wait_for_output(latent)
    assert latent_image.width == 60 and np.ptp(latent_image.data) > 0
    assert markers[-1].markers[-1].pose.position.x == pytest.approx(0.5)
    assert len(measures[-1].names) == len(measures[-1].values) > 0


def test_crossing_person_is_tracked_and_forecast_at_future_position(robot, client, grid):
    tracks = client.subscribe(Tracks, "tracks")
    markers = client.subscribe(MarkerArray, "tracks/markers")
    clouds = client.subscribe(PointCloud2, "forecast/points")
    client.wait_until(lambda: robot.run_scan() and tracks and markers and clouds)
    assert tracks[-1].tracks == []
    for y in np.linspace(-3.5, -1.4, 16):  # 1.4 m/s, so 1 s later the person is straight ahead
        robot.obstacle_bounds = np.array([[3.0, y - 0.25, 0.0], [3.4, y + 0.25, 1.75]])
        forecast = robot.run_scan()

    (track,) = robot.wait_for_output(tracks).tracks
    assert (track.position.x, track.position.y) == pytest.approx((3.2, -1.4), abs=0.3)
    assert (track.velocity.x, track.velocity.y) == pytest.approx((0, 1.4), abs=0.25)
    assert (np.linalg.eigvalsh(track.covariance.reshape(6, 6)) >= 0).all()
    depth = messages.read_cells(forecast.steps[-1].depth, grid)
    assert depth[grid.rows // 2, grid.cols // 2] == pytest.approx(2.5, abs=0.3)
    points = read_points(robot.wait_for_output(clouds))
    assert (np.linalg.norm(points - [3.0, 0, 1], axis=1) < 0.4).sum() > 50
    assert not (np.linalg.norm(points - [3.0, -1.4, 1], axis=1) < 0.4).any()
    (arrow,) = [
        marker for marker in markers[-1].markers if marker.type == Marker.ARROW and marker.points
    ]
    assert arrow.points[1].y - arrow.points[0].y == pytest.approx(1.4, abs=0.25)


@pytest.mark.parametrize("message_type", [Twist, TwistStamped])
def test_velocity_command_of_either_type_sets_forecast_pose(robot, client, message_type):
    command = message_type()
    twist = getattr(command, "twist", command)
    twist.linear.x, twist.angular.z = np.pi, np.pi / 2  # a quarter of a circle of radius 2
    publisher = client.create_publisher(message_type, "cmd_vel")
    client.wait_until(lambda: publisher.publish(command) or robot.run_scan().action == "cmd_vel")

    step = robot.forecasts[-1].steps[-1]
    np.testing.assert_allclose(read_position(step.base_pose), [2, 2, 0], atol=1e-6)
    np.testing.assert_allclose(read_position(step.pose), [2, 2.5, 1], atol=1e-6)


def test_plan_in_map_frame_is_trimmed_to_robot_and_raised_to_sensor(robot, client):
    robot.publish_static_tf(make_level_pose(100, 50, 0, np.pi / 2))  # odom's x is the map's y
    publisher = client.create_publisher(Path, "plan")
    plan = make_straight_path("map", (100, 45), (100, 65))
    client.wait_until(lambda: publisher.publish(plan) or robot.run_scan().action == "plan")
    for x in (0.2, 0.4, 0.6, 0.8):
        forecast = robot.run_scan(x)

    assert forecast.action == "plan"
    np.testing.assert_allclose(read_position(forecast.steps[-1].pose), [3.3, 0, 1], atol=1e-6)


def test_occupancy_grid_is_latched_trinary_and_axis_aligned(robot, client):
    robot.run_scan(0.33, 0.07, heading=0.1)
    occupancy = robot.wait_for_map()

    origin = occupancy.info.origin
    assert occupancy.header.frame_id == "odom"
    assert (occupancy.info.width, origin.orientation.w) == (300, 1)
    assert origin.position.x / 0.2 == pytest.approx(round(origin.position.x / 0.2))
    assert set(occupancy.data) == {-1, 0, 100}
    assert read_cells_at(occupancy, (8, 0), (-5, 4), (8, 9), (25, 0)) == [0, 0, -1, -1]
    for wall in (6, -6):
        assert 100 in read_cells_at(occupancy, (3, wall - 0.1), (3, wall + 0.1))

    layers = [
        client.subscribe(OccupancyGrid, f"bev/{n}", LATCHED_QOS) for n in ("clearance", "predicted")
    ]
    client.wait_until(lambda: robot.run_scan(0.33, 0.07, 0.1) and all(layers))
    robot.run_scan(0.33, 0.07, 0.1)
    clearance, predicted = map(robot.wait_for_output, layers)
    assert read_cells_at(clearance, (8, 0), (8, 9)) == [pytest.approx(40, abs=2), -1]
    assert 0 <= min(predicted.data) < max(predicted.data) <= 100


def test_forecast_path_reports_clearance_and_unobserved_fraction(robot, client, grid):
    paths = [make_straight_path("odom", (4, 0), end) for end in ((10, 0), (4, 12), (10, 4))]
    response = client.call_service(ForecastPath, "forecast_path", paths=paths, views=2)

    assert response.success
    clearances = [result.clearance for result in response.results]
    assert clearances == pytest.approx([6, 0, 2], abs=0.4)
    assert [result.unobserved for result in response.results] == pytest.approx(
        [0, 0.5, 0], abs=0.05
    )
    steps = response.results[0].forecast.steps
    np.testing.assert_allclose([read_position(s.pose) for s in steps], [[7.5, 0, 1], [10.5, 0, 1]])
    truth = cast_room_isovist(grid, make_level_pose(10.5, 0, 1))
    assert np.median(np.abs(messages.read_cells(steps[-1].depth, grid) - truth)[40:-40]) < 0.3
    assert robot.run_scan().action == "recent_motion"


def test_forecast_path_without_views_returns_scores_alone(robot, client):
    paths = [make_straight_path("odom", (4, 0), end) for end in ((10, 0), (4, 12))] * 32
    response = client.call_service(ForecastPath, "forecast_path", paths=paths, views=0)

    assert response.success and not any(result.forecast.steps for result in response.results)
    distances = [result.collision_distance for result in response.results]
    assert distances == pytest.approx([np.inf, 5.6] * 32, abs=0.3)
    room_cells = np.mgrid[-9.9:20:0.2, -5.9:6:0.2].reshape(2, -1).T
    unknown_area = 0.2**2 * read_cells_at(robot.wait_for_map(), *room_cells).count(-1)
    assert 0 < response.results[0].information_gain <= unknown_area  # none behind the walls


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        (Path(), "a path has 1 to"),
        (make_straight_path("nowhere", (0, 0), (1, 0)), "nowhere"),
        (make_straight_path("odom", (0, 0), (np.nan, 0)), "not finite"),
    ],
)
def test_forecast_path_rejects_invalid_path_with_reason(robot, client, path, reason):
    response = client.call_service(ForecastPath, "forecast_path", paths=[path])
    assert (response.success, reason in response.message, response.results) == (False, True, [])


@pytest.mark.parametrize(
    ("path_count", "views", "reason"), [(65, 1, "64"), (1, 17, "16"), (6, 16, "128 MB")]
)
def test_forecast_path_rejects_oversized_request(robot, client, path_count, views, reason):
    paths = [make_straight_path("odom", (0, 0), (1, 0))] * path_count
    response = client.call_service(ForecastPath, "forecast_path", paths=paths, views=views)
    assert (response.success, reason in response.message) == (False, True)


def test_every_request_of_burst_gets_response(robot, client):
    service = client.create_client(ForecastPath, "forecast_path", qos_profile=QoSProfile(depth=400))
    client.wait_for_discovery("predictor")
    valid = ForecastPath.Request(paths=[make_straight_path("odom", (0, 0), (1, 0))])
    futures = [service.call_async(r) for r in [valid] * 12 + [ForecastPath.Request(views=17)] * 200]
    client.wait_until(lambda: all(future.done() for future in futures))
    assert [future.result().success for future in futures] == [True] * 12 + [False] * 200


def test_saved_map_is_loaded_relative_to_map_frame(robot, client, tmp_path):
    map_path, damaged_path = tmp_path / "room.map", tmp_path / "damaged.map"
    assert client.call_service(MapFile, "save_map", path=str(map_path)).success
    damaged_path.write_bytes(map_path.read_bytes()[:-100])
    maps = client.subscribe(OccupancyGrid, "bev/occupancy", LATCHED_QOS)

    assert client.call_service(Trigger, "reset").success
    client.wait_until(lambda: maps and set(maps[-1].data) == {-1})

    robot.publish_static_tf(make_level_pose(0, -10, 0))  # this run's odom lies 10 m to the right
    assert client.call_service(MapFile, "load_map", path=str(map_path)).success
    client.wait_until(lambda: read_cells_at(maps[-1], (8, 10), (8, 0)) == [0, -1])

    for invalid_path in (damaged_path, tmp_path / "missing.map"):
        response = client.call_service(MapFile, "load_map", path=str(invalid_path))
        assert (response.success, invalid_path.name in response.message) == (False, True)
    robot.run_scan()
    assert read_cells_at(robot.wait_for_map(), (8, 10)) == [0]


@pytest.mark.parametrize("jump", ["time", "odometry"])
def test_time_or_odometry_jump_clears_map(robot, jump):
    assert read_cells_at(robot.wait_for_map(), (8, 0)) == [0]
    robot.stamp_ns -= 50 * SECOND_NS if jump == "time" else 0
    for _ in range(5):
        robot.publish_scan(np.eye(4), odom_from_room=make_level_pose(0, 25, 0))
        robot.client.spin_for(0.1)
    assert read_cells_at(robot.wait_for_map(), (8, 0), (8, 25)) == [-1, 0]


def test_reset_clears_every_map_and_mapping_continues(robot, client):
    topics = "bev/occupancy", "bev/predicted"
    maps = [client.subscribe(OccupancyGrid, topic, LATCHED_QOS) for topic in topics]
    client.spin_for(0.5)
    robot.run_scan()
    assert client.call_service(Trigger, "reset").success
    client.wait_until(lambda: all(received and max(received[-1].data) == -1 for received in maps))
    robot.run_scan()
    client.wait_until(lambda: all(max(received[-1].data) == 100 for received in maps))
    predicted = maps[1][-1]
    cells, origin = np.reshape(predicted.data, (60, 60)), predicted.info.origin.position
    walls = np.argwhere(cells == 100)[:, ::-1] + 0.5 + (origin.x, origin.y)
    assert cells.min() >= 0 and measure_wall_distances(np.insert(walls, 2, 2.0, axis=1)).max() < 1


def test_cloud_waits_for_late_tf(robot, client):
    odom_from_base = make_level_pose(0.2, 0, 0)
    robot.cloud_publisher.publish(robot.simulate_cloud(odom_from_base))
    client.spin_for(0.3)
    robot.tf_publisher.publish(robot.make_tf(odom_from_base))
    assert robot.wait_for_output(robot.forecasts).base_pose.position.x == pytest.approx(0.2)


def test_invalid_clouds_and_poses_are_reported_and_skipped(robot, client):
    empty = robot.simulate_cloud(np.eye(4))
    empty.width, empty.row_step, empty.data = 0, 0, empty.data[:0]
    robot.cloud_publisher.publish(empty)
    invalid_tf = robot.make_tf(np.eye(4))
    invalid_tf.transforms[0].transform.translation.x = np.nan
    robot.tf_publisher.publish(invalid_tf)
    truncated = robot.simulate_cloud(np.eye(4))
    truncated.data = truncated.data[:1000]
    robot.tf_publisher.publish(robot.make_tf(np.eye(4)))
    robot.cloud_publisher.publish(truncated)

    client.wait_for_status(
        "lidar_isovist", lambda status: "1000" in status.message.replace(",", "")
    )
    assert len(robot.forecasts) == 1
    assert np.isfinite(messages.read_pose(robot.run_scan().steps[0].pose)).all()


def test_driver_on_another_clock_is_diagnosed(robot, client):
    def is_reported():
        robot.tf_publisher.publish(robot.make_tf(np.eye(4)))
        cloud = robot.simulate_cloud(np.eye(4))
        cloud.header.stamp.sec += 1_000_000
        robot.cloud_publisher.publish(cloud)
        return "TIME_FROM_ROS_TIME" in client.wait_for_status("lidar_isovist").message

    client.wait_until(is_reported)


def test_overload_keeps_newest_scan_and_counts_drops(robot, client):
    def count_drops():
        return sum(read_values(client.wait_for_status(name))["dropped"] for name in NODE_NAMES)

    initial_count = count_drops()
    burst = [(robot.simulate_cloud(np.eye(4)), robot.make_tf(np.eye(4))) for _ in range(5)]
    for cloud, _ in burst:
        robot.cloud_publisher.publish(cloud)
    client.wait_until(
        lambda: read_values(client.wait_for_status("lidar_isovist"))["input age [s]"] > 0.3
    )
    robot.tf_publisher.publish(burst[-1][1])  # now all five have a pose

    robot.wait_for_output(robot.forecasts)
    assert len(robot.forecasts) == 2
    assert count_drops() - initial_count == 4


def test_silent_sensor_is_stale_and_nothing_is_republished(robot, client):
    status = client.wait_for_status(
        "lidar_isovist", lambda status: status.level == DiagnosticStatus.STALE
    )
    assert "/robot/points" in status.message
    assert len(robot.isovists) == len(robot.forecasts) == 1


def test_isovist_on_another_grid_is_rejected(robot, client):
    isovist = robot.wait_for_output(robot.isovists)
    isovist.grid = messages.make_grid(Grid())
    publisher = client.create_publisher(Isovist, "isovist", subscriber_count=2)
    client.wait_until(
        lambda: (
            publisher.publish(isovist)
            or "same 'model'" in client.wait_for_status("predictor").message
        )
    )
    assert len(robot.forecasts) == 1


def test_outputs_are_reliable(robot, client):
    for topic in ("isovist", "forecast/points", "tracks"):
        (publisher,) = client.node.get_publishers_info_by_topic(topic)
        assert publisher.qos_profile.reliability.name == "RELIABLE"
