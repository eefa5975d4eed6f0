"""What the shipped weights achieve, on scenes that they were not trained on."""

from pathlib import Path

import numpy as np
import pytest
import shapely
from crossroads import (
    compute_mae,
    make_crossroads,
    make_eastward_poses,
    make_northward_poses,
    observe_path,
)

from isovist_wm_ros.evaluation.city.forecasts import evaluate_forecasts
from isovist_wm_ros.evaluation.city.occupancy import evaluate_occupancy
from isovist_wm_ros.evaluation.lidar.replay import evaluate_bag
from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.model.checkpoint import SHIPPED_MODELS, Checkpoint
from isovist_wm_ros.scenes import Building, load_scene

SCENE = make_crossroads()
APPROACH = make_eastward_poses(*range(-55, -19, 5))


@pytest.fixture(params=SHIPPED_MODELS)
def shipped(request):
    return Forecaster.load(request.param)


@pytest.fixture
def city():
    return Forecaster.load("city")


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_model_is_small_and_was_not_trained_on_test_data(name):
    assert (Path(__file__).parents[2] / "models" / f"{name}.safetensors").stat().st_size < 10**7
    data, stage = [], Checkpoint.load(name).provenance
    while stage:
        data, stage = data + stage["data"], stage["started_from"]
    for source in (source for dataset in data for source in dataset["sources"]):
        assert source.startswith("procedural:") or source.split("/")[0] in {
            *("boston", "edinburgh", "munich", "porto", "tokyo", "parking_garage", "worlds"),
            *(["manhattan"] if "midtown" in source else []),
            *(["paris"] if source.endswith("48.85,2.330,48.879") else []),
        }


def test_city_outperforms_reprojection_with_interval_coverage(city):
    scenes = [load_scene(f"procedural:{seed}", plain=True) for seed in (0, 1, 2)]
    scores = evaluate_forecasts(city, scenes, walks=12, future=4)
    for horizon in scores["horizons"]:
        assert horizon["model"]["mae"] < 0.6 * horizon["reprojection"]["mae"]
        assert horizon["interval"]["coverage"] > 0.8


def test_lidar_beats_pooling_on_real_scans(shared_data):
    scores = evaluate_bag(shared_data / "lidar/livox_mid100_keyframes", Forecaster.load("lidar"))
    assert scores["model"]["mae"] < min(scores["pooled"]["mae"], scores["reprojection"]["mae"])


@pytest.mark.parametrize(
    "move", [(0.1, 0, 0, 0), (0, 4, 0, 0), (-8, 0, 0, 0), (0, 0, 0, 2.0), (3, 0, 0.5, 0)]
)
@pytest.mark.parametrize("frames", [1, 8])
def test_any_move_from_any_history_keeps_a_seen_wall_in_place(shipped, move, frames):
    observe_path(shipped, SCENE, APPROACH[-frames:])
    pose = APPROACH[-1] @ make_level_pose(*move)
    truth, forecast = SCENE.isovist(shipped.grid, pose), shipped.forecast(pose[None])
    wall = (truth < 12) & (shipped.grid.elevations[:, None] > 0)
    assert np.median(np.abs(forecast.depth[0][wall] - truth[wall])) < 0.1


def test_interval_is_narrow_on_an_observed_wall_and_wide_around_the_corner(city):
    forecast = observe_path(city, SCENE, APPROACH).forecast(make_eastward_poses(-15, -10, -5, 0))
    width = forecast.upper[3, 31].clip(max=100) - forecast.lower[3, 31]
    assert width[8] < 0.5 and width[32] > 10  # back along the street, and down the side street


@pytest.mark.parametrize("drift", [(0, 0, 0, 0), (1.5, -2, 0, 0.02)])
def test_earlier_walk_halves_the_error_in_the_side_street(city, drift):
    path = make_eastward_poses(-15, -10, -5, 0)
    error_without_map = compute_mae(observe_path(city, SCENE, APPROACH), SCENE, path)
    city.reset()
    for pose in make_northward_poses(*range(-40, 41, 5)):
        city.observe(SCENE.isovist(city.grid, pose), make_level_pose(*drift) @ pose)
    city.reset(keep_map=True)
    assert compute_mae(observe_path(city, SCENE, APPROACH), SCENE, path) < 0.5 * error_without_map


def test_forecast_omits_obstacle_removed_since_previous_visit(shipped):
    parked = make_crossroads(Building(shapely.box(-14, 3, -9, 5), 2.5))
    observe_path(shipped, parked, make_eastward_poses(*range(-55, 1, 5))).reset(keep_map=True)
    pose = make_eastward_poses(-15)
    depth = observe_path(shipped, SCENE, APPROACH).forecast(pose).depth[0]
    empty, van = (scene.isovist(shipped.grid, pose[0]) for scene in (SCENE, parked))
    was_van = van < empty - 1
    assert np.mean(depth[was_van] < van[was_van] + 0.5) < 0.02


def test_occupancy_is_low_on_streets_and_high_in_hidden_blocks(city):
    observe_path(city, SCENE, APPROACH)
    street, hidden = city.occupancy([[-25, 0], [-5, 2]]), city.occupancy([[-30, 11], [-20, -11]])
    assert street.max() < 0.05 and hidden.min() > 0.8


def test_lidar_ranks_unobserved_buildings_above_open_space(shared_data):
    scene = load_scene(str(shared_data / "cities/moscow/chistye_prudy.osm.pbf"), plain=True)
    assert evaluate_occupancy(Forecaster.load("lidar"), [scene], 24)["auc"] > 0.83


def test_lidar_predicts_no_building_behind_the_walls_of_a_hall():
    scenes = [load_scene(f"procedural:{seed}:hall", plain=True) for seed in range(3)]
    assert evaluate_occupancy(Forecaster.load("lidar"), scenes, 6)["calibration_error"] < 0.05
