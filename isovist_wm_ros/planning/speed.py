"""The highest speed from which the robot stops before every hazard on its path.

Of all speeds that reach a point of the path before rest, the one that stops exactly there arrives
last. So a point is unsafe if a hazard can reach it within that stopping time, and the first unsafe
point gives a limit under which every speed is safe.
"""

import cmath
from collections.abc import Callable, Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from isovist_wm_ros.mapping import UNKNOWN
from isovist_wm_ros.planning.local_map import LocalMap
from isovist_wm_ros.planning.obstacles import compute_track_intervals, find_contacts
from isovist_wm_ros.planning.occlusion import PERSON_RADIUS_M, Occlusions
from isovist_wm_ros.planning.settings import PlanningSettings
from isovist_wm_ros.tracking import Track

SAMPLE_SPACING_M = 0.1
STOP_MARGIN_M = 0.2  # before an obstacle, whose position is known to about one cell
YIELD_TIME_S = 1.0  # the robot does not stop where a track arrives this soon afterward
HOLD_TIME_S = 0.45
TRACK_DEVIATION_M_S = 0.25  # from a track's constant velocity
_MAX_FOLLOWING_ANGLE_RAD = np.radians(45)

OcclusionFinder = Callable[[np.ndarray, float], Occlusions]  # of a path and a walking distance


class SpeedReason(Enum):
    MAX_SPEED = "maximum speed"
    PATH_END = "end of the path"
    OBSTACLE = "obstacle"
    UNOBSERVED = "unobserved ground"
    TRACK = "moving object"
    OCCLUSION = "hidden space"
    STALE = "no recent scan"


class SpeedRecommendation(NamedTuple):
    speed: float  # m/s
    reason: SpeedReason
    braking_xy: np.ndarray = np.empty((0, 2))  # (N, 2) path up to the stop, in the world frame
    hidden_xy: np.ndarray = np.empty((0, 2))  # (M, 2) positions that may hide a person


class SpeedHold:
    """Lets the speed fall at once, but rise only after HOLD_TIME_S.

    A person is briefly neither hidden nor tracked when they step into view, or their track is lost.
    """

    def __init__(self) -> None:
        self._recent: dict[float, SpeedRecommendation] = {}

    def filter_speed(self, time_s: float, latest: SpeedRecommendation) -> SpeedRecommendation:
        """Return `latest`, with the lowest recent speed and its reason."""
        recent = {t: item for t, item in self._recent.items() if 0 < time_s - t < HOLD_TIME_S}
        self._recent = {time_s: latest, **recent}
        lowest = min(self._recent.values(), key=lambda item: item.speed)
        return latest._replace(speed=lowest.speed, reason=lowest.reason)


def sample_lookahead_distances(settings: PlanningSettings, map_range_m: float) -> np.ndarray:
    """Return the (N,) distances along the path at which a hazard can lower the speed."""
    length_m = map_range_m
    if settings.max_speed:
        length_m = min(length_m, settings.compute_stopping_distance(settings.max_speed))
    return np.arange(0, length_m + settings.robot_radius + 2 * STOP_MARGIN_M, SAMPLE_SPACING_M)


def compute_obstacle_speed(
    settings: PlanningSettings, path_xy: np.ndarray, obstacle_tree: KDTree
) -> float:
    """Return the speed that stops before the first obstacle on (N, 2) `path_xy`; +inf if none."""
    distances = obstacle_tree.query(path_xy, distance_upper_bound=2 * settings.robot_radius)[0]
    return _compute_speed_limit(
        settings, find_contacts(distances, settings.robot_radius), STOP_MARGIN_M
    )


def _compute_speed_limit(
    settings: PlanningSettings, is_unsafe: np.ndarray, margin_m: float
) -> float:
    """Return the speed that stops `margin_m` before the last safe sample; +inf if all are."""
    if not is_unsafe.any():
        return np.inf
    return settings.compute_safe_speed(SAMPLE_SPACING_M * float(is_unsafe.argmax() - 1) - margin_m)


def recommend_speed(
    settings: PlanningSettings,
    path_xy: np.ndarray,
    local_map: LocalMap,
    tracks: Sequence[Track],
    find_occlusions: OcclusionFinder,
) -> SpeedRecommendation:
    """Return the speed along (N >= 2, 2) `path_xy`, which starts at the robot.

    Its samples are SAMPLE_SPACING_M apart. Only an obstacle or a track stops the robot. Unseen
    space allows `creep_speed`, or the robot could not move to where it sees that space.
    """
    distances, radius = SAMPLE_SPACING_M * np.arange(len(path_xy)), settings.robot_radius
    stopping_times = settings.compute_stopping_time(distances)
    speeds = {SpeedReason.MAX_SPEED: settings.max_speed or np.inf}

    def add_limit(
        reason: SpeedReason, is_unsafe: np.ndarray, margin_m: float, min_speed: float = 0.0
    ) -> None:
        speeds[reason] = max(_compute_speed_limit(settings, is_unsafe, margin_m), min_speed)

    def count_braking_samples() -> int:
        distance = settings.compute_stopping_distance(min(speeds.values()))
        return int(distance / SAMPLE_SPACING_M) + 2

    speeds[SpeedReason.OBSTACLE] = compute_obstacle_speed(
        settings, path_xy, local_map.obstacle_tree
    )
    is_unknown = local_map.window.get_occupancy(path_xy) == UNKNOWN
    add_limit(SpeedReason.UNOBSERVED, is_unknown, radius + STOP_MARGIN_M, settings.creep_speed)
    add_limit(SpeedReason.PATH_END, distances == distances[-1], 0.0, settings.creep_speed)

    tracks = [track for track in tracks if not _is_following(track, path_xy)]
    entry_times = compute_track_intervals(tracks, path_xy, radius, TRACK_DEVIATION_M_S)[0]
    is_crossed = (entry_times <= stopping_times + YIELD_TIME_S).any(axis=0)
    add_limit(SpeedReason.TRACK, is_crossed, STOP_MARGIN_M)

    hidden_xy = np.empty((0, 2))
    if settings.pedestrian_speed:
        count = count_braking_samples()
        reaches = settings.pedestrian_speed * stopping_times[:count] + radius + PERSON_RADIUS_M
        walking_distances, hidden_xy = find_occlusions(path_xy[:count], float(reaches[-1]))
        is_reachable = walking_distances <= reaches
        add_limit(SpeedReason.OCCLUSION, is_reachable, 0.0, settings.creep_speed)

    reason = min(speeds, key=speeds.__getitem__)
    return SpeedRecommendation(
        speeds[reason], reason, path_xy[: count_braking_samples()], hidden_xy
    )


def _is_following(track: Track, path_xy: np.ndarray) -> bool:
    """Return whether `track` is behind the robot and heads its way, so that braking cannot help."""
    forward = complex(*(path_xy[1] - path_xy[0]))
    offset, velocity = complex(*(track.position[:2] - path_xy[0])), complex(*track.velocity[:2])
    is_behind = (offset * forward.conjugate()).real < 0
    return is_behind and abs(cmath.phase(velocity * forward.conjugate())) < _MAX_FOLLOWING_ANGLE_RAD


def to_speed_percentage(speed: float, max_speed: float) -> float:
    """Return `speed` as 1 to 100 percent of `max_speed`.

    Nav2 reads 0 as no limit, and raises its speed for a value over 100.
    """
    return min(max(100 * speed / max_speed, 1.0), 100.0)
