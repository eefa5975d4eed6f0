"""The layer of predicted tracks, against ray casting."""

import numpy as np
import pytest
from box_world import CAR, GRID, Box, cast_rays

from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.tracking import Track, render_tracks


def make_track(box, sigma=0.1):
    size, velocity = np.array(box.size), np.append(box.velocity, 0)
    segments = np.array([[-size / 2, size / 2]])
    return Track(0, box.get_center(0), velocity, size, 0.0, sigma**2 * np.eye(6), segments)


@pytest.mark.parametrize("heading", [0.0, 1.0, -2.4])  # the last puts the box across column 0
@pytest.mark.parametrize("height", [1.0, 3.0])
def test_depth_equals_ray_casting_of_the_displaced_box(heading, height):
    car, pose = Box((2, 6), CAR, (3, -0.5)), make_level_pose(1, 0, height, heading)
    depth, lower, upper = render_tracks(GRID, [make_track(car)], pose, 1.5)
    expected = cast_rays([car], pose, 1.5, GRID.directions)
    assert np.isfinite(expected).sum() > 1000
    assert (~np.isclose(depth, expected, atol=1e-3)).sum() <= 2  # rays that graze an edge
    assert (lower <= depth).all() and (depth <= upper).all()


def test_interval_widens_with_covariance_and_horizon():
    car, pose = Box((10, 0), CAR), make_level_pose(0, 0, 1)
    layers = [
        render_tracks(GRID, [make_track(car, sigma)], pose, horizon_s)
        for sigma, horizon_s in [(0.05, 0.1), (0.3, 0.1), (0.3, 2.0)]
    ]
    assert (np.diff([layer.lower.min() for layer in layers]) < -0.3).all()
    assert np.isfinite(layers[0].upper).any() and np.isinf(layers[2].upper).all()


def test_track_predicted_on_the_sensor_leaves_the_other_side_visible():
    car = Box((6, 0.2), CAR, (-6, 0))
    depth, lower, _ = render_tracks(GRID, [make_track(car)], make_level_pose(0, 0, 1), 1.0)
    assert 0 < lower.min() < depth.min() < 0.5
    assert np.isinf(lower).mean() >= 0.5


def test_prediction_moves_the_track_and_grows_its_covariance():
    track = make_track(Box((1, 2), CAR, (3, -1)))
    predicted = track.predict(2.0)
    np.testing.assert_allclose(predicted.position, (7, 0, 0.75))
    np.testing.assert_allclose(predicted.covariance, track.predict(0.5).predict(1.5).covariance)
    assert (np.diag(predicted.covariance)[:3] > np.diag(track.covariance)[:3]).all()
