import numpy as np
import pytest
from scipy.integrate import quad

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.measures import UNITS, compute_measures, compute_surprise

GRID = Grid()
FINE_GRID = Grid(256, 1024)


def cast_box(grid, low, high):
    """Return the depth image inside a box around the origin."""
    rays = grid.directions.astype(float)
    with np.errstate(divide="ignore"):
        return np.abs(np.where(rays > 0, high, low) / rays).min(axis=-1)


def cast_canyon(grid, width, height):
    """Return the depth image in an infinite street along x, with walls `height` above the eye."""
    depth = cast_box(grid, (-np.inf, -width / 2, -1.6), (np.inf, width / 2, np.inf))
    return np.where(depth * grid.directions[..., 2] > height, np.inf, depth)


def assert_close(measures, **expected):
    assert {name: measures[name] for name in expected} == pytest.approx(expected, 0.02, 1e-3)


def test_measures_of_a_box_from_an_off_center_position():
    measures = compute_measures(GRID, cast_box(GRID, (-3, -4, -1.6), (9, 4, 2.4)))
    assert list(measures) == list(UNITS)
    assert_close(measures, observed=1, volume=12 * 8 * 4, sky_view=0, radial_min=1.6)
    assert_close(measures, area=96, perimeter=40, compactness=4 * np.pi * 96 / 40**2)
    assert_close(measures, drift=3, occlusivity=0, level_min=3)


def test_corridor_walls_at_a_grazing_angle_do_not_occlude():
    measures = compute_measures(FINE_GRID, cast_box(FINE_GRID, (-10, -1, -1.6), (30, 1, 1.4)))
    assert_close(measures, volume=40 * 2 * 3, area=80, perimeter=84, drift=10, occlusivity=0)
    assert_close(measures, radial_max=np.linalg.norm([30, 1, 1.6]), level_max=np.hypot(30, 1))


@pytest.mark.parametrize(("width", "height"), [(20, 10), (12, 20), (30, 6)])
def test_sky_view_of_a_street_canyon(width, height):
    grid = Grid(max_range=1e4)
    elevation = np.arctan2(height, width / 2)
    measures = compute_measures(grid, cast_canyon(grid, width, height))
    assert_close(measures, sky_view=1 - 2 * elevation / np.pi, sky_view_cos=np.cos(elevation))


def test_open_ground_is_clipped_at_max_range():
    grid = Grid(256, 128, max_range=20.0)
    measures = compute_measures(grid, cast_canyon(grid, np.inf, 0))
    cap = np.pi * 18.4**2 * (3 * 20 - 18.4) / 3
    mean = quad(lambda sine: min(20, 1.6 / sine), 0, 1, points=[0.08])[0] / 2 + 10
    assert_close(measures, volume=4 / 3 * np.pi * 20**3 - cap, radial_mean=mean, sky_view=1)
    assert_close(measures, area=400 * np.pi, compactness=1, drift=0, level_mean=20)


def test_occlusivity_is_the_length_of_occluding_edges():
    depth = np.full(FINE_GRID.shape, 20.0)
    depth[:, 100:300] = 5
    assert_close(compute_measures(FINE_GRID, depth), occlusivity=2 * 15)


def test_entropy_weighs_cells_by_solid_angle():
    grid = Grid(60, 128)
    depth = np.full(grid.shape, 5.5)
    assert compute_measures(grid, depth)["entropy"] == pytest.approx(0, abs=1e-9)
    depth[np.abs(grid.elevations) > np.pi / 6] = 9.5  # two thirds of the cells, half the sphere
    assert_close(compute_measures(grid, depth), entropy=1, radial_mean=7.5)


def test_unobserved_cells_count_as_neither_sky_nor_wall():
    depth = np.full(GRID.shape, 10.0)
    depth[np.abs(GRID.elevations) > np.radians(15)] = np.nan
    measures = compute_measures(GRID, depth)
    assert_close(measures, observed=np.sin(np.radians(14.06)), radial_mean=10, area=100 * np.pi)
    assert np.isnan([measures["volume"], measures["sky_view"]]).all()

    depth[:, :30] = np.nan
    assert np.isnan(compute_measures(GRID, depth)["area"])
    unobserved = compute_measures(GRID, np.full(GRID.shape, np.nan))
    assert unobserved.pop("observed") == 0
    assert np.isnan(list(unobserved.values())).all()


def test_eye_level_slice_interpolates_between_sparse_firings():
    grid = Grid.lidar()
    depth = np.full(grid.shape, np.nan)
    row = np.abs(grid.elevations - np.radians(1)).argmin()
    depth[row, ::3] = cast_box(grid, (-6, -4, -2), (6, 4, 2))[row, ::3]
    assert_close(compute_measures(grid, depth), area=96, perimeter=40)


def test_surprise_is_the_mean_log_ratio_over_observed_cells():
    depth = np.full(GRID.shape, 10.0)
    forecast = depth.copy()
    assert compute_surprise(GRID, depth, forecast) == 0
    forecast[:32] = np.inf
    assert compute_surprise(GRID, depth, forecast) == pytest.approx(np.log(10) / 2)
    depth[:32] = np.nan
    assert compute_surprise(GRID, depth, forecast) == 0
