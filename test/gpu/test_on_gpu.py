"""The CUDA path on real hardware, against the CPU."""

import numpy as np
import pytest
import torch

from isovist_wm_ros.errors import ExecutionError
from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.model import Forecaster, backends
from isovist_wm_ros.model.checkpoint import Checkpoint
from isovist_wm_ros.model.device_check import create_engine
from isovist_wm_ros.model.weights import build_network

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
PAST = [make_level_pose(x, 0.1 * x, 1.6, 0.05 * x) for x in np.arange(-12, 12, 1.3)]
QUERY_POINTS = np.random.default_rng(0).uniform(-30, 30, (100, 2))


def cast_hall(grid, pose):
    """Return a scan in a walled yard, with dropouts and a blind sector."""
    directions = grid.directions @ pose[:3, :3].T
    bounds = np.where(directions > 0, (30, 9, np.inf), (-25, -8, 0))
    depth = ((bounds - pose[:3, 3]) / directions).min(axis=-1)
    depth[depth * directions[..., 2] > 6] = np.inf
    depth[np.random.default_rng(0).random(grid.shape) < 0.3] = depth[:, :9] = np.nan
    return depth


def load_forecaster(name, device):
    forecaster = Forecaster.load(name, device)
    for pose in PAST:
        forecaster.observe(cast_hall(forecaster.grid, pose), pose)
    return forecaster


def sample_paths(path_count, pose_count):
    offsets = np.random.default_rng(1).uniform(-1, 1, (path_count * pose_count, 4)) * (
        15,
        5,
        0.3,
        3,
    )
    poses = [make_level_pose(x, y, 1.6 + z, heading) for x, y, z, heading in offsets]
    return np.reshape(poses, (path_count, pose_count, 4, 4))


def assert_forecasts_agree(actual, expected):
    is_close = np.isclose(actual, expected, rtol=0.01)
    assert is_close.mean(axis=(-2, -1)).min() > 0.98


@pytest.mark.parametrize("name", ["city", "lidar"])
def test_batched_rollouts_agree_with_the_cpu(name):
    cpu, cuda, paths = (
        load_forecaster(name, "cpu"),
        load_forecaster(name, "cuda"),
        sample_paths(21, 2),
    )
    expected, first = cpu.forecast_batch(paths), cuda.forecast(paths[0])
    assert_forecasts_agree(cuda.forecast_batch(paths), expected)
    assert_forecasts_agree(first, np.array(expected)[:, 0])  # later calls did not overwrite it
    np.testing.assert_allclose(cuda.latent, cpu.latent, atol=0.02)
    np.testing.assert_allclose(cuda.occupancy(QUERY_POINTS), cpu.occupancy(QUERY_POINTS), atol=0.02)


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
def test_map_moves_between_devices(devices, tmp_path):
    source, target = load_forecaster("lidar", devices[0]), Forecaster.load("lidar", devices[1])
    source.save_map(tmp_path / "map")
    target.load_map(tmp_path / "map")
    path = sample_paths(1, 2)[0]
    assert_forecasts_agree(target.forecast(path), source.forecast(path))


def test_missing_cuda_extra_warns_and_forecasts_agree(monkeypatch):
    monkeypatch.setattr(backends, "find_spec", lambda name: None)
    with pytest.warns(UserWarning, match=r"numba-cuda is not installed.*\[cuda\]"):
        cuda = load_forecaster("lidar", "cuda")
    path = sample_paths(1, 2)[0]
    assert_forecasts_agree(cuda.forecast(path), load_forecaster("lidar", "cpu").forecast(path))


def test_out_of_memory_raises_and_the_forecaster_stays_usable():
    forecaster, paths = load_forecaster("lidar", "cuda"), sample_paths(16, 1)
    expected = forecaster.forecast(paths[0])
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        with pytest.raises(ExecutionError, match="out of memory"):
            forecaster.forecast_batch(paths)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_forecasts_agree(np.array(forecaster.forecast_batch(paths))[:, 0], expected)


@pytest.mark.parametrize("name", ["city", "lidar"])
def test_default_device_passes_the_self_test(name):
    assert create_engine(build_network(Checkpoint.load(name)), None).device.type == "cuda"
