"""Scores of candidate paths, from the local map and the tracks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.mapping import UNKNOWN
from isovist_wm_ros.planning.information_gain import estimate_information_gains
from isovist_wm_ros.planning.local_map import LocalMap
from isovist_wm_ros.planning.obstacles import compute_track_intervals, find_contacts
from isovist_wm_ros.planning.paths import PosePath, transform_xy
from isovist_wm_ros.planning.settings import PlanningSettings
from isovist_wm_ros.tracking import Track

VIEWPOINT_COUNT = 3  # per path, for the information gain
TRACK_HORIZON_S = 10.0  # a constant velocity predicts nothing beyond this
TIMING_TOLERANCE_S = 1.0  # of the robot's arrival at a point
_MAX_SAMPLE_COUNT = 2500


class PathScore(NamedTuple):
    clearance_m: float  # minimum distance to an observed obstacle; +inf if there is none
    unobserved_fraction: float  # of the path's length
    collision_distance_m: float  # along the path to the first contact; +inf if there is none
    information_gain_m2: float


def score_paths(
    settings: PlanningSettings,
    paths: Sequence[tuple[PosePath, Pose]],
    local_map: LocalMap,
    tracks: Sequence[Track],
    speed: float,
) -> list[PathScore]:
    """Return the scores of `paths`, each with its `world_from_path`, if started now at `speed`.

    The information gain is that of the part before the first observed obstacle.
    """
    if not paths:
        return []
    window, radius = local_map.window, settings.robot_radius
    sampled_paths = [_sample_path(*item, window.resolution) for item in paths]
    distances, xy = (np.concatenate(column) for column in zip(*sampled_paths, strict=True))
    obstacle_distances = local_map.obstacle_tree.query(xy)[0]
    is_unknown = window.get_occupancy(xy) == UNKNOWN

    is_crossed = np.zeros(len(xy), bool)
    is_predictable = distances < speed * TRACK_HORIZON_S
    entry_times, exit_times = compute_track_intervals(tracks, xy[is_predictable], radius)
    times = distances[is_predictable] / speed
    is_crossed[is_predictable] = (
        (entry_times <= times + TIMING_TOLERANCE_S) & (exit_times >= times - TIMING_TOLERANCE_S)
    ).any(axis=0)

    scores, viewpoints, start = [], [], 0
    fractions = np.arange(1, VIEWPOINT_COUNT + 1) / VIEWPOINT_COUNT
    for path_distances, path_xy in sampled_paths:
        samples = slice(start, start := start + len(path_xy))
        is_blocked = find_contacts(obstacle_distances[samples], radius)
        last_free = max(int(is_blocked.argmax()) - 1, 0) if is_blocked.any() else len(path_xy) - 1
        viewpoints.append(path_xy[(fractions * last_free).astype(int)])
        clearance_m = obstacle_distances[samples].min() - window.resolution / np.sqrt(2)
        collision_m = path_distances[is_blocked | is_crossed[samples]].min(initial=np.inf)
        lengths = path_distances[1:] - path_distances[:-1] + 1e-9  # a single pose has none
        unobserved_fraction = lengths[is_unknown[samples][1:]].sum() / lengths.sum()
        scores.append((max(clearance_m, 0.0), unobserved_fraction, collision_m))
    gains = estimate_information_gains(local_map, np.array(viewpoints), settings.gain_range)
    return [PathScore(*row) for row in np.column_stack([scores, gains]).tolist()]


def _sample_path(
    path: PosePath, world_from_path: Pose, spacing_m: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) arc lengths and (N, 2) world positions of samples that include both ends.

    After _MAX_SAMPLE_COUNT samples, which lead far beyond the map, as many cover the rest.
    """
    count = int(path.length / spacing_m) + 2
    distances = np.arange(min(count, _MAX_SAMPLE_COUNT)) * (path.length / (count - 1))
    if count > _MAX_SAMPLE_COUNT:
        distances = np.append(
            distances[:-1], np.linspace(distances[-1], path.length, len(distances))
        )
    return distances, transform_xy(path.interpolate_xy(distances), world_from_path)
