"""The predictor without ROS: isovist frames in, forecasts and a map out."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from isovist_wm_ros.errors import InputError, PoseError
from isovist_wm_ros.isovist import Grid, compute_relative_pose, make_level_pose
from isovist_wm_ros.isovist.frames import Forecast, IsovistFrame, SensorView, StampedForecast
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.mapping import MapSettings, MapWindow, ObservedMap
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.model.map_file import MapSnapshot
from isovist_wm_ros.planning.local_map import PRIOR_SOLID_PROBABILITY, LocalMap
from isovist_wm_ros.planning.motion_predictor import (
    MotionPredictor,
    MotionSettings,
    look_up_level_transform,
    sample_path_poses,
)
from isovist_wm_ros.planning.occlusion import find_occlusions
from isovist_wm_ros.planning.path_scores import PathScore, score_paths
from isovist_wm_ros.planning.paths import PosePath, remove_tilt
from isovist_wm_ros.planning.settings import PlanningSettings
from isovist_wm_ros.planning.speed import (
    SpeedHold,
    SpeedRecommendation,
    recommend_speed,
    sample_lookahead_distances,
)
from isovist_wm_ros.runtime.continuity import ContinuityMonitor, are_windows_in_conflict
from isovist_wm_ros.sensing import PoseBuffer
from isovist_wm_ros.sensing.deskew import transform_points
from isovist_wm_ros.sensing.messages import SECOND_NS
from isovist_wm_ros.tracking import Track

_SAME_OBJECT_RANGE_M = 0.6  # another sensor may see the far side of a person


FramedPath = tuple[PosePath, str]  # with the id of its frame


class WorldModel:
    """Call `observe` for each frame, then any forecast method, then optionally `update_map`.

    The constructor resets `forecaster`. Not thread-safe.
    """

    def __init__(
        self,
        forecaster: Forecaster,
        map_settings: MapSettings | None = None,
        motion_settings: MotionSettings | None = None,
        planning_settings: PlanningSettings | None = None,
    ) -> None:
        self.forecaster = forecaster
        self.planning_settings = planning_settings or PlanningSettings()
        self.observed_map = ObservedMap(map_settings)
        self.transforms = PoseBuffer()
        self.motion = MotionPredictor(motion_settings or MotionSettings(), self.transforms)
        self.frame: IsovistFrame | None = None  # the latest that was observed
        self._continuity = ContinuityMonitor()
        self.reset()

    def reset(self) -> None:
        """Clear the memory, the observed map, the plan and the velocity command."""
        self.forecaster.reset()
        self.observed_map = ObservedMap(self.observed_map.settings)  # the old one stays readable
        self.motion.clear()
        self._speed_hold = SpeedHold()
        self._local_map: LocalMap | None = None

    def observe(self, frame: IsovistFrame) -> None:
        """Add `frame` to the memory, after a reset if earlier poses are not comparable with it."""
        if not self._continuity.is_continuous(frame, self._is_in_conflict_with_map):
            self.reset()
        self._add_to_memory(frame)
        self._continuity.add_frame(frame)
        self.frame = frame

    def update_map(self) -> None:
        """Add the latest frame to the observed map. Separate, so that no forecast waits for it."""
        self._integrate_frame(self.observed_map, self.get_frame(), self.forecaster.moving_mask)
        self._local_map = None

    def forecast_poses(
        self, world_from_isovists: Pose, horizons: Sequence[float] | None = None
    ) -> Forecast:
        """Return (K, rows, cols) forecasts along one path of (K, 4, 4) poses.

        `horizons` are the poses' times in seconds after the latest frame, if they are known.
        """
        timestamps = None if horizons is None else self._get_timestamp() + np.asarray(horizons)
        return self.forecaster.forecast(world_from_isovists, timestamps)

    def forecast_rays(
        self, world_from_isovist: Pose, directions: np.ndarray, horizon_s: float
    ) -> Forecast:
        """Return (N,) forecasts along (N, 3) unit `directions` in the frame of one pose."""
        timestamp = self._get_timestamp() + horizon_s
        return self.forecaster.forecast_rays(world_from_isovist, directions, timestamp)

    def forecast_motion(self, horizons: Sequence[float], now_s: float) -> StampedForecast:
        """Return forecasts at the robot's predicted poses. Call it once per frame."""
        frame = self.get_frame()
        action, world_from_bases = self.motion.predict_base_poses(frame, horizons, now_s)
        world_from_isovists = self._to_isovist_poses(world_from_bases)
        forecast = self.forecast_poses(world_from_isovists, horizons)
        return StampedForecast(
            frame, action, tuple(horizons), world_from_bases, world_from_isovists, forecast
        )

    def forecast_paths(self, paths: Sequence[FramedPath], view_count: int) -> list[StampedForecast]:
        """Return `view_count` >= 1 evenly spaced forecasts along each path, from one batch."""
        frame, fractions = self.get_frame(), np.arange(1, view_count + 1) / view_count
        world_from_bases = np.array(
            [
                sample_path_poses(path, 0.0, fractions * path.length, world_from_path, frame)
                for path, world_from_path in self._look_up_path_frames(paths)
            ]
        )
        world_from_isovists = self._to_isovist_poses(world_from_bases)
        forecasts = map(Forecast, *self.forecaster.forecast_batch(world_from_isovists))
        return [
            StampedForecast(frame, "request", (np.nan,) * view_count, *fields)
            for fields in zip(world_from_bases, world_from_isovists, forecasts, strict=True)
        ]

    def score_paths(self, paths: Sequence[FramedPath]) -> list[PathScore]:
        """Return each path's scores, for a robot that starts it now at its current speed."""
        return score_paths(
            self.planning_settings,
            self._look_up_path_frames(paths),
            self.get_local_map(),
            self.forecaster.get_tracks(),
            self.motion.estimate_path_speed(self.get_frame()),
        )

    def recommend_speed(
        self, now_s: float, tracks: Sequence[Track] | None = None
    ) -> SpeedRecommendation:
        """Return the speed along the robot's predicted path. Call it after `update_map`.

        `tracks` replace the forecaster's own.
        """
        frame, local_map, settings = self.get_frame(), self.get_local_map(), self.planning_settings
        distances = sample_lookahead_distances(settings, self.observed_map.settings.size / 2)
        ground_z = frame.world_from_base[2, 3] - self.observed_map.base_height
        view = SensorView(frame.world_from_isovist, frame.depth)
        recommendation = recommend_speed(
            settings,
            self.motion.predict_path(frame, distances, now_s),
            local_map,
            self.forecaster.get_tracks() if tracks is None else tracks,
            partial(find_occlusions, local_map.window, self.forecaster.grid, view, ground_z),
        )
        return self._speed_hold.filter_speed(self._get_timestamp(), recommendation)

    def get_frame(self) -> IsovistFrame:
        """Return the latest frame, or raise InputError if there is none."""
        if self.frame is None:
            raise InputError("no isovist has arrived yet, so the robot's pose is unknown")
        return self.frame

    def get_window(self) -> MapWindow:
        """Return the observed map around the latest base pose."""
        return self.observed_map.get_window(self.get_frame().world_from_base)

    def get_local_map(self) -> LocalMap:
        """Return the window with its derived layers, which all outputs of one frame share."""
        self._local_map = self._local_map or LocalMap(self.get_window(), self._predict_solid)
        return self._local_map

    def take_map_snapshot(self, map_frame_id: str) -> MapSnapshot:
        """Return the memory and the observed map, for any thread to write."""
        map_from_world = compute_relative_pose(
            self._look_up_world_from_map(map_frame_id), np.eye(4)
        )
        return self.forecaster.take_map_snapshot(self.observed_map, map_from_world)

    def load_map(self, path: str, map_frame_id: str) -> None:
        frame, settings = self.get_frame(), self.observed_map.settings
        world_from_map = self._look_up_world_from_map(map_frame_id)
        observed_map = self.forecaster.load_map(path, world_from_map, settings)
        self.observed_map = observed_map or ObservedMap(settings)
        self.forecaster.reset(keep_map=True)  # the robot is not at the end of the saved trajectory
        self._add_to_memory(frame)

    def warm_up(self, horizons: Sequence[float]) -> None:
        """Run every kernel on synthetic frames, so that no real frame waits for compilation."""
        depth = np.full(self.forecaster.grid.shape, 5.0, np.float32)
        for index in range(5):  # the robot moves, and then stands
            isovist, base = (make_level_pose(3.0 * min(index, 2), 0, z) for z in (1, 0))
            frame = IsovistFrame(index * SECOND_NS, "odom", isovist, base, depth)
            self.observe(frame)
            self.forecast_motion(horizons, now_s=0.0)
            self.update_map()
        self.forecast_poses(isovist[None])
        _reproject_mask(self.forecaster.grid, frame, depth > 0, frame.measured_views[0])
        self.score_paths([(PosePath.from_xy(np.zeros((1, 2))), "")])
        self.recommend_speed(now_s=0.0)
        self.reset()
        self.frame, self._continuity = None, ContinuityMonitor()

    def _get_timestamp(self) -> float:
        return self.get_frame().stamp_ns / SECOND_NS

    def _add_to_memory(self, frame: IsovistFrame) -> None:
        self._local_map = None
        self.forecaster.observe(
            frame.depth,
            frame.world_from_isovist,
            timestamp=frame.stamp_ns / SECOND_NS,
            points=frame.points if len(frame.points) else None,
        )

    def _integrate_frame(
        self, observed_map: ObservedMap, frame: IsovistFrame, moving_mask: np.ndarray | None = None
    ) -> None:
        grid, ground_z = self.forecaster.grid, float(frame.world_from_base[2, 3])
        for index, view in enumerate(frame.measured_views):
            view_mask = moving_mask
            if frame.views and moving_mask is not None:
                view_mask = _reproject_mask(grid, frame, moving_mask, view)
            observed_map.update(
                grid,
                view.depth,
                view.world_from_isovist,
                ground_z,
                view_mask,
                is_same_frame=index > 0,
            )

    def _is_in_conflict_with_map(self, frame: IsovistFrame) -> bool:
        if not self.observed_map.nbytes:
            return False
        scan_map = ObservedMap(self.observed_map.settings)
        self._integrate_frame(scan_map, frame)
        return are_windows_in_conflict(
            *(item.get_window(frame.world_from_base) for item in (self.observed_map, scan_map))
        )

    def _to_isovist_poses(self, world_from_bases: Pose) -> Pose:
        frame = self.get_frame()
        return world_from_bases @ compute_relative_pose(
            remove_tilt(frame.world_from_base), frame.world_from_isovist
        )

    def _look_up_path_frames(self, paths: Sequence[FramedPath]) -> list[tuple[PosePath, Pose]]:
        """Return each path with its `world_from_path`."""
        look_up = cache(partial(look_up_level_transform, self.transforms, self.get_frame()))
        return [(path, look_up(frame_id)) for path, frame_id in paths]

    def _predict_solid(self, xy: np.ndarray) -> np.ndarray:
        if not self.forecaster.has_observed:
            return np.full(len(xy), PRIOR_SOLID_PROBABILITY)
        return self.forecaster.occupancy(xy)

    def _look_up_world_from_map(self, map_frame_id: str) -> Pose:
        try:
            return look_up_level_transform(self.transforms, self.get_frame(), map_frame_id)
        except PoseError as error:
            raise PoseError(
                f"{error}. Start localization, or set 'map_frame' to '' if every run starts "
                "from the same pose"
            ) from error


def _reproject_mask(
    grid: Grid, frame: IsovistFrame, mask: np.ndarray, view: SensorView
) -> np.ndarray:
    """Return a mask of the returns of `view` on the surfaces that `mask` marks in `frame`."""
    view_mask = np.zeros(grid.shape, bool)
    if mask.any():
        frame_from_view = compute_relative_pose(frame.world_from_isovist, view.world_from_isovist)
        points = transform_points(grid.to_points(view.depth), frame_from_view)
        masked_ranges = np.append(np.where(mask, frame.depth, np.nan), np.nan)  # -1 is off the grid
        residuals = np.linalg.norm(points, axis=1) - masked_ranges[grid.cells(points)]
        view_mask[np.isfinite(view.depth)] = np.abs(residuals) < _SAME_OBJECT_RANGE_M
    return view_mask
