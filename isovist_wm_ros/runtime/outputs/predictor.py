"""The predictor's work for each scan, and all its outputs."""

from collections.abc import Sequence

from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.runtime.outputs.isovists import ForecastOutputs
from isovist_wm_ros.runtime.outputs.maps import MapOutputs
from isovist_wm_ros.runtime.outputs.planning import PlanningOutputs
from isovist_wm_ros.runtime.outputs.sink import OutputSink
from isovist_wm_ros.runtime.outputs.tracks import TrackOutputs
from isovist_wm_ros.runtime.world_model import WorldModel
from isovist_wm_ros.sensing.message_fields import make_header


class PredictorOutputs:
    """`horizons` are the forecast times in s after each scan, in ascending order."""

    def __init__(
        self, sink: OutputSink, world_model: WorldModel, horizons: Sequence[float]
    ) -> None:
        self._world_model, self._horizons = world_model, horizons
        self._forecast_outputs = ForecastOutputs(sink, world_model.forecaster.grid)
        self._map_outputs, self._track_outputs = MapOutputs(sink), TrackOutputs(sink)
        self.planning = PlanningOutputs(sink, world_model, horizons[-1])

    def process_frame(self, frame: IsovistFrame, now_s: float) -> None:
        """Observe `frame`, publish the outputs of one scan, and update the observed map."""
        world_model, header = self._world_model, make_header(frame.stamp_ns, frame.world_frame_id)
        world_model.observe(frame)
        self._track_outputs.publish(header, world_model.forecaster.get_tracks())
        self.planning.publish_track_points()
        self._forecast_outputs.publish(world_model.forecast_motion(self._horizons, now_s))
        world_model.update_map()
        self.planning.publish_map_outputs(now_s)

    def publish_maps(self) -> None:
        self._map_outputs.publish(self._world_model)
