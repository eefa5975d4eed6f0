import json
import subprocess
import sys

import numpy as np
import pytest
from known_answers import build_grid_town
from scipy.spatial import KDTree

from isovist_wm_ros.cli.output_formats import PROBE_JSON, PROBE_REPORT
from isovist_wm_ros.errors import InputError
from isovist_wm_ros.evaluation.probe.linear import compute_balanced_accuracy, predict_out_of_fold
from isovist_wm_ros.evaluation.probe.walks import sample_probe_dataset
from isovist_wm_ros.isovist import Grid


@pytest.fixture(scope="module")
def dataset():
    towns = {name: [build_grid_town(name, block_count=16)] for name in "ab"}
    return sample_probe_dataset(towns, Grid(), walk_count=100, frame_count=4, seed=0)


def compute_accuracy(dataset, features):
    weights = np.ones(len(features))
    probabilities = predict_out_of_fold(
        features, dataset.labels, weights, dataset.train_masks, dataset.test_masks
    )
    return compute_balanced_accuracy(probabilities, dataset.labels, weights, dataset.districts)[0]


def test_classes_are_balanced_and_folds_are_spatially_separated(dataset):
    assert (
        np.bincount(dataset.labels).tolist() == [100, 100]
        and (dataset.test_masks.sum(0) == 1).all()
    )
    positions = np.array([clip.poses[:, :3, 3] for clip in dataset.clips])
    for train, test in zip(dataset.train_masks, dataset.test_masks, strict=True):
        train_positions, test_positions = (
            positions[rows & (dataset.labels == 0)].reshape(-1, 3) for rows in (train, test)
        )
        assert KDTree(train_positions).query(test_positions)[0].min() >= 100


def test_probe_finds_signal_but_not_in_noise_or_district_identifiers(dataset):
    noise = np.random.default_rng(0).normal(size=(200, 20))
    assert compute_accuracy(dataset, noise + 1.5 * dataset.labels[:, None]) > 0.97
    assert abs(compute_accuracy(dataset, noise) - 0.5) < 0.12
    assert abs(compute_accuracy(dataset, np.eye(40)[dataset.districts]) - 0.5) < 0.12


def test_scene_specific_rounding_errors_do_not_leak_labels(dataset):
    noise = np.random.default_rng(0).normal(size=(200, 20))
    assert compute_accuracy(dataset, np.column_stack([noise, 1.6 + 1e-7 * dataset.labels])) < 0.62


def test_error_names_city_that_is_too_small_for_folds():
    towns = {
        "big": [build_grid_town(block_count=16)],
        "hamlet": [build_grid_town("hamlet", block_count=1)],
    }
    with pytest.raises(InputError, match="hamlet is too small"):
        sample_probe_dataset(towns, Grid(), walk_count=40, frame_count=16, seed=0)


def test_probe_command_classifies_layouts_and_escapes_names(tmp_path):
    cities = [
        "<b>$x^$=procedural:7:grid",
        "suburb=procedural:7:suburb",
        "suburb=procedural:8:suburb",
    ]
    files = ["--json", tmp_path / "p.json", "--report", tmp_path / "p.html"]
    command = [sys.executable, "-m", "isovist_wm_ros.cli.main", "probe", *cities, *files]
    subprocess.run([*command, "--walks", "40", "--frames", "4"], check=True)
    scores, page = json.loads((tmp_path / "p.json").read_text()), (tmp_path / "p.html").read_text()
    assert scores["latent"]["accuracy"] > 0.85 and scores["controls"]["permuted"]["accuracy"] < 0.7
    assert scores["single_frame"]["accuracy"] == max(
        r["accuracy"] for r in scores["baselines"].values()
    )
    assert page.count("<img") == 5 and "<b>" not in page and "&lt;b&gt;$x^$" in page
    assert PROBE_JSON.matches(tmp_path / "p.json") and PROBE_REPORT.matches(tmp_path / "p.html")
