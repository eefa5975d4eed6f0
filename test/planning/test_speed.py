"""The recommended speed in scenes whose answer is known."""

import numpy as np
import pytest
from box_scenes import BEAMS, BoxScene, make_box, make_track

from isovist_wm_ros.planning.paths import PosePath, Velocity
from isovist_wm_ros.planning.settings import PlanningSettings
from isovist_wm_ros.planning.speed import SpeedReason, to_speed_percentage

DEFAULTS = PlanningSettings()
HEADINGS = [0.0, 0.8, -2.1]


def make_wall(start_x, end_x, y=1.0, height=2.5):
    return make_box((start_x, end_x), sorted((y, 1.15 * y)), (0, height))


@pytest.mark.parametrize("overhang", [0.0, 1.2])
@pytest.mark.parametrize("speed", [0.2, 1.5, 12.0])
def test_safe_speed_inverts_stopping_distance(speed, overhang):
    settings = PlanningSettings(deceleration=2.0, reaction_time=0.3, front_overhang=overhang)
    distance = settings.compute_stopping_distance(speed)
    assert distance == pytest.approx(overhang + 0.3 * speed + speed**2 / 4)
    assert settings.compute_safe_speed(distance) == pytest.approx(speed)
    assert settings.compute_stopping_time(distance) == pytest.approx(0.3 + speed / 2)


@pytest.mark.parametrize("heading", HEADINGS)
@pytest.mark.parametrize(
    "wall_offsets", [(), (0.7,), (-1.0, 1.0)], ids=["open", "wall", "corridor"]
)
def test_speed_is_kept_on_open_floor_and_along_plain_walls(wall_offsets, heading):
    scene = BoxScene(*(make_wall(-30, 40, y) for y in wall_offsets), heading=heading)
    assert scene.drive_to(0).recommend_speed().speed >= 2.0


@pytest.mark.parametrize("heading", HEADINGS)
@pytest.mark.parametrize("width", [0.9, 3.0])
def test_speed_falls_before_blind_opening_and_recovers_after_it(width, heading):
    scene = BoxScene(make_wall(-30, 0), make_wall(width, 40), heading=heading, max_speed=1.5)
    far, near = (scene.drive_to(x).recommend_speed() for x in (-8, -1.2))
    assert (far.speed, far.reason) == (1.5, SpeedReason.MAX_SPEED)
    assert near.reason is SpeedReason.OCCLUSION and DEFAULTS.creep_speed <= near.speed < 0.9
    hidden_y = (near.hidden_xy - scene.odom_from_scene[:2, 3]) @ scene.odom_from_scene[:2, 1]
    assert len(hidden_y) and hidden_y.min() > 0.9
    assert scene.drive_to(width + 5).recommend_speed().speed == 1.5


@pytest.mark.parametrize(
    "boxes",
    [
        [make_wall(-30, 0), make_wall(0.3, 40)],
        [make_box((0, 0.08), (1, 1.08))],
        [make_box((-0.5, 0.7), (1, 2), (0, 0.3))],
    ],
    ids=["slit", "pole", "pallet"],
)
def test_space_that_hides_no_person_does_not_lower_speed(boxes):
    assert BoxScene(*boxes, max_speed=1.5).drive_to(-1.5).recommend_speed().speed == 1.5


def test_space_outside_field_of_view_is_hidden_unless_it_is_behind():
    def recommend_speed(half_angle_deg):
        is_inside = np.abs(np.arctan2(BEAMS[:, 1], BEAMS[:, 0])) < np.radians(half_angle_deg)
        return BoxScene(beams=BEAMS[is_inside], max_speed=1.5).drive_to(0).recommend_speed()

    assert recommend_speed(35).reason is SpeedReason.OCCLUSION
    assert recommend_speed(100).speed == 1.5


@pytest.mark.parametrize("heading", HEADINGS)
@pytest.mark.parametrize("distance", [0.55, 1.5, 4.0])
def test_robot_can_stop_before_wall(distance, heading):
    scene = BoxScene(make_box((distance, distance + 0.2), (-30, 30)), heading=heading)
    speed = scene.drive_to(0).recommend_speed().speed
    free_m = distance - DEFAULTS.robot_radius
    assert free_m - 0.6 < DEFAULTS.compute_stopping_distance(speed) <= free_m


def test_robot_can_stop_before_ground_that_returns_nothing():
    scene = BoxScene()
    scene.boxes = [make_box((-99, 3), (-99, 99), (-1, 0))]
    recommendation = scene.drive_to(0).recommend_speed()
    assert recommendation.reason is SpeedReason.UNOBSERVED
    assert DEFAULTS.compute_stopping_distance(recommendation.speed) < 3 - DEFAULTS.robot_radius


def test_robot_creeps_out_of_blind_ring_at_startup():
    scene = BoxScene()
    assert scene.observe(0).recommend_speed()[:2] == (DEFAULTS.creep_speed, SpeedReason.UNOBSERVED)
    for x in np.arange(0.3, 3.1, 0.3):
        scene.observe(x, period_s=1.0)
    assert scene.recommend_speed().speed >= 1.5


def test_robot_that_faces_wall_can_leave_by_plan_or_by_command():
    scene = BoxScene(make_box((0.35, 0.6), (-30, 30)), max_speed=1.0).drive_to(0)
    motion = scene.observe(0, period_s=0.5).world_model.motion
    assert scene.recommend_speed()[:2] == (0, SpeedReason.OBSTACLE)
    motion.set_command(Velocity(forward=-0.01), scene.time_s)  # as under a limit of 1%
    assert scene.recommend_speed().speed == 1.0
    motion.set_command(Velocity(yaw_rate=0.5), scene.time_s)
    motion.set_plan(PosePath.from_xy(np.array([[0.0, 0], [-5, 0]])), "odom", scene.time_s)
    assert scene.recommend_speed().speed == 1.0


def test_speed_follows_plan_around_obstacle_and_falls_at_its_goal():
    scene = BoxScene(make_box((2, 2.3), (-0.3, 0.3)), max_speed=1.5, pedestrian_speed=0).drive_to(0)
    assert scene.recommend_speed().reason is SpeedReason.OBSTACLE
    for goal, reason in (((8, 6), SpeedReason.MAX_SPEED), ((0.8, 0.6), SpeedReason.PATH_END)):
        scene.world_model.motion.set_plan(
            PosePath.from_xy(np.array([(0.0, 0), goal])), "", scene.time_s
        )
        assert scene.recommend_speed().reason is reason


@pytest.mark.parametrize(
    ("xy", "velocity", "is_limiting"),
    [
        ((2, 3), (0, -1.4), True),
        ((6, 0), (-1.4, 0), True),
        ((2, 1.5), (0, 1.4), False),
        ((2, 12), (0, -1.4), False),
        ((3, 2), (-1.4, 0), False),
        ((-1.5, 0), (1.6, 0), False),
    ],
    ids=["crossing", "oncoming", "has crossed", "crosses later", "passing", "following"],
)
def test_only_track_that_reaches_braking_path_lowers_speed(xy, velocity, is_limiting):
    scene = BoxScene(max_speed=1.5).drive_to(0)
    speed, reason, *_ = scene.recommend_speed([make_track(xy, velocity)])
    assert (reason is SpeedReason.TRACK, speed < 1.3) == (is_limiting, is_limiting)


def test_speed_falls_for_tracked_person_before_they_reach_path():
    scene = BoxScene(max_speed=1.5).drive_to(0)
    for index in range(1, 13):
        y = 3.8 - 0.14 * index
        scene.observe(0.1 * index, extra_boxes=[make_box((3, 3.4), (y, y + 0.3), (0, 1.75))])
    speed, reason, *_ = scene.recommend_speed()
    assert reason is SpeedReason.TRACK and speed < 1.1


def test_speed_falls_at_once_and_rises_after_hold_time():
    scene, track = BoxScene(max_speed=1.5).drive_to(0), make_track((1, 1), (0, -1.4))
    speeds = [scene.observe(0).recommend_speed([track] * (i == 1)).speed for i in range(8)]
    assert speeds == [1.5, 0, 0, 0, 0, 0, 1.5, 1.5]


def test_percentage_never_means_no_limit_and_never_raises_speed():
    assert [to_speed_percentage(speed, 2.0) for speed in (0, 0.5, 3)] == [1, 25, 100]
