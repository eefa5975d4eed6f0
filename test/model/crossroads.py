"""A crossroads of four blocks, and small untrained models to observe it with."""

import numpy as np
import shapely
import torch

from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.network import Network
from isovist_wm_ros.scenes import Building, build_city_scene

SMALL_DESIGN = {"widths": (8, 8), "plan_widths": (8, 8), "token_width": 16}


def make_crossroads(*extra):
    blocks = [
        Building(
            shapely.box(
                min(7 * x, 60 * x), min(7 * y, 60 * y), max(7 * x, 60 * x), max(7 * y, 60 * y)
            ),
            18.0 + 4 * x + 2 * y,
        )
        for x in (-1, 1)
        for y in (-1, 1)
    ]
    return build_city_scene("crossroads", [*blocks, *extra], None)


def make_eastward_poses(*xs, y=0.3, z=1.6):
    return np.array([make_level_pose(x, y, z) for x in xs])


def make_northward_poses(*ys):
    return np.array([make_level_pose(0.4, y, 1.6, np.pi / 2) for y in ys])


def make_forecaster(seed=0, device="cpu", grid=None, **design):
    torch.manual_seed(seed)
    return Forecaster(Network(Design(grid=grid or Grid(32, 64), **SMALL_DESIGN | design)), device)


def observe_path(forecaster, scene, poses):
    for pose in poses:
        forecaster.observe(scene.isovist(forecaster.grid, pose), pose)
    return forecaster


def compute_mae(forecaster, scene, poses):
    """Return the mean absolute error at the last pose, by the city protocol."""
    truth = scene.isovist(forecaster.grid, poses[-1])
    return np.abs(forecaster.forecast(poses).depth[-1].clip(max=100) - truth.clip(max=100)).mean()
