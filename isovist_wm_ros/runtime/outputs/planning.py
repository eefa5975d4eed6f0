"""The outputs that a controller reads at every scan: a speed, and obstacles as point clouds."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.planning.obstacles import sample_swept_points
from isovist_wm_ros.planning.speed import SpeedReason, SpeedRecommendation, to_speed_percentage
from isovist_wm_ros.runtime.outputs.markers import CUBE_LIST, DELETE, LINE_STRIP, TEXT, make_marker
from isovist_wm_ros.runtime.outputs.sink import OutputSink
from isovist_wm_ros.runtime.world_model import WorldModel
from isovist_wm_ros.sensing.message_fields import Fields, make_cloud, make_header, make_point

OBSTACLE_RANGE_M = 15.0
POINT_HEIGHT_M = 0.3  # above the base: within the default height bands of Nav2
_TEXT_HEIGHT_M = 2.0
_MAX_MARKER_POINTS = 1000


class PlanningOutputs:
    """`speed_limit` exists only if `max_speed` is set, so nav2_msgs is otherwise not needed."""

    def __init__(self, sink: OutputSink, world_model: WorldModel, horizon_s: float) -> None:
        self._world_model, self._horizon_s = world_model, horizon_s
        self._max_speed = world_model.planning_settings.max_speed
        add_cloud = partial(sink.add_output, "sensor_msgs/PointCloud2")
        self._track_points = add_cloud("forecast/obstacles")
        self._map_points = add_cloud("bev/obstacles", is_latched=True)
        self._speed = sink.add_output("std_msgs/Float32", "recommended_speed")
        self._markers = sink.add_output(
            "visualization_msgs/MarkerArray", "recommended_speed/markers"
        )
        self._limit = (
            sink.add_output("nav2_msgs/SpeedLimit", "speed_limit") if self._max_speed else None
        )
        self._marker_lifetime_s = sink.marker_lifetime_s

    def publish_track_points(self) -> None:
        frame, get_tracks = self._world_model.get_frame(), self._world_model.forecaster.get_tracks
        self._track_points.publish(
            lambda: _make_level_cloud(frame, sample_swept_points(get_tracks(), self._horizon_s))
        )

    def publish_map_outputs(self, now_s: float) -> None:
        """Publish the speed and the nearby obstacles. Call it after the map's update."""
        world_model, frame = self._world_model, self._world_model.get_frame()

        def make_map_cloud() -> Fields:
            xy = world_model.get_local_map().obstacle_xy
            is_near = np.hypot(*(xy - frame.world_from_base[:2, 3]).T) < OBSTACLE_RANGE_M
            return _make_level_cloud(frame, xy[is_near])

        self._publish_speed(cache(partial(world_model.recommend_speed, now_s)))
        self._map_points.publish(make_map_cloud)

    def publish_stop(self) -> None:
        """Publish the lowest speed, since the last scan is stale. Any thread may call this."""
        self._publish_speed(lambda: SpeedRecommendation(0.0, SpeedReason.STALE))

    def _publish_speed(self, get_recommendation: Callable[[], SpeedRecommendation]) -> None:
        frame = self._world_model.frame

        def make_limit() -> Fields:
            percentage = to_speed_percentage(get_recommendation().speed, self._max_speed)
            header = make_header(frame.stamp_ns, frame.world_frame_id) if frame else {}
            return {"header": header, "percentage": True, "speed_limit": percentage}

        if self._limit:
            self._limit.publish(make_limit)
        self._speed.publish(lambda: {"data": get_recommendation().speed})
        if frame:
            self._markers.publish(lambda: self._make_markers(frame, get_recommendation()))

    def _make_markers(self, frame: IsovistFrame, recommendation: SpeedRecommendation) -> Fields:
        """Return the speed and its reason as text, the braking path, and the hidden zones."""
        header, (x, y, z) = (
            make_header(frame.stamp_ns, frame.world_frame_id),
            frame.world_from_base[:3, 3],
        )
        make = partial(make_marker, header, self._marker_lifetime_s)
        text = make((1.0, 1.0, 1.0, 1.0), ns="reason", type=TEXT, scale={"z": 0.5})
        text["text"] = f"{recommendation.speed:.1f} m/s: {recommendation.reason.value}"
        text["pose"] = {"position": make_point((x, y, z + _TEXT_HEIGHT_M))}
        markers, side = [text], self._world_model.observed_map.settings.resolution
        for name, marker_type, rgba, xy in (
            ("braking_path", LINE_STRIP, (0.2, 1.0, 0.3, 1.0), recommendation.braking_xy),
            ("hidden_zones", CUBE_LIST, (1.0, 0.6, 0.0, 0.5), recommendation.hidden_xy),
        ):
            marker = make(rgba, ns=name, type=marker_type, scale=make_point((side, side, side)))
            stride = len(xy) // _MAX_MARKER_POINTS + 1
            marker["points"] = [make_point((*point, z)) for point in xy[::stride].tolist()]
            markers.append(marker if len(xy) else marker | {"action": DELETE})
        return {"markers": markers}


def _make_level_cloud(frame: IsovistFrame, xy: np.ndarray) -> Fields:
    heights = np.full(len(xy), frame.world_from_base[2, 3] + POINT_HEIGHT_M)
    return make_cloud(
        make_header(frame.stamp_ns, frame.world_frame_id), np.column_stack([xy, heights])
    )
