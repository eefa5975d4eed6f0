"""Checks of the CUDA path that need no GPU."""

import os
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.model import Forecaster, backends, device_check
from isovist_wm_ros.model.candidates import CandidateQuery
from isovist_wm_ros.model.checkpoint import Checkpoint
from isovist_wm_ros.model.cuda import graphs
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.keyframes import MemoryFrame
from isovist_wm_ros.model.network import Mixture, Network, StepInputs
from isovist_wm_ros.model.quantiles import compute_block_parameters
from isovist_wm_ros.model.weights import build_network

CPU = torch.device("cpu")


def test_launchers_match_the_cpu_kernels_in_the_simulator():
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "NUMBA_DISABLE_JIT": "1"}
    script = Path(__file__).with_name("simulate_cuda.py")
    subprocess.run([sys.executable, "-W", "ignore", script], env=environment, check=True)


def test_every_kernel_compiles_to_ptx_for_its_launch_arguments(monkeypatch):
    pytest.importorskip("numba_cuda")
    from numba import cuda

    from isovist_wm_ros.model.cuda import kernels, launchers

    # Compiling a device function asks the driver for the compute capability: use a Jetson Orin's.
    device = SimpleNamespace(compute_capability=(8, 7))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    launches = {}
    monkeypatch.setattr(
        launchers, "_launch", lambda kernel, _, *arguments: launches.update({kernel: arguments})
    )
    design, wrap_function = (
        Design.from_grid(Grid.lidar()),
        partial(backends.move_arguments, device=CPU),
    )
    query = CandidateQuery(
        [MemoryFrame(np.eye(4), np.ones(design.grid.shape, "f4"))], 1, np.eye(4)[None], np.eye(4)
    )
    ranges, _ = launchers.CudaPointCandidateBuilder(design, CPU, 1, wrap_function).build_candidates(
        [query]
    )
    mixture = Mixture(*torch.ones(3, 1, 10, 64, 256), torch.ones(1, 64, 256), 0)
    launchers.compute_cuda_quantiles(design, ranges, mixture, torch.ones(1))

    assert set(launches) == {value for value in vars(kernels).values() if hasattr(value, "forall")}
    for kernel, arguments in launches.items():
        signature = tuple(numba.typeof(np.asarray(argument)[()]) for argument in arguments)
        ptx, _ = cuda.compile_ptx(kernel.py_func, signature, cc=device.compute_capability)
        assert ".entry" in ptx


@pytest.mark.parametrize("name", ["city", "lidar"])
def test_forward_pass_runs_without_reading_tensor_values(name, monkeypatch):
    """Meta tensors hold no data, so a host synchronization or a data-dependent shape raises."""
    forecaster, captured = Forecaster.load(name, "cpu"), []
    forecaster.engine.network.register_forward_pre_hook(lambda _, inputs: captured.extend(inputs))
    forecaster.observe(np.full(forecaster.grid.shape, 9.0), np.eye(4))
    forecaster.forecast(np.eye(4)[None])

    inputs = StepInputs(*(tensor.to("meta") for tensor in captured[0]))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it has no meta mode
    with torch.no_grad():
        mixture = Network(forecaster.design).to("meta")(inputs).mixture
    components, _ = compute_block_parameters(
        forecaster.design, mixture, torch.ones(1, device="meta")
    )
    assert components.is_meta and components.shape[:3] == (
        1,
        3,
        inputs.candidate_ranges.shape[1] + 2,
    )


def test_graph_arguments_are_loaded_into_the_same_tensors():
    def make_arguments(seed):
        values = np.random.default_rng(seed).normal(size=(3, 5))
        return values > 0, torch.tensor(values).T, values.astype("f4"), (9 * values[0]).astype("i4")

    buffers = graphs._ArgumentBuffers(make_arguments(0), CPU)
    tensors = list(buffers.tensors)
    for seed in (1, 2):
        buffers.load(make_arguments(seed))
        for actual, expected in zip(tensors, make_arguments(seed), strict=True):
            torch.testing.assert_close(actual, torch.as_tensor(expected), rtol=0, atol=0)


@pytest.mark.parametrize("fault", [None, "error", "mismatch"])
def test_default_device_falls_back_to_the_cpu_if_the_self_test_fails(monkeypatch, recwarn, fault):
    network = build_network(Checkpoint.load("city"))

    def select_mock_gpu(name):
        if fault == "error":
            raise RuntimeError("no kernel image is available")
        if fault == "mismatch":
            torch.nn.init.normal_(network.decoder.head.weight)
        return CPU

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(device_check, "select_device", select_mock_gpu)
    engine = device_check.create_engine(network, None)
    messages = [str(warning.message) for warning in recwarn if "self-test" in str(warning.message)]
    assert (engine.network is network) == (fault is None) == (not messages)
    assert (
        fault is None
        or {"error": "no kernel image", "mismatch": "of cells agree"}[fault] in messages[0]
    )
