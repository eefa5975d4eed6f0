"""Prediction of the robot's poses from plans, commands and odometry."""

import numpy as np
import pytest

from isovist_wm_ros.isovist import get_heading, make_level_pose
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.planning.motion_predictor import MotionPredictor, MotionSettings
from isovist_wm_ros.planning.paths import PosePath, Velocity
from isovist_wm_ros.sensing import PoseBuffer


def make_path(*xy, headings=None):
    positions = np.pad(np.array(xy, float), ((0, 0), (0, 1)))
    return PosePath(positions, np.zeros(len(xy)) if headings is None else np.array(headings, float))


def predict_pose(predictor, time_s, x, y, z=0.0, heading=0.0):
    """Return the action, and x, y, z and heading 1 s ahead."""
    world_from_base = make_level_pose(x, y, z, heading)
    frame = IsovistFrame(round(time_s * 1e9), "odom", world_from_base, world_from_base, np.empty(0))
    action, (pose,) = predictor.predict_base_poses(frame, [1.0], time_s)
    return action, pytest.approx([*pose[:3, 3], get_heading(pose)], abs=1e-6)


@pytest.fixture
def predictor():
    return MotionPredictor(MotionSettings(), PoseBuffer())


@pytest.mark.parametrize("seed", range(20))
def test_velocity_from_poses_inverts_extrapolate(seed):
    rng = np.random.default_rng(seed)
    start = make_level_pose(*rng.uniform(-5e6, 5e6, 2), 3, rng.uniform(-3, 3))
    expected = Velocity(*rng.uniform(-5, 5, 4))
    actual = Velocity.from_poses(start, expected.extrapolate(start, 0.3), 0.3)
    assert vars(actual) == pytest.approx(vars(expected), abs=1e-6)


def test_priority_is_plan_then_command_then_recent_motion(predictor):
    predictor.set_plan(make_path((0, 0), (0, 50)), "odom", arrival_s=0)
    predictor.set_command(Velocity(forward=-1), arrival_s=10)
    assert predict_pose(predictor, 9, 0, 0) == ("plan", [0, 0.5, 0, np.pi / 2])
    assert predict_pose(predictor, 11, 0, 0) == ("cmd_vel", [-1, 0, 0, 0])
    assert predict_pose(predictor, 12, 2, 0) == ("recent_motion", [4, 0, 0, 0])


def test_plan_is_followed_around_corner_at_robot_height_and_speed(predictor):
    predictor.set_plan(make_path((0, 0), (10, 0), (10, 10)), "odom", arrival_s=0)
    predict_pose(predictor, 0, 4, 0, z=7)
    assert predict_pose(predictor, 1, 8, 0, z=7) == ("plan", [10, 2, 7, np.pi / 2])


def test_self_crossing_plan_is_followed_in_order(predictor):
    predictor.set_plan(make_path((0, 0), (10, 0), (10, 5), (5, 5), (5, -5)), "odom", arrival_s=0)
    predictor.settings = MotionSettings(plan_timeout=1000)
    assert predict_pose(predictor, 0, 5, 0.1)[1] == [5.5, 0, 0, 0]
    predict_pose(predictor, 100, 7, 5)
    assert predict_pose(predictor, 200, 5, 0.1)[1] == [5, -0.4, 0, -np.pi / 2]


@pytest.mark.parametrize("position", [(5, 3), (10, 0)], ids=["off the plan", "at the goal"])
def test_abandoned_or_finished_plan_is_ignored(predictor, position):
    predictor.set_plan(make_path((0, 0), (10, 0)), "odom", arrival_s=0)
    assert predict_pose(predictor, 0, *position)[0] == "recent_motion"


def test_plan_in_unknown_frame_is_ignored_with_warning(predictor):
    predictor.set_plan(make_path((0, 0), (10, 0)), "map", arrival_s=0)
    assert predict_pose(predictor, 0, 0, 0)[0] == "recent_motion"
    assert "'map'" in predictor.plan_warning


def test_reversing_path_keeps_its_headings():
    path = make_path((0, 0), (4, 0), headings=[3.1, -3.1])
    assert abs(get_heading(path.interpolate_pose(2))) == pytest.approx(np.pi)


def test_non_finite_command_is_ignored(predictor):
    predictor.set_command(Velocity(forward=np.nan), arrival_s=0)
    assert predict_pose(predictor, 0, 1, 0) == ("recent_motion", [1, 0, 0, 0])


def sample_headings_deg(path, arc_lengths, robot_heading=0.0):
    poses = path.fill_unset_headings(robot_heading).interpolate_poses(arc_lengths)
    return pytest.approx(np.degrees(get_heading(poses)).round(6) % 360, abs=1e-3)


def test_unset_headings_follow_tangent_on_every_leg_between_waypoints():
    path = make_path(*((0, y) for y in range(7)), headings=[0, 0, 0, 1.0, 0, 0, 2.0])
    assert sample_headings_deg(path, [0.5, 2.5, 3.5, 5.5, 6]) == [90, 90, 90, 90, np.degrees(2.0)]


@pytest.mark.parametrize("end", [(4, 0), (0, 4), (0, -4), (-4, 4)])
def test_path_without_orientations_faces_along_itself_to_its_end(end):
    path = make_path((0, 0), (0, 0), end, end)
    expected = np.degrees(np.arctan2(end[1], end[0])) % 360
    assert sample_headings_deg(path, [0, 2, path.length]) == [expected] * 3


@pytest.mark.parametrize(
    ("robot_heading", "goal_heading", "expected"), [(0, 0, 0), (np.pi, 0, 180), (0, np.pi, 180)]
)
def test_identity_headings_along_negative_x_are_kept_only_if_reversing(
    robot_heading, goal_heading, expected
):
    path = make_path((0, 0), (-1, 0), (-2, 0), (-3, 0), headings=[0, 0, 0, goal_heading])
    assert sample_headings_deg(path, [0.5, 1.5], robot_heading) == [expected] * 2


def test_set_heading_that_passes_through_zero_is_kept():
    path = make_path((0, 0), (0, 1), (0, 2), headings=[-0.2, 0, 0.2])
    assert sample_headings_deg(path, [1, 1.5]) == [0, np.degrees(0.1)]


def test_single_pose_path_keeps_its_pose():
    assert sample_headings_deg(make_path((3, 4)), [0]) == [0]


def test_canceled_plan_stays_ignored_after_stop_command_expires(predictor):
    predictor.set_plan(make_path((0, 0), (10, 0)), "odom", arrival_s=0)
    predictor.set_command(Velocity(), arrival_s=1)
    assert predict_pose(predictor, 1, 2, 0) == ("cmd_vel", [2, 0, 0, 0])
    assert predict_pose(predictor, 5, 2, 0) == ("recent_motion", [2, 0, 0, 0])
    predictor.set_plan(make_path((2, 0), (10, 0)), "odom", arrival_s=6)
    assert predict_pose(predictor, 6, 2, 0) == ("plan", [2.5, 0, 0, 0])


@pytest.mark.parametrize(("forward", "expected"), [(0.3, "plan"), (-0.3, "cmd_vel")])
def test_command_overrides_plan_only_if_opposed(predictor, forward, expected):
    predictor.set_plan(make_path((0, 0), (0, 10)), "odom", arrival_s=0)
    predictor.set_command(Velocity(forward=forward, yaw_rate=0.4), arrival_s=0)
    assert predict_pose(predictor, 0, 0, 2, heading=np.pi / 2)[0] == expected


def test_plan_holds_while_robot_progresses_and_expires_when_it_stops(predictor):
    predictor.set_plan(make_path((0, 0), (100, 0)), "odom", arrival_s=0)
    actions = [predict_pose(predictor, t, 0.5 * min(t, 30), 0)[0] for t in range(45)]
    assert actions == ["plan"] * 41 + ["recent_motion"] * 4
