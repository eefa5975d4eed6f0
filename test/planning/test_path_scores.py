"""Path scores, costs and swept tracks on maps whose answer is known."""

import numpy as np
import pytest
from box_scenes import make_track

from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.mapping import FREE, OCCUPIED, UNKNOWN, MapWindow
from isovist_wm_ros.planning.information_gain import MEAN_FREE_PATH_M, estimate_information_gains
from isovist_wm_ros.planning.local_map import LocalMap
from isovist_wm_ros.planning.obstacles import compute_track_intervals, sample_swept_points
from isovist_wm_ros.planning.path_scores import score_paths
from isovist_wm_ros.planning.paths import PosePath
from isovist_wm_ros.planning.settings import PlanningSettings

Y, X = (np.indices((300, 300)) + 0.5) * 0.2 - 30
# Free up to a wall at x = 10 m, which has an opening around y = 8 m.
WALL = np.select([X < 10, (X < 10.2) & (np.abs(Y - 8) > 1)], [FREE, OCCUPIED], UNKNOWN)


def make_map(occupancy, predict_solid=lambda xy: np.zeros(len(xy))):
    window = MapWindow(np.array([-30.0, -30.0]), 0.2, occupancy.astype(np.int8), np.zeros(X.shape))
    return LocalMap(window, predict_solid)


def score_path(points, occupancy=WALL, tracks=(), speed=1.0, world_from_path=None):
    path = PosePath.from_xy(np.array(points, float))
    pose = np.eye(4) if world_from_path is None else world_from_path
    return score_paths(PlanningSettings(), [(path, pose)], make_map(occupancy), tracks, speed)[0]


def test_obstacle_scores_are_measured_along_and_across_path():
    assert score_path([(0, 0), (7, 0)])[:3] == (pytest.approx(3, abs=0.1), 0, np.inf)
    assert score_path([(0, 0), (20, 0)])[:3] == pytest.approx((0, 0.5, 9.8), abs=0.15)
    assert score_path([(0, -3), (0, 0), (20, 0)])[2] == pytest.approx(12.8, abs=0.15)
    assert score_path([(0, 0), (1e8, 0)])[:3] == pytest.approx((0, 1, 9.8), abs=0.15)
    assert score_path([(0, 8), (20, 8)]).collision_distance_m == np.inf
    assert score_path([(9.9, 0), (5, 0)]).collision_distance_m == np.inf  # it moves away
    assert score_path([(0, 0)], np.full(X.shape, UNKNOWN))[:3] == (np.inf, 1, np.inf)
    turned = score_path([(0, 0), (0, -20)], world_from_path=make_level_pose(4, 0, 0, np.pi / 2))
    assert turned.collision_distance_m == pytest.approx(5.8, abs=0.15)


def test_track_collides_only_if_it_crosses_when_robot_passes():
    path, tracks = [(0, 0), (9, 0)], [make_track((5, 5), (0, -1))]
    distances = [score_path(path, WALL, tracks, speed)[2] for speed in (0.5, 1.0, 3.0)]
    assert distances == [np.inf, pytest.approx(4.3, abs=0.2), np.inf]


def test_gain_in_unknown_space_matches_its_integral():
    local_map, ratio = make_map(np.full(X.shape, UNKNOWN)), 20 / MEAN_FREE_PATH_M
    expected = 2 * np.pi * MEAN_FREE_PATH_M**2 * (1 - (1 + ratio) * np.exp(-ratio))
    single, repeated = (
        estimate_information_gains(local_map, np.zeros((1, count, 2)), 20.0)[0] for count in (1, 3)
    )
    assert single == pytest.approx(expected, rel=0.1) and repeated == pytest.approx(single)


def test_gain_counts_only_unknown_space_in_line_of_sight():
    at_wall, at_opening, through_wall = (
        score_path([(0, y), (x, y)]).information_gain_m2 for x, y in ((9, -15), (9, 8), (15, -15))
    )
    assert at_wall == through_wall == 0 and at_opening == pytest.approx(
        110, rel=0.25
    )  # a 70° wedge
    diagonal = np.select([X + Y < 9.9, X + Y < 10.1], [FREE, OCCUPIED], UNKNOWN)
    assert score_path([(0, 0), (3, 3)], diagonal).information_gain_m2 == 0


def test_gain_is_lower_where_buildings_are_predicted():
    local_map = make_map(np.where(np.abs(X) < 10, FREE, UNKNOWN), lambda xy: 0.9 * (xy[:, 0] > 0))
    west, east = estimate_information_gains(local_map, np.array([[[-9.0, 0]], [[9, 0]]]), 15.0)
    assert east == pytest.approx(0.1 * west, rel=0.5)


def test_prediction_sets_cost_only_of_unobserved_cells():
    costs = make_map(WALL, lambda xy: 1.0 * (xy[:, 1] > 0)).compute_costs()
    np.testing.assert_array_equal(costs, np.where(WALL == UNKNOWN, np.where(Y > 0, 98, 1), WALL))


@pytest.mark.parametrize("seed", range(5))
def test_track_intervals_match_sampled_motion(seed):
    rng = np.random.default_rng(seed)
    track = make_track(rng.uniform(-2, 2, 2), rng.uniform(-2, 2, 2), rng.uniform(0.5, 3, 2))
    xy, times = rng.uniform(-5, 5, (500, 2)), np.arange(0, 4, 0.01)
    offsets = (xy[:, None] - track.position[:2] - times[:, None] * track.velocity[:2]) @ (1, 1j)
    local = offsets * np.exp(-1j * track.yaw)
    gaps = np.maximum(abs(local.real) - track.size[0] / 2, abs(local.imag) - track.size[1] / 2)
    entry_times, exit_times = compute_track_intervals([track], xy, 0.3, 0.1)[:, 0, :, None]
    is_covered = gaps <= 0.3 + 0.1 * times
    assert is_covered.any()
    np.testing.assert_array_equal((entry_times <= times) & (times <= exit_times), is_covered)


def test_swept_points_fill_track_up_to_horizon():
    xy = sample_swept_points([make_track((5, 2), (0, -1.5))], horizon_s=2.0)
    np.testing.assert_allclose(
        [xy.min(axis=0), xy.max(axis=0)], [(4.7, -1.3), (5.3, 2.3)], atol=0.16
    )
    assert len(xy) > 80 and sample_swept_points([], 2.0).shape == (0, 2)
    assert np.ptp(sample_swept_points([make_track((0, 0), (30, 0))], 60.0)[:, 0]) < 51
