"""The predictor node: isovists in, forecasts and maps out."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Annotated

import numpy as np
import torch
from geometry_msgs.msg import Twist, TwistStamped
from nav_msgs.msg import Path
from pydantic import Field, field_validator
from rclpy.subscription import Subscription
from std_srvs.srv import Trigger

from isovist_wm_ros import msg, srv
from isovist_wm_ros.errors import InputError, SensorDataError, SettingsError
from isovist_wm_ros.isovist.frames import Forecast, StampedForecast
from isovist_wm_ros.mapping import MapSettings
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.nodes import messages
from isovist_wm_ros.nodes.base import RELIABLE_QOS, SENSOR_QOS, StreamNode
from isovist_wm_ros.nodes.parameters import declare_parameters
from isovist_wm_ros.nodes.services import HandlerParts, ServiceQueue
from isovist_wm_ros.planning.motion_predictor import MotionSettings
from isovist_wm_ros.planning.paths import Velocity
from isovist_wm_ros.planning.settings import PlanningSettings
from isovist_wm_ros.runtime.outputs.predictor import PredictorOutputs
from isovist_wm_ros.runtime.world_model import WorldModel
from isovist_wm_ros.settings import Settings

MAX_VIEWS = 16  # per path, and horizons per forecast
MAX_PATHS = 64
MAX_RESPONSE_MB = 128
_BYTES_PER_CELL = 12  # depth, lower and upper as float32
_PLAN_CAPACITY = 10
_CPU_BATCH_VIEW_COUNT, _GPU_BATCH_VIEW_COUNT = 4, 64  # each takes under one scan period
_STALE_CHECK_PERIOD_S = 0.1
_COMMAND_TYPES = {"geometry_msgs/msg/Twist": Twist, "geometry_msgs/msg/TwistStamped": TwistStamped}


class PredictorSettings(Settings):
    model: str = Field(default="lidar", description="Checkpoint: lidar, city or a path")
    device: str = Field(default="", description="Torch device; empty selects CUDA if available")
    threads: int = Field(default=1, ge=1, le=256, description="CPU threads for the network")
    horizons: tuple[Annotated[float, Field(ge=0.01, le=60)], ...] = Field(
        default=(1.0,),
        min_length=1,
        max_length=MAX_VIEWS,
        description="Forecast times after each scan, in ascending order [s]",
    )
    map_rate: float = Field(
        default=2.0, ge=0.01, le=100, description="Maximum rate of the bev/ grids [Hz]"
    )
    map_frame: str = Field(
        default="map", description="Frame of saved maps; empty selects the odometry frame"
    )

    @field_validator("horizons")
    @classmethod
    def _check_order(cls, horizons: tuple[float, ...]) -> tuple[float, ...]:
        if list(horizons) != sorted(horizons):
            raise ValueError(f"must be in ascending order, got {list(horizons)}")
        return horizons


class Predictor(StreamNode):
    def __init__(self) -> None:
        super().__init__("predictor", ["isovist"])
        self.settings = declare_parameters(self, PredictorSettings)
        map_settings = declare_parameters(self, MapSettings, "map.")
        motion_settings = declare_parameters(self, MotionSettings)
        planning_settings = declare_parameters(self, PlanningSettings, "planning.")
        if planning_settings.max_speed and not find_spec("nav2_msgs"):
            raise SettingsError(
                f"parameter planning.max_speed is {planning_settings.max_speed:g}, so speed_limit "
                "needs the package nav2_msgs. Install it, or unset the parameter"
            )
        torch.set_num_threads(self.settings.threads)
        forecaster = Forecaster.load(self.settings.model, self.settings.device or None)
        self.grid = forecaster.grid
        self.world_model = WorldModel(forecaster, map_settings, motion_settings, planning_settings)
        is_on_cpu = forecaster.device.type == "cpu"
        self._batch_view_count = _CPU_BATCH_VIEW_COUNT if is_on_cpu else _GPU_BATCH_VIEW_COUNT
        self._outputs = PredictorOutputs(self, self.world_model, self.settings.horizons)
        self.world_model.warm_up(self.settings.horizons)

        self._pending_isovist: tuple[msg.Isovist, float] | None = None
        self._processed_arrival_s = -math.inf  # of the newest isovist that produced outputs
        self._is_map_changed, self._next_map_time_s = False, 0.0
        self._command_subscription: Subscription | None = None
        self._map_writer = ThreadPoolExecutor(max_workers=1)
        # Two queues, so that forecast_path does not wait for a map to be written.
        self._forecast_calls, self._map_calls = ServiceQueue(self), ServiceQueue(self)
        self._forecast_calls.add_service(srv.ForecastPath, "forecast_path", self._forecast_paths)
        self._map_calls.add_service(srv.MapFile, "save_map", self._save_map)
        self._map_calls.add_service(srv.MapFile, "load_map", self._load_map)
        self._map_calls.add_service(Trigger, "reset", self._reset)
        self.subscribe_tf(self.world_model.transforms.add_tf)
        self.subscribe(Path, "plan", self._on_plan, RELIABLE_QOS, capacity=_PLAN_CAPACITY)
        self.subscribe(
            msg.Isovist, "isovist", self._on_isovist, RELIABLE_QOS, capacity=1, is_scan=True
        )
        self.create_timer(0.25, self._update_command_subscription, clock=self.steady_clock)
        self.create_timer(1.0, self.worker.wake, clock=self.steady_clock)  # for a deferred map
        self.create_timer(
            _STALE_CHECK_PERIOD_S, self._publish_stop_if_stale, clock=self.steady_clock
        )
        self.stop_callbacks.append(self._outputs.planning.publish_stop)  # Nav2 keeps the last limit
        self.get_logger().info(f"ready: model '{self.settings.model}' on {self.grid}")

    def step(self) -> bool:
        pending, self._pending_isovist = self._pending_isovist, None
        if pending:
            self._process_isovist(*pending)
        if self.world_model.frame and self.has_new_latched_subscriber():
            self._is_map_changed = True
        if self._is_map_changed and time.monotonic() >= self._next_map_time_s:
            self._publish_maps()
        return self._forecast_calls.advance() | self._map_calls.advance()

    def _process_isovist(self, message: msg.Isovist, arrival_s: float) -> None:
        start_s, world_model = time.perf_counter(), self.world_model
        try:
            if (grid := messages.read_grid(message.grid)) != self.grid:
                raise SensorDataError(
                    f"the isovists are on {grid}, but model '{self.settings.model}' needs "
                    f"{self.grid}. Give both nodes the same 'model'"
                )
            self._outputs.process_frame(messages.read_isovist(message), self.get_time())
        except InputError as error:
            self.monitor.record_drops("unusable")
            self.monitor.error = str(error)
            return
        self._is_map_changed, self._processed_arrival_s = True, arrival_s
        self.monitor.error, self.monitor.warning = "", world_model.motion.plan_warning
        self.monitor.record_output(time.perf_counter() - start_s)

    def _publish_stop_if_stale(self) -> None:
        """Runs on the executor thread, so also while a step is blocked."""
        age_s = abs(self.get_time() - self._processed_arrival_s)
        if age_s > self.world_model.planning_settings.scan_timeout:
            self._outputs.planning.publish_stop()

    def _publish_maps(self) -> None:
        self._outputs.publish_maps()
        self._is_map_changed = False
        self._next_map_time_s = time.monotonic() + 1 / self.settings.map_rate

    def _on_isovist(self, message: msg.Isovist, arrival_s: float) -> None:
        self._pending_isovist = message, arrival_s

    def _on_plan(self, message: Path, arrival_s: float) -> None:
        try:
            path = messages.read_path(message) if message.poses else None
        except InputError as error:
            self.get_logger().warning(f"the plan is ignored: {error}", throttle_duration_sec=10)
            path = None
        self.world_model.motion.set_plan(path, message.header.frame_id, arrival_s)

    def _on_command(self, message: Twist | TwistStamped, arrival_s: float) -> None:
        twist = getattr(message, "twist", message)
        velocity = Velocity(twist.linear.x, twist.linear.y, twist.linear.z, twist.angular.z)
        self.world_model.motion.set_command(velocity, arrival_s)

    def _update_command_subscription(self) -> None:
        """Subscribe to `cmd_vel` with the published type: a node cannot use two on one topic."""
        type_names = {item.topic_type for item in self.get_publishers_info_by_topic("cmd_vel")}
        types = [_COMMAND_TYPES[name] for name in type_names & _COMMAND_TYPES.keys()]
        subscription = self._command_subscription
        if types and (subscription is None or subscription.msg_type not in types):
            if subscription is not None:
                self.destroy_subscription(subscription)
            self._command_subscription = self.subscribe(
                types[0], "cmd_vel", self._on_command, SENSOR_QOS
            )

    def _forecast_paths(
        self, request: srv.ForecastPath.Request, response: srv.ForecastPath.Response
    ) -> HandlerParts:
        if len(request.paths) > MAX_PATHS:
            raise InputError(f"paths must have at most {MAX_PATHS} items, got {len(request.paths)}")
        if request.views > MAX_VIEWS:
            raise InputError(f"views must be in [0, {MAX_VIEWS}], got {request.views}")
        view_mb = _BYTES_PER_CELL * self.grid.rows * self.grid.cols / 1e6
        if (view_count := len(request.paths) * request.views) * view_mb > MAX_RESPONSE_MB:
            raise InputError(
                f"the response would be {view_count * view_mb:.0f} MB, over the limit of "
                f"{MAX_RESPONSE_MB} MB: paths × views must be at most "
                f"{int(MAX_RESPONSE_MB / view_mb)}, got {view_count}"
            )
        age_s = self.monitor.get_input_age(self.get_time())
        if self.world_model.frame and age_s > self.monitor.timeout_s:
            raise InputError(f"stale: the last isovist is {age_s:.1f} s old")
        paths = [(messages.read_path(path), path.header.frame_id) for path in request.paths]
        scores = self.world_model.score_paths(paths) if paths else []
        forecasts: list[msg.Forecast] = []
        if request.views:
            batch_size = max(self._batch_view_count // request.views, 1)
            for start in range(0, len(paths), batch_size):
                if forecasts:
                    yield None  # a pending isovist is processed before the next batch
                batch = self.world_model.forecast_paths(
                    paths[start : start + batch_size], request.views
                )
                forecasts += [messages.make_forecast(item, self.grid) for item in batch]
        elif paths:
            frame, none = self.world_model.get_frame(), np.empty(0)
            stepless = StampedForecast(frame, "request", (), none, none, Forecast(none, none, none))
            forecasts = [messages.make_forecast(stepless, self.grid)] * len(paths)
        response.results = [
            msg.PathForecast(
                forecast=forecast,
                clearance=score.clearance_m,
                unobserved=score.unobserved_fraction,
                collision_distance=score.collision_distance_m,
                information_gain=score.information_gain_m2,
            )
            for forecast, score in zip(forecasts, scores, strict=True)
        ]

    def _save_map(self, request: srv.MapFile.Request, _: srv.MapFile.Response) -> HandlerParts:
        snapshot = self.world_model.take_map_snapshot(self.settings.map_frame)
        write = self._map_writer.submit(snapshot.write, request.path)
        yield write
        write.result()

    def _load_map(self, request: srv.MapFile.Request, _: srv.MapFile.Response) -> None:
        self.world_model.load_map(request.path, self.settings.map_frame)
        self._publish_maps()

    def _reset(self, *_: object) -> None:
        self.world_model.reset()
        if self.world_model.frame:
            self._publish_maps()
