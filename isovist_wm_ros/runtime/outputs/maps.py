"""The bird's-eye-view outputs: square windows around the robot in the odometry frame."""

from functools import partial

import numpy as np

from isovist_wm_ros.mapping import UNKNOWN
from isovist_wm_ros.planning.local_map import PREDICTION_RESOLUTION_M
from isovist_wm_ros.runtime.outputs.sink import OutputSink
from isovist_wm_ros.runtime.world_model import WorldModel
from isovist_wm_ros.sensing.message_fields import (
    Fields,
    make_header,
    make_image,
    make_occupancy_grid,
)
from isovist_wm_ros.visualization.colormaps import colorize_features


class MapOutputs:
    def __init__(self, sink: OutputSink) -> None:
        add_grid = partial(sink.add_output, "nav_msgs/OccupancyGrid", is_latched=True)
        self._occupancy = add_grid("bev/occupancy", is_lazy=False)
        self._predicted = add_grid("bev/predicted")
        self._cost = add_grid("bev/cost")
        self._clearance = add_grid("bev/clearance")
        self._latent = sink.add_output("sensor_msgs/Image", "bev/latent", is_latched=True)

    def publish(self, world_model: WorldModel) -> None:
        frame, local_map = world_model.get_frame(), world_model.get_local_map()
        window, forecaster = local_map.window, world_model.forecaster
        header = make_header(frame.stamp_ns, frame.world_frame_id)

        def make_grid(cells: np.ndarray, origin_xy: np.ndarray, resolution: float) -> Fields:
            origin = np.append(origin_xy, frame.world_from_base[2, 3])
            return make_occupancy_grid(header, origin, resolution, cells)

        def make_clearance_grid() -> Fields:
            decimeters = np.nan_to_num(np.floor(10 * window.clearance.clip(0, 10)), nan=UNKNOWN)
            return make_grid(decimeters, window.origin_xy, window.resolution)

        def make_predicted_grid() -> Fields:
            percentages = np.full(local_map.prediction_centers.shape[:2], UNKNOWN)
            if forecaster.has_observed:
                percentages = local_map.compute_solid_percentages()
            return make_grid(percentages, local_map.prediction_origin_xy, PREDICTION_RESOLUTION_M)

        def make_latent_image() -> Fields:
            centers = local_map.prediction_centers
            points, shape = centers.reshape(-1, 2), centers.shape[:2]
            colors = np.zeros((len(points), 3), np.uint8)
            if forecaster.has_observed:
                colors = colorize_features(forecaster.get_latent_features(points))
            return make_image(header, colors.reshape(*shape, 3)[::-1])  # row 0 is max y

        self._occupancy.publish(
            lambda: make_grid(window.occupancy, window.origin_xy, window.resolution)
        )
        self._cost.publish(
            lambda: make_grid(local_map.compute_costs(), window.origin_xy, window.resolution)
        )
        self._clearance.publish(make_clearance_grid)
        self._predicted.publish(make_predicted_grid)
        self._latent.publish(make_latent_image)
