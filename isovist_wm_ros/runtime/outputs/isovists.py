"""The outputs of isovists and forecasts."""

import random
from functools import partial

import numpy as np

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.frames import IsovistFrame, StampedForecast
from isovist_wm_ros.isovist.measures import compute_measures
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.runtime.continuity import EPOCH_COUNT_BITS
from isovist_wm_ros.runtime.outputs.markers import ARROW, LINE_STRIP, make_marker
from isovist_wm_ros.runtime.outputs.sink import OutputSink
from isovist_wm_ros.sensing.deskew import transform_points
from isovist_wm_ros.sensing.message_fields import (
    Fields,
    make_cloud,
    make_header,
    make_image,
    make_point,
    make_pose,
)
from isovist_wm_ros.visualization.colormaps import colorize_depth


class DepthOutputs:
    """A depth image as standard messages, for RViz and Foxglove."""

    def __init__(self, sink: OutputSink, topic: str, grid: Grid) -> None:
        self._grid = grid
        self._points = sink.add_output("sensor_msgs/PointCloud2", f"{topic}/points")
        self._image = sink.add_output("sensor_msgs/Image", f"{topic}/image")
        self._preview = sink.add_output("sensor_msgs/Image", f"{topic}/preview")
        self._compute_points(np.ones(grid.shape), np.eye(4))  # compiles the kernels

    def publish(self, header: Fields, depth: np.ndarray, world_from_isovist: Pose) -> None:
        self._points.publish(
            lambda: make_cloud(header, self._compute_points(depth, world_from_isovist))
        )
        self._image.publish(lambda: make_image(header, depth))
        self._preview.publish(lambda: make_image(header, colorize_depth(depth, self._grid)))

    def _compute_points(self, depth: np.ndarray, world_from_isovist: Pose) -> np.ndarray:
        return transform_points(self._grid.to_points(depth), world_from_isovist)


class IsovistOutputs:
    def __init__(self, sink: OutputSink, grid: Grid) -> None:
        self._grid = grid
        self._run_id = random.getrandbits(32 - EPOCH_COUNT_BITS)
        self._isovist = sink.add_output("isovist_wm_ros/Isovist", "isovist", is_lazy=False)
        self._measures = sink.add_output("isovist_wm_ros/Measures", "isovist/measures")
        self._depth_outputs = DepthOutputs(sink, "isovist", grid)
        compute_measures(grid, np.ones(grid.shape, np.float32))  # compiles its kernels

    def publish(self, frame: IsovistFrame) -> None:
        header = make_header(frame.stamp_ns, frame.world_frame_id)
        epoch = self._run_id << EPOCH_COUNT_BITS | frame.epoch % 2**EPOCH_COUNT_BITS
        self._isovist.publish(lambda: make_isovist(frame, self._grid) | {"epoch": epoch})
        self._depth_outputs.publish(header, frame.depth, frame.world_from_isovist)
        self._measures.publish(lambda: self._make_measures(header, frame.depth))

    def _make_measures(self, header: Fields, depth: np.ndarray) -> Fields:
        measures = compute_measures(self._grid, depth)
        return {"header": header, "names": list(measures), "values": list(measures.values())}


class ForecastOutputs:
    """`forecast` holds every horizon; the cloud and the images show the last."""

    def __init__(self, sink: OutputSink, grid: Grid) -> None:
        self._grid, self._marker_lifetime_s = grid, sink.marker_lifetime_s
        self._forecast = sink.add_output("isovist_wm_ros/Forecast", "forecast")
        self._markers = sink.add_output("visualization_msgs/MarkerArray", "forecast/markers")
        self._depth_outputs = DepthOutputs(sink, "forecast", grid)

    def publish(self, stamped: StampedForecast) -> None:
        frame, depth = stamped.frame, stamped.forecast.depth[-1]
        header = make_header(frame.stamp_ns, frame.world_frame_id)
        self._forecast.publish(lambda: make_forecast(stamped, self._grid))
        if frame.visible is not None:  # the field of view is fixed in the isovist frame
            depth = np.where(frame.visible, depth, np.float32(np.nan))
        self._depth_outputs.publish(header, depth, stamped.world_from_isovists[-1])
        self._markers.publish(lambda: self._make_path_markers(header, stamped))

    def _make_path_markers(self, header: Fields, stamped: StampedForecast) -> Fields:
        """Return a line from the sensor through the forecast poses, and an arrow at each."""
        make = partial(make_marker, header, self._marker_lifetime_s, (0.1, 0.9, 0.9, 1.0))
        poses = [stamped.frame.world_from_isovist, *stamped.world_from_isovists]
        points = [make_point(pose[:3, 3]) for pose in poses]
        markers = [make(ns="path", type=LINE_STRIP, points=points, scale={"x": 0.1})]
        scale = make_point((1.5, 0.3, 0.3))
        for index, pose in enumerate(poses[1:]):
            markers.append(
                make(ns="poses", id=index, type=ARROW, pose=make_pose(pose), scale=scale)
            )
        return {"markers": markers}


def make_grid(grid: Grid) -> Fields:
    return {
        "rows": grid.rows,
        "cols": grid.cols,
        "max_range": float(grid.max_range),
        "row_edges": grid.row_edges or (),
    }


def make_isovist(frame: IsovistFrame, grid: Grid) -> Fields:
    return _make_frame_fields(frame, grid) | {
        "epoch": frame.epoch,
        "depth": frame.depth,
        "visible": () if frame.visible is None else frame.visible,
        "view_poses": [make_pose(view.world_from_isovist) for view in frame.views],
        "view_depths": [view.depth for view in frame.views],
    }


def make_forecast(stamped: StampedForecast, grid: Grid) -> Fields:
    steps = [
        {
            "horizon": float(horizon),
            "pose": make_pose(stamped.world_from_isovists[index]),
            "base_pose": make_pose(stamped.world_from_bases[index]),
            **{name: images[index] for name, images in stamped.forecast._asdict().items()},
        }
        for index, horizon in enumerate(stamped.horizons)
    ]
    return _make_frame_fields(stamped.frame, grid) | {"action": stamped.action, "steps": steps}


def _make_frame_fields(frame: IsovistFrame, grid: Grid) -> Fields:
    """Return the fields that the Isovist and Forecast messages share."""
    return {
        "header": make_header(frame.stamp_ns, frame.world_frame_id),
        "grid": make_grid(grid),
        "pose": make_pose(frame.world_from_isovist),
        "base_pose": make_pose(frame.world_from_base),
    }
