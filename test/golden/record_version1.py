"""Record `version1.tar.xz` with the code of commit 599e6e6.

PYTHONPATH=CHECKOUT_OF_599e6e6 python test/golden/record_version1.py
"""

import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import scenarios

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.mapping import MapSettings, ObservedMap
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.model.checkpoint import Checkpoint
from isovist_wm_ros.model.design import Design

SCHEDULE = (
    "steps: 24\nbatch: 2\nround_batches: 2\nvalidation_samples: 4\nvalidations: 6\n"
    "learning_rate: 0.03\n"
)
DESIGN = "widths: [8, 8], plan_widths: [8, 8], token_width: 8"
CONFIGS = {
    "surfaces": SCHEDULE + f"model: {{{DESIGN}}}",
    "points": SCHEDULE + f"model: {{{DESIGN}, geometry: points, patch: [2, 2], block: [1, 2], "
    "burst: 3, doubt_of_no_return: 3}",
    "fine_tuned": SCHEDULE + "seed: 1",
}


def interrupt_command(directory, pattern, *arguments):
    """Kill the command as soon as a path in `directory` matches `pattern`."""
    with subprocess.Popen(scenarios.make_command(*arguments)) as process:
        while process.poll() is None and not any(directory.glob(pattern)):
            time.sleep(0.002)
        process.kill()


def record_datasets(directory):
    Checkpoint(Design(Grid(16, 32)), {}, {}).save(directory / "grid")
    options = ("dataset", *scenarios.DATASET_OPTIONS, "--grid", directory / "grid", "--out")
    scenarios.run_command(*options, directory / "dataset")
    interrupt_command(directory, "unfinished/*/shards/0*", *options, directory / "unfinished")
    (directory / "grid").unlink()


def record_training(directory, name):
    config = directory / f"{name}.yaml"
    config.write_text(CONFIGS[name])
    options = ["train", directory / "dataset", "--config", config, *scenarios.TRAINING_OPTIONS]
    options += ["--from", directory / "surfaces"] if name == "fine_tuned" else []
    scenarios.run_command(*options, "--out", directory / name)
    unfinished = directory / f"unfinished_{name}"
    interrupt_command(directory, f"{unfinished.name}.state", *options, "--out", unfinished)


def record_map(directory):
    forecaster, observed = (
        Forecaster.load(directory / "surfaces"),
        ObservedMap(MapSettings(size=30)),
    )
    scenarios.observe_path(forecaster, scenarios.FIRST_PATH[:6])
    grid = Forecaster.load("lidar").grid
    for pose in scenarios.FIRST_PATH[:6]:
        observed.update(grid, scenarios.cast_depth(grid, pose), pose, 0.0)
    forecaster.save_map(directory / "crossroads.map", observed)
    base_pose = scenarios.FIRST_PATH[5].copy()
    base_pose[2, 3] = 0
    window = observed.window(base_pose)
    np.savez(
        directory / "crossroads.npz",
        observed_occupancy=window.occupancy,
        observed_clearance=window.clearance,
        **scenarios.read_outputs(forecaster, scenarios.FIRST_TARGETS),
    )


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        record_datasets(directory)
        for model in CONFIGS:
            record_training(directory, model)
        for model in ("city", "lidar", directory / "surfaces", directory / "points"):
            np.savez(directory / f"{Path(model).name}.npz", **scenarios.run_model(model))
        record_map(directory)
        flags = {command: scenarios.list_flags(command) for command in scenarios.COMMANDS}
        (directory / "flags.json").write_text(json.dumps(flags))
        shutil.make_archive(str(Path(__file__).with_name("version1")), "xztar", directory)


if __name__ == "__main__":
    main()
