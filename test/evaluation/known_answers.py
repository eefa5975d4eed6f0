"""A town and a forecaster whose scores are known in advance."""

from types import SimpleNamespace

import numpy as np
import shapely

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.scenes import Building, Streets, build_city_scene


def build_grid_town(name="town", block_count=6, block_size_m=50.0):
    corners = [
        (i * block_size_m, j * block_size_m)
        for i in range(-1, block_count + 1)
        for j in range(-1, block_count + 1)
    ]
    buildings = [
        Building(shapely.box(x + 7, y + 7, x + block_size_m - 7, y + block_size_m - 7), 20.0)
        for x, y in corners
    ]
    index = np.arange((block_count + 1) ** 2).reshape(block_count + 1, -1)
    nodes = np.column_stack([block_size_m * np.argwhere(index >= 0), np.zeros(index.size)])
    edges = np.vstack(
        [np.column_stack([rows[:-1].ravel(), rows[1:].ravel()]) for rows in (index, index.T)]
    )
    return build_city_scene(
        name, buildings, Streets(nodes, edges, np.full(len(edges), "residential"))
    )


class OracleForecaster:
    """Forecasts the true depth minus `bias` meters, with bounds of ± `margin` meters."""

    grid = Grid()
    use_keyframes = use_latent_map = True

    def __init__(self, scene, bias=0.0, margin=1.0):
        self.scene, self.bias, self.margin = scene, bias, margin
        self.occupancy = self.predict_occupancy
        self.reset()

    def reset(self, keep_map=False):
        self.previous_poses = self.previous_poses + self.observed_poses if keep_map else []
        self.observed_poses = []

    def observe(self, depth, pose):
        self.observed_poses.append(pose)

    def forecast(self, poses):
        truth = np.array([self.scene.isovist(self.grid, pose) for pose in poses])
        depth = np.minimum(truth, 100) - self.compute_bias(poses)
        return SimpleNamespace(depth=depth, lower=depth - self.margin, upper=depth + self.margin)

    def compute_bias(self, poses):
        return self.bias

    def predict_occupancy(self, xy):
        return self.scene.is_solid(np.column_stack([xy, np.ones(len(xy))])).astype(float)
