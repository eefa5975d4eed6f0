"""Inputs of the golden tests, and the outputs that they compare.

The scene is ray cast here, so the inputs do not depend on the package. Only documented names are
used, so the same code runs against the release that recorded the expected values.
"""

import re
import subprocess
import sys

import numpy as np

from isovist_wm_ros.model import Forecaster

COMMANDS = (
    "dataset",
    "demo",
    "download",
    "evaluate",
    "info",
    "measure",
    "navigate",
    "probe",
    "train",
)
DATASET_OPTIONS = (
    *("procedural:3", "procedural:4", "--plain", "--walks", "2"),
    *("--frames", "14", "--split", "train", "--workers", "1"),
)
TRAINING_OPTIONS = ("--device", "cpu", "--workers", "0")
QUERY_POINTS = np.random.default_rng(0).uniform(-70, 70, (200, 2))
_SAMPLE_COUNT = 1500  # cells of each image that are compared

# (box, minimum or maximum, xyz): the ground, four blocks at a crossroads, a kiosk and a canopy.
_BOXES = np.array(
    [
        [[-500, -500, -1], [500, 500, 0]],
        [[7, 7, 0], [60, 60, 24]],
        [[7, -60, 0], [60, -7, 20]],
        [[-60, 7, 0], [-7, 60, 16]],
        [[-60, -60, 0], [-7, -7, 12]],
        [[-16, 3, 0], [-13, 5, 2.5]],
        [[-28, -7, 3], [-22, -3, 3.3]],
    ],
    float,
)


def make_pose(x, y, heading=0.0):
    cos, sin = np.cos(heading), np.sin(heading)
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, 1.6], [0, 0, 0, 1]])


FIRST_PATH = np.array([make_pose(x, 0.3 + 0.01 * x, 0.01) for x in np.arange(-42, -2, 3.3)])
FIRST_TARGETS = np.array([make_pose(0.5, 0.2), make_pose(2, 4, 0.9), make_pose(2, 22, 1.5)])
SECOND_PATH = np.array([make_pose(0.4, y, 1.55) for y in np.arange(-30, -12, 4.1)])
SECOND_TARGETS = np.array([make_pose(0.4, -5, 1.6), make_pose(-9, 0.5, 3.0)])


def cast_depth(grid, pose):
    """Return the depth image at `pose`. A fine grid gets the beam gaps of a LiDAR."""
    directions = (grid.directions @ pose[:3, :3].T)[:, :, None, None]
    distances = (_BOXES - pose[:3, 3]) / directions
    entry, leave = distances.min(axis=3).max(axis=3), distances.max(axis=3).min(axis=3)
    depth = np.where((entry < leave) & (entry > 0), entry, np.inf).min(axis=2).astype(np.float32)
    if grid.cols > 128:
        depth[1::3] = depth[:24] = depth[:, 3::4] = np.nan
    return depth


def observe_path(forecaster, poses):
    for pose in poses:
        forecaster.observe(cast_depth(forecaster.grid, pose), pose)


def read_outputs(forecaster, targets):
    images = np.array(forecaster.forecast(targets)).reshape(3, len(targets), -1)
    cells = np.random.default_rng(0).permutation(images.shape[2])[:_SAMPLE_COUNT]
    return {
        "forecast": images[..., cells],
        "latent": forecaster.latent,
        "occupancy": forecaster.occupancy(QUERY_POINTS),
    }


def run_model(name):
    """Return the outputs on a first path, and on a second path that crosses it."""
    forecaster = Forecaster.load(name, "cpu")
    observe_path(forecaster, FIRST_PATH)
    first = read_outputs(forecaster, FIRST_TARGETS)
    forecaster.reset(keep_map=True)
    observe_path(forecaster, SECOND_PATH)
    second = read_outputs(forecaster, SECOND_TARGETS)
    return first | {f"revisit_{key}": value for key, value in second.items()}


def make_command(*arguments):
    return [sys.executable, "-m", "isovist_wm_ros.cli.main", *map(str, arguments)]


def run_command(*arguments):
    return subprocess.run(make_command(*arguments), check=True, stdout=subprocess.PIPE, text=True)


def list_flags(command):
    return sorted(set(re.findall(r"--[a-z][a-z-]*", run_command(command, "--help").stdout)))
