import json

import numpy as np
import pytest
from scipy.spatial import KDTree
from synthetic_recording import (
    SyntheticRecording,
    cast_room_ranges,
    make_beam_directions,
    make_directions,
    make_pose,
    write_bag,
)

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.evaluation.lidar.nearest_neighbors import (
    find_nearest_ranges,
    sample_filled_depth,
)
from isovist_wm_ros.evaluation.lidar.point_tree import PointTree
from isovist_wm_ros.evaluation.lidar.replay import METHODS, evaluate_bag
from isovist_wm_ros.evaluation.lidar.report import print_scores, write_report
from isovist_wm_ros.evaluation.lidar.scores import ScoredRays
from isovist_wm_ros.isovist import Grid, fill_holes
from isovist_wm_ros.isovist.frames import Forecast

GRID = Grid(64, 512, row_edges=tuple(np.radians(np.linspace(20, -20, 65))))


class OracleForecaster:
    """Forecasts the true room, and records resets and the horizon of each request."""

    grid = GRID

    def __init__(self):
        self.reset_count, self.horizons_s = 0, []

    def reset(self):
        self.reset_count += 1

    def observe(self, depth, pose, timestamp, points):
        self.timestamp = timestamp

    def forecast_rays(self, pose, directions, timestamp):
        self.horizons_s.append(timestamp - self.timestamp)
        ranges = cast_room_ranges(pose[:3, 3], directions @ pose[:3, :3].T)
        return Forecast(ranges, 0.9 * ranges, 1.1 * ranges)

    def get_tracks(self):
        return []


def evaluate_messages(path, messages, **options):
    return evaluate_bag(write_bag(path, messages), OracleForecaster(), **options)


def test_each_scan_is_scored_against_scan_nearest_to_each_horizon(tmp_path, capsys):
    oracle, path = (
        OracleForecaster(),
        write_bag(tmp_path / "a<b>", SyntheticRecording().generate_messages(14)),
    )
    result = evaluate_bag(path, oracle, horizons=(1.0, 0.32))
    assert [horizon["frames"] for horizon in result["horizons"]] == [4, 11]
    assert sorted(oracle.horizons_s) == pytest.approx([0.3] * 11 + [1.0] * 4, abs=1e-5)
    assert result["model"]["mae"] < 0.1 < result["pooled"]["mae"] < result["copy_last"]["mae"]
    assert result["reprojection"]["mae"] < result["copy_last"]["mae"] / 2
    assert result["model"]["coverage"] > 0.99
    json.dumps(result, allow_nan=False)

    print_scores(result)
    assert "copy last" in capsys.readouterr().out
    write_report(result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "a&lt;b&gt;" in page and "<b>" not in page


def test_scores_do_not_depend_on_pose_source_or_sensor_frame(tmp_path):
    plain = evaluate_messages(tmp_path / "a", SyntheticRecording().generate_messages(12))
    changes = {"poses": "odom", "prefix": "/", "reframe": make_pose(roll=np.pi), "delays": (0, 0.4)}
    other = evaluate_messages(tmp_path / "b", SyntheticRecording().generate_messages(12, **changes))
    for method in METHODS:
        assert other[method]["mae"] == pytest.approx(plain[method]["mae"], rel=1e-3)


def test_no_forecast_spans_time_jump_or_gap(tmp_path):
    messages = SyntheticRecording().generate_messages(12)
    looped = messages + [
        (topic, recorded + 5 * 10**9, message) for topic, recorded, message in messages
    ]
    oracle = OracleForecaster()
    assert evaluate_bag(write_bag(tmp_path / "a", looped), oracle)["frames"] == 4
    assert oracle.reset_count == 2

    clouds = [
        item for item in SyntheticRecording(speed=1).generate_messages(40) if item[0] == "/points"
    ]
    dropped_times = {item[1] for item in clouds[1:-1]}
    endpoints_only = [
        i
        for i in SyntheticRecording(speed=1).generate_messages(40)
        if i[0] != "/points" or i[1] not in dropped_times
    ]
    with pytest.raises(InputError, match="--horizon"):
        evaluate_messages(tmp_path / "b", endpoints_only)


def test_only_returns_within_range_limits_are_scored_and_no_return_is_100_m():
    points = make_beam_directions([0.1], 4) * np.array([[2], [10], [40], [80]])
    rays = ScoredRays(GRID, points)
    errors = rays.score_ranges(rays.sample_depth(np.full(GRID.shape, np.inf)))
    assert errors == pytest.approx({"mae": (90 + 60) / 2, "absrel": (9 + 1.5) / 2})


def test_ray_outside_grid_uses_nearest_row():
    depth = np.arange(64 * 512.0).reshape(GRID.shape) / 1000
    rays = ScoredRays(GRID, 5 * make_directions([50, -50], [179.9, -179.9]).astype(np.float32))
    assert rays.sample_depth(depth) == pytest.approx([depth[0, 0], depth[-1, -1]])


def test_chamfer_distance_is_half_sum_of_both_mean_squares():
    rays = ScoredRays(GRID, np.array([[10, 0, 0], [-10, 0, 0]], np.float32))
    assert rays.compute_chamfer_distance(np.array([13.0, 10.0])) == pytest.approx(9 / 2)


@pytest.mark.parametrize(("count", "spread"), [(1, 90), (300, 90), (20_000, 90), (5000, 10)])
def test_angular_nearest_neighbor_matches_kd_tree(count, spread):
    rng = np.random.default_rng(count)
    directions = make_directions(
        rng.uniform(-spread, spread, count), 180 + 2 * rng.uniform(-spread, spread, count)
    )
    ranges = rng.uniform(1, 90, count)
    rays = make_directions(np.r_[90, -90, rng.uniform(-90, 90, 2000)], rng.uniform(-180, 180, 2002))
    actual = find_nearest_ranges(directions * ranges[:, None], rays.astype(np.float32))
    np.testing.assert_allclose(actual, ranges[KDTree(directions).query(rays)[1]], rtol=1e-5)


def test_chamfer_distance_of_large_cloud_is_unbiased():
    grid = Grid(256, 512)
    rays = ScoredRays(grid, 10 * grid.directions.reshape(-1, 3))
    upper_half_too_far = np.where(rays.points[:, 2] > 0, 10.02, 10.0)
    assert rays.compute_chamfer_distance(upper_half_too_far) == pytest.approx(0.02**2 / 2, rel=0.03)


@pytest.mark.parametrize("observed_fraction", [0, 0.001, 0.05, 0.5, 1])
def test_sampled_cells_equal_those_of_the_filled_image(observed_fraction):
    rng = np.random.default_rng(0)
    depth = rng.choice([*range(1, 99), np.inf], GRID.shape).astype(np.float32)
    depth[rng.random(GRID.shape) >= observed_fraction] = np.nan
    actual = sample_filled_depth(depth, np.arange(depth.size, dtype=np.int32))
    assert np.array_equal(actual, fill_holes(depth).ravel())


@pytest.mark.parametrize("kind", ["single", "equal", "planar", "exponential", "uniform"])
def test_point_tree_finds_the_same_distances_as_scipy(kind):
    rng = np.random.default_rng(0)
    uniform, queries = rng.uniform(-50, 50, (2, 3000, 3)).astype(np.float32)
    points = {
        "single": uniform[:1],
        "equal": np.ones((500, 3)),
        "planar": uniform * (1, 1, 0),
        "exponential": 50 * 0.5 ** np.arange(600).reshape(-1, 3) ** 0.8,  # a tree of maximum depth
        "uniform": uniform,
    }[kind]
    expected = KDTree(points).query(queries)[0] ** 2
    assert PointTree(points).compute_squared_distances(queries) == pytest.approx(expected, rel=1e-5)
