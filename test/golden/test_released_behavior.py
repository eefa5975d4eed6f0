"""Compare with the released code. Tolerances allow for fast math and other instruction sets."""

import json
from pathlib import Path

import numpy as np
import pytest
import scenarios
from safetensors.numpy import load_file

from isovist_wm_ros.model import Forecaster


def assert_outputs_match(actual, expected):
    for name, values in actual.items():
        if name.endswith("forecast"):  # a median can switch between two equally likely candidates
            assert np.isclose(values, expected[name], rtol=1e-3).mean() > 0.995, name
        else:
            np.testing.assert_allclose(values, expected[name], atol=1e-3, err_msg=name)


def read_curves(path):
    return np.genfromtxt(path, delimiter=",", names=True)


def run_training(directory, name, output_name):
    options = ["--config", directory / f"{name}.yaml", *scenarios.TRAINING_OPTIONS]
    options += ["--from", directory / "surfaces"] if name == "fine_tuned" else []
    scenarios.run_command(
        "train", directory / "dataset", *options, "--out", directory / output_name
    )
    return read_curves(directory / f"{output_name}.csv")


def assert_curves_match(actual, expected):
    assert actual.dtype.names == expected.dtype.names
    for name in expected.dtype.names:
        np.testing.assert_allclose(actual[name], expected[name], rtol=2e-3, err_msg=name)


@pytest.mark.parametrize(
    ("name", "model"),
    [("city", "city"), ("lidar", Path(__file__).with_name("version1_lidar.safetensors"))],
    ids=["city", "lidar"],
)
def test_released_model_forecasts_match(version1, name, model):
    assert_outputs_match(scenarios.run_model(model), np.load(version1 / f"{name}.npz"))


@pytest.mark.parametrize("name", ["surfaces", "points"])
def test_version1_checkpoint_forecasts_match(version1, name):
    assert_outputs_match(scenarios.run_model(version1 / name), np.load(version1 / f"{name}.npz"))


def test_version1_map_restores_forecasts_and_observed_cells(version1):
    expected = np.load(version1 / "crossroads.npz")
    forecaster = Forecaster.load(version1 / "surfaces", "cpu")
    observed = forecaster.load_map(version1 / "crossroads.map")
    assert_outputs_match(scenarios.read_outputs(forecaster, scenarios.FIRST_TARGETS), expected)
    world_from_base = scenarios.FIRST_PATH[5].copy()
    world_from_base[2, 3] = 0
    window = observed.get_window(world_from_base)
    np.testing.assert_array_equal(window.occupancy, expected["observed_occupancy"])
    np.testing.assert_allclose(window.clearance, expected["observed_clearance"], atol=1e-4)


def test_version1_map_keeps_its_latent_tiles_through_a_second_save(version1):
    forecaster = Forecaster.load(version1 / "surfaces", "cpu")
    forecaster.load_map(version1 / "crossroads.map")
    forecaster.memory.frames.set_keyframes([])
    forecaster.save_map(version1 / "copy.map")
    forecaster.load_map(version1 / "copy.map")  # with no keyframes, a rebuild would give no tile
    tiles = np.stack(list(forecaster.memory.latent_map.tiles.values()))
    np.testing.assert_array_equal(tiles, load_file(version1 / "crossroads.map")["latents"])


def test_version1_unfinished_dataset_resumes(version1):
    (shard,) = (version1 / "unfinished").glob("*/shards/0*")
    inode = (shard / "depth.npy").stat().st_ino
    options = (*scenarios.DATASET_OPTIONS, "--grid", version1 / "surfaces")
    scenarios.run_command("dataset", *options, "--out", version1 / "unfinished")
    assert (version1 / "unfinished/shards" / shard.name / "depth.npy").stat().st_ino == inode
    paths = sorted((version1 / "dataset").glob("shards/*/*.npy"))
    assert len(paths) == 10
    for path in paths:
        actual = np.load(version1 / "unfinished" / path.relative_to(version1 / "dataset"))
        assert np.isclose(actual, np.load(path), rtol=1e-4, atol=1e-5).mean() > 0.999, path


@pytest.mark.parametrize("name", ["surfaces", "points", "fine_tuned"])
def test_version1_training_state_resumes_with_the_same_losses(version1, name):
    actual = run_training(version1, name, f"unfinished_{name}")
    assert_curves_match(actual, read_curves(version1 / f"{name}.csv"))


def test_training_losses_match(version1):
    actual = run_training(version1, "points", "retrained")
    assert_curves_match(actual, read_curves(version1 / "points.csv"))


def test_released_flags_exist(version1):
    for command, flags in json.loads((version1 / "flags.json").read_text()).items():
        assert set(flags) <= set(scenarios.list_flags(command)), command
