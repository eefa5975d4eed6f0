"""The procedural office style."""

import numpy as np
import pytest
from scipy.ndimage import binary_erosion, label

from isovist_wm_ros.scenes import load_scene
from isovist_wm_ros.scenes.free_space import UP
from isovist_wm_ros.scenes.routes import find_walkable_streets

CELL_SIZE_M = 0.025


@pytest.mark.parametrize("seed", range(4))
def test_office_is_closed_and_its_thin_walls_have_doorways_to_every_room(seed):
    scene = load_scene(f"procedural:{seed}:office")
    minimum, maximum = scene.bounds[:, :2] + [[0.4], [-0.4]]  # inside the outer wall
    axes = [np.arange(minimum[axis] + 0.01, maximum[axis], CELL_SIZE_M) for axis in (0, 1)]
    points = np.stack(np.meshgrid(*axes, [1.0]), axis=-1)[:, :, 0]
    is_wall = scene.is_solid(points)
    assert is_wall.any()
    assert not binary_erosion(is_wall, np.ones((8, 8))).any()  # no wall is 0.2 m thick
    is_passable = binary_erosion(~is_wall, iterations=round(0.4 / CELL_SIZE_M))
    assert label(is_passable)[1] == 1

    nodes = find_walkable_streets(scene).nodes
    np.testing.assert_allclose(nodes[:, 2], 0, atol=1e-3)
    directions = np.random.default_rng(0).normal(size=nodes.shape)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    assert np.isfinite(scene.cast(nodes + UP, directions)).all()
