"""Box scenes and simulated sensors for the map's tests."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import label
from scipy.spatial import ConvexHull

from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.mapping import FREE, OCCUPIED
from isovist_wm_ros.scenes import Scene
from isovist_wm_ros.scenes.extrusion import merge_meshes

LIDAR_GRID = Grid.lidar()


def make_box(x0, x1, y0, y1, bottom, top, far_top=None):
    """Return the mesh of a box whose top slopes from `top` at x0 to `far_top` at x1."""
    ends = [(x0, bottom), (x0, top), (x1, bottom), (x1, top if far_top is None else far_top)]
    corners = np.array([(x, y, z) for x, z in ends for y in (y0, y1)], float)
    return corners, ConvexHull(corners).simplices


def make_floor(x0=-300, x1=300, top=0, far_top=None):
    return make_box(x0, x1, -300, 300, -50, top, far_top)


def make_scene(*meshes):
    return Scene("test", *merge_meshes(meshes), thread_count=1)


FLOOR = make_floor()
WALL = make_box(10.05, 11, -30, 30, -5, 8)


def simulate_ideal_scan(scene, pose):
    return Grid(), scene.isovist(Grid(), pose)


@dataclass(frozen=True)
class Lidar:
    """A noisy sensor with fewer beams and firings than the grid has rows and columns."""

    beam_count: int
    min_elevation_deg: float
    max_elevation_deg: float
    has_rings: bool = True

    def __call__(self, scene, pose):
        rng = np.random.default_rng(np.abs(1000 * pose[:3, 3]).astype(int))
        bounds = np.radians([self.min_elevation_deg, self.max_elevation_deg])
        elevation, azimuth = np.meshgrid(
            np.linspace(*bounds, self.beam_count), np.linspace(-np.pi, np.pi, 700, endpoint=False)
        )
        if not self.has_rings:
            elevation = rng.uniform(*bounds, elevation.shape)
        horizontal = np.cos(elevation)
        components = [horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.sin(elevation)]
        rays = np.stack(components, axis=-1).reshape(-1, 3)
        ranges = scene.cast(pose[:3, 3], rays @ pose[:3, :3].T) + rng.normal(0, 0.015, len(rays))
        is_return = ranges < 100
        return LIDAR_GRID, LIDAR_GRID.from_points(rays[is_return] * ranges[is_return, None])


BEAMS_16, BEAMS_64 = Lidar(16, -15, 15), Lidar(64, -25, 20)
RANDOM_BEAMS = Lidar(32, -25, 35, has_rings=False)


def add_scan(observed, scene, sensor=BEAMS_64, position=(0.0, 0.0, 0.0), heading=0.3, height=1.6):
    """Update `observed` from a sensor at `height` above the base, and return the window."""
    world_from_base = make_level_pose(*position, heading)
    pose = world_from_base @ make_level_pose(0, 0, height)
    observed.update(*sensor(scene, pose), pose, position[2])
    return observed.get_window(world_from_base)


def drive_along_x(observed, scene, sensor, height, x_positions):
    """Add a scan at each of `x_positions`, and return the last window."""
    for x in x_positions:
        window = add_scan(observed, scene, sensor, (x, 0.0, 0.0), height=height)
    return window


def select_cells(window, x0, x1, y0, y1, layer="occupancy"):
    """Return the rectangle of `layer` whose cell centers are within the bounds."""
    centers = window.get_cell_centers()
    x, y = centers[0, :, 0], centers[:, 0, 1]
    return getattr(window, layer)[np.ix_((y > y0) & (y < y1), (x > x0) & (x < x1))]


def count_occupied(window, *bounds):
    return int(np.sum(select_cells(window, *bounds) == OCCUPIED))


def has_path_along_x(window, *bounds, is_unknown_passable=False):
    """Return whether passable cells connect the two ends of a rectangle along x."""
    cells = select_cells(window, *bounds)
    labels = label(cells != OCCUPIED if is_unknown_passable else cells == FREE)[0]
    return bool(np.intersect1d(labels[:, 0], labels[:, -1]).any())
