"""The demo's subscriber: pairs each forecast with the isovist at its horizon, and samples them."""

from collections import OrderedDict, deque
from dataclasses import dataclass

from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node

from isovist_wm_ros import msg
from isovist_wm_ros.nodes.base import LATCHED_QOS, RELIABLE_QOS
from isovist_wm_ros.sensing.messages import SECOND_NS, to_nanoseconds

MAX_SAMPLES = 80  # beyond this, every other sample is dropped, so memory is bounded
_MAX_RECENT_SCANS = 100
_STAMP_JITTER_NS = SECOND_NS // 20


@dataclass(frozen=True)
class DemoSample:
    source: msg.Isovist
    forecast: msg.Forecast
    target: msg.Isovist  # the first isovist at the forecast's horizon
    occupancy: OccupancyGrid
    predicted: OccupancyGrid
    tracks: list[msg.Track]  # at the source's stamp


class Recorder(Node):
    def __init__(self) -> None:
        super().__init__("isovist_demo")
        self.samples: list[DemoSample] = []
        self.forecast_count = 0
        self._isovists_by_stamp: OrderedDict[int, msg.Isovist] = OrderedDict()
        self._recent_tracks: deque[msg.Tracks] = deque(maxlen=_MAX_RECENT_SCANS)
        self._pending_forecasts: deque[msg.Forecast] = deque(maxlen=_MAX_RECENT_SCANS)
        self._maps: dict[str, OccupancyGrid] = {}
        self._pair_count, self._stride = 0, 1
        self.create_subscription(msg.Isovist, "isovist", self._on_isovist, RELIABLE_QOS)
        self.create_subscription(msg.Forecast, "forecast", self._on_forecast, RELIABLE_QOS)
        self.create_subscription(msg.Tracks, "tracks", self._on_tracks, RELIABLE_QOS)
        self._subscribe_map("occupancy")
        self._subscribe_map("predicted")

    def _subscribe_map(self, name: str) -> None:
        self.create_subscription(
            OccupancyGrid, f"bev/{name}", lambda grid: self._maps.update({name: grid}), LATCHED_QOS
        )

    def _on_tracks(self, tracks: msg.Tracks) -> None:
        self._recent_tracks.append(tracks)

    def _on_forecast(self, forecast: msg.Forecast) -> None:
        self.forecast_count += 1
        self._pending_forecasts.append(forecast)

    def _on_isovist(self, isovist: msg.Isovist) -> None:
        stamp_ns = to_nanoseconds(isovist.header.stamp)
        self._isovists_by_stamp[stamp_ns] = isovist
        if len(self._isovists_by_stamp) > _MAX_RECENT_SCANS:
            self._isovists_by_stamp.popitem(last=False)
        while self._pending_forecasts:
            forecast = self._pending_forecasts[0]
            source_ns = to_nanoseconds(forecast.header.stamp)
            horizon_ns = forecast.steps[-1].horizon * SECOND_NS
            if 0 <= stamp_ns - source_ns < horizon_ns - _STAMP_JITTER_NS:
                break
            self._pending_forecasts.popleft()
            source = self._isovists_by_stamp.get(source_ns)
            if source is not None and source.epoch == isovist.epoch and len(self._maps) == 2:
                tracks = self._find_tracks(source_ns)
                self._add_sample(DemoSample(source, forecast, isovist, **self._maps, tracks=tracks))

    def _find_tracks(self, stamp_ns: int) -> list[msg.Track]:
        matches = (m for m in self._recent_tracks if to_nanoseconds(m.header.stamp) == stamp_ns)
        return next((list(message.tracks) for message in matches), [])

    def _add_sample(self, sample: DemoSample) -> None:
        if self._pair_count % self._stride == 0:
            self.samples.append(sample)
        self._pair_count += 1
        if len(self.samples) > MAX_SAMPLES:
            self.samples, self._stride = self.samples[::2], 2 * self._stride
