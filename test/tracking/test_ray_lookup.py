"""The search for points beside a ray, and the refinement of an image, without a network."""

import numpy as np
import pytest
from box_world import GRID, GROUND, cast_rays

from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.isovist.frames import Forecast
from isovist_wm_ros.model.keyframes import MemoryFrame
from isovist_wm_ros.model.ray_lookup import RayLookup
from isovist_wm_ros.model.ray_neighbors import find_neighbors

EMPTY_FRAME = MemoryFrame(np.eye(4), np.full(GRID.shape, np.nan, np.float32))


def refine_image(depth, directions, frame=EMPTY_FRAME, points=None):
    images = Forecast(depth, 0.99 * depth, 1.01 * depth)
    return RayLookup(GRID, directions.astype(np.float32)).refine(
        images, [(frame, points)], np.eye(4)
    )


def test_neighbors_match_an_exhaustive_search_across_the_azimuth_seam():
    rng = np.random.default_rng(0)
    azimuths = (rng.permutation(4320) + 0.5) / 12  # one item in each bin
    items = np.array([rng.uniform(89, 91, 4320), azimuths, rng.random(4320) > 0.1], np.float32)
    points, rays = items[:, :3500].copy(), items[:, 3500:].copy()
    rays[2] = 1
    for ray, neighbors in zip(rays.T, find_neighbors(points, rays), strict=True):
        for index, neighbor in enumerate(neighbors):
            is_candidate = (points[0] // 0.25 == ray[0] // 0.25 + index % 3 - 1) & (points[2] > 0)
            gaps = (ray[1] - points[1]) * (1 if index < 3 else -1) % 360
            expected = np.where(is_candidate, gaps, np.inf).argmin() if is_candidate.any() else -1
            assert neighbor == expected


def test_distant_ground_is_interpolated_between_rows():
    pose, rng = make_level_pose(0, 0, 1), np.random.default_rng(0)
    xy = rng.uniform(5, 50, 2000) * np.exp(2j * np.pi * rng.random(2000))
    targets = np.column_stack([xy.real, xy.imag, -np.ones(2000)])
    depth = refine_image(cast_rays([GROUND], pose, 0, GRID.directions), targets).depth
    np.testing.assert_allclose(depth, np.linalg.norm(targets, axis=1), rtol=0.005)


@pytest.mark.parametrize("forecast_m", [20.0, np.inf])
def test_points_do_not_override_a_certain_forecast_in_other_directions(forecast_m):
    points = np.tile(np.float32([5, 0, 0.001]), (10, 1))
    frame = MemoryFrame(np.eye(4), GRID.from_points(points))
    directions = np.array([[5, 0, 0.001], [5, 0.5, 0.001], [5, 0, 0.2]])
    forecast = refine_image(np.full(GRID.shape, forecast_m, np.float32), directions, frame, points)
    assert forecast.depth == pytest.approx([5, forecast_m, forecast_m])
    assert (forecast.lower <= forecast.depth).all() and (forecast.depth <= forecast.upper).all()


@pytest.mark.parametrize(
    ("point_m", "forecast_m", "baseline_m", "expected_m"),
    [(20, 5, 0, 20), (20, 5, 2, 5), (5, 20, 2, 5)],
)
def test_points_behind_the_forecast_count_only_without_parallax(
    point_m, forecast_m, baseline_m, expected_m
):
    points = np.tile(np.float32([point_m, -baseline_m, 0.001]), (10, 1))
    frame = MemoryFrame(make_level_pose(0, baseline_m, 0), GRID.from_points(points))
    depth = np.full(GRID.shape, forecast_m, np.float32)
    forecast = refine_image(depth, np.array([[point_m, 0, 0.001]]), frame, points)
    assert forecast.depth == pytest.approx([expected_m])


def test_points_of_moving_objects_are_ignored():
    points = np.tile(np.float32([5, 0, 0.001]), (10, 1))
    forecast = refine_image(np.full(GRID.shape, 20, np.float32), points[:1], EMPTY_FRAME, points)
    assert forecast.depth == pytest.approx([20])
