import json
import os
import shutil
import subprocess
import sys
from copy import copy

import numpy as np
import pytest
import torch

from isovist_wm_ros.datasets.dataset import Dataset
from isovist_wm_ros.datasets.generation import generate_dataset
from isovist_wm_ros.datasets.settings import DatasetSettings
from isovist_wm_ros.errors import InputError
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.model.checkpoint import Checkpoint
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.network import Network
from isovist_wm_ros.model.quantiles import compute_quantiles
from isovist_wm_ros.training import device_check, samples
from isovist_wm_ros.training.episodes import sample_episode
from isovist_wm_ros.training.losses import TrainingLoss
from isovist_wm_ros.training.optimizers import build_optimizers
from isovist_wm_ros.training.settings import TrainingSettings, read_settings
from isovist_wm_ros.training.trainer import train

GRID = Grid(16, 32)
SMALL_DESIGN = {"widths": [8, 8], "plan_widths": [8], "token_width": 8, "history": 4}
SHORT_RUN = TrainingSettings(
    steps=12,
    batch=2,
    round_batches=2,
    reuse=2,
    validation_samples=4,
    validations=3,
    model=SMALL_DESIGN,
)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    dataset_settings = DatasetSettings(grid=GRID, plain=True, walks=6, frames=14, split="train")
    return generate_dataset(
        ["procedural:3"], tmp_path_factory.mktemp("data"), dataset_settings, workers=1
    )


def run_training(dataset, output_path, settings=SHORT_RUN, **options):
    return train([dataset], output_path, settings, device="cpu", workers=0, **options)


def load_batch(dataset, design, augment):
    sample = samples.TrainingDataset(dataset.get_walks(), design, 0, augment)[0]
    return torch.utils.data.default_collate([sample])


def interrupt_at_step_8(fraction, progress):
    if progress.step == 8:
        raise KeyboardInterrupt


def test_training_lowers_the_error_and_records_its_provenance(dataset, tmp_path):
    settings = SHORT_RUN.replace(steps=120, reuse=1, learning_rate=1e-2, validations=30)
    run_training(dataset, tmp_path / "model", settings)
    provenance = Checkpoint.load(tmp_path / "model").provenance
    first, *_, last = provenance["curves"]
    assert last["step"] == 120 and last["mae"] < 0.7 * first["mae"] and last["plan"] < first["plan"]
    assert (
        provenance["data"][0]["sources"] == ["procedural:3"]
        and provenance["data"][0]["frames"] == 84
    )
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("fault", [None, "no kernel image", "the scores are"])
def test_cuda_kernels_train_only_if_they_pass_the_self_test(dataset, monkeypatch, recwarn, fault):
    pytest.importorskip("numba_cuda")

    def mock_read_out(*arguments):
        if fault == "no kernel image":
            raise RuntimeError(fault)
        return compute_quantiles(*arguments) * (0.1 if fault else 1)

    monkeypatch.setattr(device_check, "has_cuda_kernels", lambda device: True)
    monkeypatch.setattr("isovist_wm_ros.model.cuda.launchers.compute_cuda_quantiles", mock_read_out)
    design = Design(grid=GRID).replace(**SMALL_DESIGN)
    training_samples = samples.TrainingDataset(dataset.get_walks(), design, 0, augment=True)
    loss = device_check.create_loss(Network(design), SHORT_RUN, training_samples)
    messages = [str(warning.message) for warning in recwarn if "self-test" in str(warning.message)]
    assert loss.compute_quantiles is (compute_quantiles if fault else mock_read_out)
    assert [fault in message for message in messages] == ([True] if fault else [])


def test_skipping_the_ground_leaves_out_only_the_lowest_rows(dataset):
    torch.manual_seed(0)  # the residual blocks start as the identity, so no row affects another
    design = Design(grid=GRID).replace(**SMALL_DESIGN)
    loss = TrainingLoss(Network(design), SHORT_RUN)
    batch = load_batch(dataset, design, augment=True)
    complete, upper = loss(batch), loss(batch, row_count=10)
    for part, complete_part in zip(upper.mixture[:4], complete.mixture[:4], strict=True):
        torch.testing.assert_close(part, complete_part[..., :10, :])


@pytest.mark.parametrize("option", ["skip_ground", "cpu_bfloat16"])
def test_speed_option_changes_the_loss_only_slightly(dataset, tmp_path, option):
    settings = SHORT_RUN.replace(learning_rate=0.03)
    plain, optimized = (
        run_training(dataset, tmp_path / str(on), settings.replace(**{option: on})).provenance[
            "curves"
        ]
        for on in (False, True)
    )
    gain = plain[0]["loss"] - plain[-1]["loss"]
    assert 0 < abs(optimized[-1]["loss"] - plain[-1]["loss"]) < 0.3 * gain


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_interrupted_run_resumes_exactly(dataset, tmp_path, overwrite):
    with pytest.raises(KeyboardInterrupt):
        run_training(dataset, tmp_path / "b", report=interrupt_at_step_8)
    with pytest.raises(InputError, match=r"unfinished run with other settings \(seed\)"):
        run_training(dataset, tmp_path / "b", SHORT_RUN.replace(seed=1))
    steps = []
    resumed = run_training(
        dataset,
        tmp_path / "b",
        overwrite=overwrite,
        report=lambda _, progress: steps.append(progress.step),
    )
    complete = run_training(dataset, tmp_path / "a")
    assert steps == [12] and resumed.provenance["curves"] == complete.provenance["curves"]
    for name, weight in complete.weights.items():
        np.testing.assert_array_equal(resumed.weights[name], weight)


def test_two_processes_match_one_process(dataset, tmp_path):
    config = tmp_path / "settings.yaml"  # the contrastive loss is per process, so it is off
    config.write_text(
        "steps: 6\nbatch: 2\nforesight: 0\nvalidation_samples: 2\nlearning_rate: 0.05\n"
        f"model: {SMALL_DESIGN}"
    )
    command = ["-m", "isovist_wm_ros.cli.main", "train", dataset.path, "--config", config]
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    options = ["--out", tmp_path / "two", "--device", "cpu"]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, *torchrun, *command, *options], check=True, env=loopback)
    settings = read_settings(config, TrainingSettings())
    one, two = run_training(dataset, tmp_path / "one", settings), Checkpoint.load(tmp_path / "two")
    torch.manual_seed(0)
    start = Network(one.design).state_dict()
    displacement = sum(np.abs(one.weights[n] - w.numpy()).sum() for n, w in start.items())
    difference = sum(np.abs(one.weights[n] - two.weights[n]).sum() for n in start)
    assert two.provenance["processes"] == 2 and difference < 0.05 * displacement
    assert (tmp_path / "two.csv").read_text().startswith("step,training_loss,")


def test_fine_tuning_starts_from_the_weights_and_nothing_is_overwritten(dataset, tmp_path):
    base = run_training(dataset, tmp_path / "base")
    minimal = TrainingSettings(steps=1, learning_rate=1e-9, validation_samples=2, seed=5)
    tuned = run_training(dataset, tmp_path / "tuned", minimal, start_from=str(tmp_path / "base"))
    assert tuned.provenance["started_from"]["step"] == 12
    for name, weight in base.weights.items():
        np.testing.assert_allclose(tuned.weights[name], weight, atol=2e-3)
    with pytest.raises(InputError, match="--overwrite"):
        run_training(dataset, tmp_path / "base")
    with pytest.raises(InputError, match="with the model's --grid"):
        run_training(dataset, tmp_path / "other", start_from="city")


@pytest.mark.parametrize("geometry", ["surfaces", "points"])
@pytest.mark.parametrize("repeat_count", [1, 3])
def test_training_and_inference_give_the_network_the_same_inputs(
    dataset, monkeypatch, geometry, repeat_count
):
    episode = sample_episode(dataset.get_walks()[0], GRID, np.random.default_rng(1), augment=False)
    # Walking the past several times makes the map dense enough to reach its weight cap.
    episode.past[:0] = [copy(frame) for frame in episode.past[-4:] * (repeat_count - 1)]
    world_from_memory = episode.past[0].memory_from_isovist
    for frame in {*episode.past, *episode.targets}:
        frame.memory_from_isovist = np.linalg.inv(world_from_memory) @ frame.memory_from_isovist
    monkeypatch.setattr(samples, "sample_episode", lambda *_: episode)
    monkeypatch.setattr(samples, "_WINDOW_JITTER_CELLS", 0)
    episode.targets[1] = episode.targets[0]  # the window is centered on the second target
    design = Design(
        grid=GRID, **SMALL_DESIGN | {"geometry": geometry, "recalled": 0, "history": 16}
    )
    network, inputs = Network(design), []
    network.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))

    forecaster = Forecaster(network, "cpu")
    for frame in episode.past:
        forecaster.observe(frame.depth, world_from_memory @ frame.memory_from_isovist)
    forecaster.forecast(world_from_memory @ episode.targets[0].memory_from_isovist[None])
    with torch.no_grad():
        TrainingLoss(network, SHORT_RUN)(load_batch(dataset, design, augment=False))

    inference, training, _ = inputs
    assert (inference.map_window[:, 0].max() > 7.99) == (repeat_count > 1)
    for name, expected, actual in zip(inference._fields, inference, training, strict=True):
        is_close = np.isclose(actual.float(), expected.float(), rtol=1e-3, atol=1e-4)
        assert is_close.mean() > 0.995, name


def test_map_samples_train_only_the_map_completion(dataset):
    design = Design(grid=GRID, **SMALL_DESIGN)
    network, gradients = Network(design), []
    for count in (0, 3):
        sample = samples.TrainingDataset(dataset.get_walks(), design, 0, True, 0.0, count)[0]
        loss = TrainingLoss(network, SHORT_RUN.replace(map_samples=count))
        network.zero_grad()
        loss(torch.utils.data.default_collate([sample])).scores["loss"].backward()
        gradients.append({name: weight.grad for name, weight in network.named_parameters()})
    changed = [name for name, value in gradients[0].items() if not value.equal(gradients[1][name])]
    assert {name.split(".")[0] for name in changed} == {"map_completion"}


@pytest.fixture(scope="module")
def traffic_walk(tmp_path_factory):
    settings = DatasetSettings(
        grid=Grid.lidar(), sensor="vlp16", clutter=True, varied=True, pairs=False, walks=1, seed=1
    )
    directory = tmp_path_factory.mktemp("traffic")
    return generate_dataset(["procedural:1:office"], directory, settings, workers=1).get_walks()[0]


def test_training_removes_the_cells_that_a_forecaster_removes(traffic_walk):
    forecaster, expected = Forecaster.load("lidar", "cpu"), {}
    frames = zip(traffic_walk.depth, traffic_walk.poses, traffic_walk.times_s, strict=True)
    for depth, pose, time_s in frames:
        forecaster.observe(depth, pose, time_s)
        expected[pose.tobytes()] = np.where(forecaster.moving_mask, np.nan, depth), depth
    removed_count = 0
    for seed in range(4):
        episode = sample_episode(traffic_walk, Grid.lidar(), np.random.default_rng(seed), False)
        for frame in (*episode.past, *episode.targets):
            static_depth, depth = expected[frame.memory_from_isovist.tobytes()]
            np.testing.assert_array_equal(frame.truth, static_depth)
            removed_count += np.isnan(static_depth).sum() - np.isnan(depth).sum()
    assert removed_count > 100


def test_long_horizon_fraction_sets_the_time_to_the_target(traffic_walk):
    positions, times_s = traffic_walk.poses[:, :3, 3], traffic_walk.times_s
    for seed in range(20):
        episode = sample_episode(traffic_walk, Grid.lidar(), np.random.default_rng(seed), False, 1)
        newest, target = (
            np.linalg.norm(positions - frame.memory_from_isovist[:3, 3], axis=1).argmin()
            for frame in (episode.past[-1], episode.targets[0])
        )
        assert 1.3 <= times_s[target] - times_s[newest] < 3.0 + times_s[1]


def test_output_layers_and_vectors_use_adam_and_hidden_matrices_use_muon():
    network = Network(Design())
    names = {parameter: name for name, parameter in network.named_parameters()}
    muon, adam = (
        {names[p] for p in o.param_groups[0]["params"]} for o in build_optimizers(network, 0)
    )
    assert muon | adam == set(names.values()) and not muon & adam
    assert {"decoder.stem.weight", "temporal.layers.0.qkv_projection.1.weight"} <= muon
    assert {"decoder.head.weight", "map_completion.head.weight", "decoder.row_embedding"} <= adam
    assert not any(name.endswith("bias") for name in muon)


def test_run_does_not_resume_on_changed_data(dataset, tmp_path):
    changed = shutil.copytree(dataset.path, tmp_path / dataset.path.name)
    with pytest.raises(KeyboardInterrupt):
        run_training(dataset, tmp_path / "model", report=interrupt_at_step_8)
    manifest = json.loads((changed / "dataset.json").read_text())
    for shard in manifest["sources"][0]["shards"]:  # as a release without checksums stored it
        del shard["crc32"]
    (changed / "dataset.json").write_text(json.dumps(manifest))
    depth_path = next(changed.glob("shards/*/depth.npy"))
    np.save(depth_path, 2 * np.load(depth_path))
    with pytest.raises(InputError, match="unfinished run with other data"):
        run_training(Dataset(changed), tmp_path / "model")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_file_accepts_common_encodings(tmp_path, encoding):
    text = "# réglages\r\nsteps: 1e3  \r\nlearning_rate: 3e-4\r\nminutes: 2\r\nmodel:\r\n"
    (tmp_path / "s.yaml").write_bytes(text.encode(encoding))
    expected = TrainingSettings(steps=1000, learning_rate=3e-4, minutes=2.0)
    assert read_settings(tmp_path / "s.yaml", TrainingSettings()) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("step: 5", "unknown setting 'step'; valid names are steps"),
        ("steps: 1.5", "steps must be a valid integer"),
        ("steps: .nan", "steps must be a finite number"),
        ("learning_rate: 0,001", "learning_rate must be a valid number"),
        ("batch: 0", "batch must be greater than or equal to 1"),
        ("steps: 1\nsteps: 2", "duplicate key"),
        ("context: own", "'rollout', 'teacher' or 'noise'"),
        ("steps = 5", "name: value"),
        ("model: {residual: maybe}", "residual must be a valid boolean"),
        ("model: {patch: [1]}", "patch.1 is missing"),
        ("model: {widths: [100000]}", "widths.0 must be less than or equal to 512"),
    ],
)
def test_invalid_setting_is_named_in_the_error(tmp_path, text, cause):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        Design().replace(**read_settings(tmp_path / "s.yaml", TrainingSettings()).model)
