"""A world model that is fed by a 16-beam LiDAR among boxes on a flat floor."""

from functools import cache

import numpy as np

from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.isovist.scan_conversion import ScanConverter
from isovist_wm_ros.mapping import MapSettings
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.planning.settings import PlanningSettings
from isovist_wm_ros.runtime.world_model import WorldModel
from isovist_wm_ros.tracking import Track

BEAMS = Grid(16, 900, row_edges=np.radians(np.linspace(16, -16, 17))).directions.reshape(-1, 3)


def make_box(x, y, z=(0, 2.5)):
    """Return the (2, 3) corners of a box from its intervals."""
    return np.array([x, y, z], float).T


def make_track(xy, velocity, size=(0.6, 0.6)):
    yaw = float(np.arctan2(velocity[1], velocity[0]))
    vectors = (np.append(v, z) for v, z in ((xy, 0.9), (velocity, 0.0), (size, 1.8)))
    return Track(0, *vectors, yaw, np.eye(6), np.empty((0, 2, 3)))


@cache
def load_forecaster():
    return Forecaster.load("lidar", "cpu")


class BoxScene:
    """The robot drives along the scene's x axis, which has `heading` in the odometry frame."""

    def __init__(self, *boxes, heading=0.0, sensor_height=0.7, beams=BEAMS, **settings):
        self.boxes = [make_box((-99, 99), (-99, 99), (-1, 0)), *boxes]
        self.odom_from_scene = make_level_pose(0.03, 0.07, 0, heading)
        self.world_model = WorldModel(
            load_forecaster(), MapSettings(size=40), None, PlanningSettings(**settings)
        )
        self.sensor_height, self.beams, self.time_s = sensor_height, beams, 0.0
        self._converter = ScanConverter(load_forecaster().grid)

    def make_frame(self, x, period_s=0.1, extra_boxes=()):
        self.time_s += period_s
        origin = np.array([x, 0, self.sensor_height])
        slabs = (np.array([*self.boxes, *extra_boxes])[:, :, None] - origin) / self.beams
        entries, exits = slabs.min(axis=1).max(axis=2), slabs.max(axis=1).min(axis=2)
        ranges = np.where((entries > 0) & (entries < exits), entries, np.inf).min(axis=0)
        points = self.beams[ranges < 90] * ranges[ranges < 90, None]
        sensor, base = (self.odom_from_scene @ make_level_pose(x, 0, z) for z in (origin[2], 0))
        depth = self._converter.convert(points, np.eye(3))
        return IsovistFrame(round(self.time_s * 1e9), "odom", sensor, base, depth)

    def observe(self, x, period_s=0.1, extra_boxes=()):
        self.world_model.observe(self.make_frame(x, period_s, extra_boxes))
        self.world_model.update_map()
        return self

    def drive_to(self, x):
        """Drive the last 6 m at 1 m/s, so that the blind ring has been seen."""
        for position in np.linspace(x - 6, x, 13):
            self.observe(position, period_s=0.5)
        return self

    def recommend_speed(self, tracks=None):
        return self.world_model.recommend_speed(self.time_s, tracks)
