"""Analytic scenes of static and moving boxes, scanned on the LiDAR grid."""

from dataclasses import dataclass

import numpy as np

from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.simulation.primitives import OPAQUE, intersect_rays, make_primitives

GRID = Grid.lidar()
PERSON, CAR, BUS = (0.4, 0.5, 1.75), (4.4, 1.8, 1.5), (12.0, 2.5, 3.0)


@dataclass(frozen=True)
class Box:
    """Stands at `xy` until `start_s`, then moves at `velocity` until `stop_s`."""

    xy: tuple[float, float]
    size: tuple[float, float, float]
    velocity: tuple[float, float] = (0.0, 0.0)
    bottom: float = 0.0
    start_s: float = 0.0
    stop_s: float = np.inf
    density: float = OPAQUE

    def get_center(self, time_s):
        duration_s = np.clip(time_s, self.start_s, self.stop_s) - self.start_s
        xy = np.add(self.xy, np.multiply(duration_s, self.velocity))
        return np.append(xy, self.bottom + self.size[2] / 2)


GROUND = Box((0, 0), (400, 400, 1), bottom=-1)


def make_room(half_length=12.0, half_width=8.0):
    """Return four walls, a floor and a ceiling at 2.5 m."""
    return [
        GROUND,
        Box((0, 0), (400, 400, 1), bottom=2.5),
        *(Box((side * (half_length + 0.5), 0), (1, 400, 3)) for side in (-1, 1)),
        *(Box((0, side * (half_width + 0.5)), (400, 1, 3)) for side in (-1, 1)),
    ]


def make_street():
    """Return a street with facades, side streets, parked cars, poles and porous hedges."""
    boxes = [GROUND]
    for x in range(-60, 90, 30):
        for side in (-1, 1):
            boxes.append(Box((x, 18 * side), (24, 12, 9)))
            boxes += [Box((x + offset, 7 * side), CAR) for offset in (0, 5.5, 11)]
            boxes.append(Box((x + 16, 9 * side), (0.15, 0.15, 4)))
            boxes.append(Box((x + 21, 9 * side), (7, 1.5, 1.8), density=2.0))
    return boxes


def cast_rays(boxes, pose, time_s, directions, seed=0):
    """Return the (N,) ranges along `directions` in the frame of `pose`; +inf beyond 100 m."""
    primitives = make_primitives(
        tuple(np.transpose([box.get_center(time_s) for box in boxes])),
        tuple(np.transpose([box.size for box in boxes]) / 2),
        density=[box.density for box in boxes],
    )
    rays = (directions.reshape(-1, 3) @ pose[:3, :3].T).astype(np.float32)
    ranges, intensities = np.full((2, len(rays)), np.inf, np.float32)
    intersect_rays(primitives, pose[:3, 3].copy(), 0 * rays, rays, ranges, intensities, seed)
    return np.where(ranges > 100, np.inf, ranges).reshape(directions.shape[:-1])


def select_rows(lowest_deg, highest_deg, beam_count):
    elevations = np.radians(np.linspace(lowest_deg, highest_deg, beam_count))
    return np.unique(np.abs(GRID.elevations[:, None] - elevations).argmin(axis=0))


BEAMS_16, BEAMS_64 = select_rows(-15, 15, 16), select_rows(-25, 15, 64)


def iter_scans(
    boxes, duration_s, speed=0.0, height=1.0, rows=BEAMS_64, period_s=0.1, turn_rate=0.0
):
    """Yield noisy depth, pose and time for a sensor that moves along +x from the origin."""
    rng = np.random.default_rng(0)
    for index in range(round(duration_s / period_s) + 1):
        time_s = index * period_s
        pose = make_level_pose(speed * time_s, 0, height, turn_rate * time_s)
        depth = np.full(GRID.shape, np.nan, np.float32)
        depth[rows] = cast_rays(boxes, pose, time_s, GRID.directions[rows], index)
        depth[rows] += 0.02 * rng.standard_normal((len(rows), GRID.cols), np.float32)
        yield depth, pose, time_s
