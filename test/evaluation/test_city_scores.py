import numpy as np
import pytest
from known_answers import OracleForecaster, build_grid_town

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.evaluation import metrics
from isovist_wm_ros.evaluation.bootstrap import BootstrapAccumulator, summarize_estimates
from isovist_wm_ros.evaluation.city import report
from isovist_wm_ros.evaluation.city.clips import sample_clips
from isovist_wm_ros.evaluation.city.forecasts import evaluate_forecasts, score_walks
from isovist_wm_ros.evaluation.city.occupancy import evaluate_occupancy
from isovist_wm_ros.evaluation.city.revisits import add_drift, evaluate_memory
from isovist_wm_ros.isovist import Grid, make_level_pose

GRID = Grid()
TOWN = build_grid_town("<town>")
DEPTH = np.minimum(TOWN.isovist(GRID, make_level_pose(60, 50, 1.6, 0.4)), 100)


def compute_means(scores):
    return {name: total / count for name, (total, count) in scores.items()}


def test_image_scores_match_known_error_and_exclude_unobserved_cells():
    truth = np.full(GRID.shape, 10.0)
    forecast = truth.copy()
    forecast[:16] += 4
    truth[32:], forecast[32:] = np.nan, 77
    scores = metrics.compute_image_scores(GRID, forecast, truth)
    assert compute_means(
        {name: scores[name] for name in ("mae", "mse", "absrel", "false_free")}
    ) == (pytest.approx({"mae": 2, "mse": 8, "absrel": 0.2, "false_free": 0.5}))
    assert scores["edge_f1"] == (0, GRID.cols)


def test_edges_are_discontinuities_to_right_or_below_and_wrap_in_azimuth():
    depth = np.full((4, 6), 10.0)
    depth[2, 0], depth[0, 3] = 13.5, 12.9
    assert np.argwhere(metrics.find_edges(depth)).tolist() == [[1, 0], [2, 0], [2, 5]]


def test_ssim_matches_its_definition():
    noisy_depth = DEPTH + np.random.default_rng(0).normal(0, 3, GRID.shape)
    a, b = DEPTH[17:24, 37:44].astype(float), noisy_depth[17:24, 37:44].astype(float)
    covariance = np.mean((a - a.mean()) * (b - b.mean()))
    expected = (2 * a.mean() * b.mean() + 1) * (2 * covariance + 9)
    expected /= (a.mean() ** 2 + b.mean() ** 2 + 1) * (a.var() + b.var() + 9)
    assert expected < 0.99
    assert metrics.compute_ssim(DEPTH, noisy_depth, 100)[20, 40] == pytest.approx(expected)


def test_wall_flatness_ignores_scale_and_penalizes_noise():
    noise = np.random.default_rng(0).normal(0, 0.5, GRID.shape)
    assert (
        compute_means(metrics.compute_image_scores(GRID, DEPTH * 0.9, DEPTH))["wall_flatness"] == 1
    )
    assert (
        compute_means(metrics.compute_image_scores(GRID, DEPTH + noise, DEPTH))["wall_flatness"]
        < 0.3
    )


def test_best_fixed_band_has_90_percent_coverage():
    truth = np.random.default_rng(0).uniform(-1, 1, 20_000)
    zero = np.zeros_like(truth)
    scores = compute_means(metrics.compute_interval_scores(zero, zero - 0.9, zero + 0.9, truth))
    assert scores["coverage"] == pytest.approx(0.9, abs=0.01)
    assert scores["winkler"] == pytest.approx(1.9, abs=0.01)
    assert scores["bands"].min() == pytest.approx(scores["winkler"], rel=0.005)


def test_roc_auc_matches_scikit_learn_with_ties_and_weights():
    reference = pytest.importorskip("sklearn.metrics").roc_auc_score
    rng = np.random.default_rng(1)
    labels, weights = rng.random(500) < 0.8, rng.integers(0, 4, 500)
    scores = np.round(labels + rng.normal(size=500))
    expected = reference(labels, scores, sample_weight=weights)
    assert metrics.compute_roc_auc(scores, labels, [weights]) == pytest.approx([expected])


def test_confidence_interval_depends_on_variance_between_walks():
    values, accumulator = np.random.default_rng(0).normal(5, 2, 400), BootstrapAccumulator(400)
    for walk, value in enumerate(values):
        accumulator.add_scores(walk, (), {"error": (value * 8192, 8192)})
    result = summarize_estimates(error=accumulator.compute_means("error"))
    assert result["error"] == pytest.approx(values.mean())
    assert np.ptp(result["error_ci"]) == pytest.approx(2 * 1.96 * 2 / 20, rel=0.15)


def test_city_protocol_scores_each_horizon_after_eight_frames():
    class DivergingForecaster(OracleForecaster):
        def compute_bias(self, poses):
            assert len(self.observed_poses) == 8 and not self.previous_poses
            return 0.3 * np.arange(1, len(poses) + 1)[:, None, None]

    result = evaluate_forecasts(DivergingForecaster(TOWN), TOWN, walks=6)
    horizons = result["horizons"]
    assert result["frames"] == 6 and result["model"] == horizons[0]["model"]
    assert [h["distance"] for h in horizons] == pytest.approx(np.arange(5, 55, 5), rel=0.1)
    assert [h["model"]["mae"] for h in horizons] == pytest.approx(0.3 * np.arange(1, 11), rel=1e-3)
    assert [h["interval"]["coverage"] for h in horizons] == [1] * 3 + [0] * 7
    assert result["reprojection"]["mae_ratio"] < 0.5
    assert result["revealed"]["reprojection"]["mae"] > 2 * result["reprojection"]["mae"]
    assert 0 < horizons[5]["turn_share"] < 1
    assert horizons[5]["turns"]["copy_last"]["mae"] != horizons[5]["copy_last"]["mae"]


def test_sources_are_pooled_and_report_has_curves_and_examples(tmp_path):
    forecaster = OracleForecaster(TOWN, 0.5)
    walks = sample_clips([TOWN, build_grid_town("twin")], GRID, 3, future_frame_count=4)
    assert [clips[0].source_name for clips in walks] == ["<town>", "<town>", "twin"]
    result = score_walks(forecaster, walks)
    result["memory"] = evaluate_memory(forecaster, [TOWN], 1)
    result["hidden"] = evaluate_occupancy(forecaster, [TOWN], 1)
    report.write_report(tmp_path / "page.html", result, forecaster, walks)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.count("<img") == 5 and "&lt;town&gt;" in page and "<town>" not in page
    with pytest.raises(InputError, match="at least the number of sources"):
        sample_clips([TOWN, TOWN], GRID, 1)


def test_memory_gain_is_attributed_to_keyframes_and_latent_map():
    class RevisitForecaster(OracleForecaster):
        def compute_bias(self, poses):
            assert len(self.observed_poses) >= 8
            assert 10 < np.linalg.norm((poses[-1] - self.observed_poses[-1])[:2, 3]) < 28
            distances = [np.linalg.norm((pose - poses[-1])[:2, 3]) for pose in self.previous_poses]
            is_near = min(distances, default=np.inf) < 14
            return 1 - is_near * (0.6 * self.use_keyframes + 0.2 * self.use_latent_map)

    forecaster = RevisitForecaster(TOWN)
    result = evaluate_memory(forecaster, [TOWN], crossing_count=4)
    assert result["mae"]["remembered_ratio"] == pytest.approx(0.2, abs=1e-3)
    assert result["mae"]["keyframes_only_ratio"] == pytest.approx(0.4, abs=1e-3)
    assert result["latent_share"]["alone"] == pytest.approx(0.25, abs=1e-3)
    assert result["disagreement"]["apart"] < 0.01  # both forecasts are rotated to one heading
    assert result["disagreement"]["in_turn"] == pytest.approx(0.8, abs=0.01)
    assert forecaster.use_keyframes and forecaster.use_latent_map


def test_drift_is_one_percent_of_distance():
    poses = np.array([make_level_pose(x, 0, 0) for x in range(0, 101, 5)])
    assert add_drift(poses, np.pi / 2)[-1, :3, 3] == pytest.approx([100, 1, 0])


def test_occupancy_scores_distinguish_oracle_from_constant_prediction():
    oracle, constant_forecaster = OracleForecaster(TOWN), OracleForecaster(TOWN)
    constant_forecaster.occupancy = lambda xy: np.full(len(xy), 0.5)
    exact, constant = (
        evaluate_occupancy(f, [TOWN], walk_count=6) for f in (oracle, constant_forecaster)
    )
    assert (exact["auc"], exact["calibration_error"], constant["auc"]) == (1, 0, 0.5)
    assert constant["calibration_error"] == pytest.approx(constant["solid_share"] - 0.5)
    assert (
        0.8 < exact["solid_share"] < 1 and exact["distance_auc"] == constant["distance_auc"] < 0.9
    )
