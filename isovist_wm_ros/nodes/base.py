"""Base classes of the nodes: QoS profiles, the worker thread and diagnostics."""

import difflib
import time
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from pydantic import Field
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.subscription import Subscription
from tf2_msgs.msg import TFMessage

from isovist_wm_ros.nodes.messages import import_message_type, to_message
from isovist_wm_ros.nodes.parameters import declare_parameters
from isovist_wm_ros.nodes.worker import Worker
from isovist_wm_ros.runtime.stream_monitor import DiagnosticLevel, StreamMonitor
from isovist_wm_ros.sensing.message_fields import Fields
from isovist_wm_ros.sensing.messages import SECOND_NS
from isovist_wm_ros.settings import Settings

RELIABLE_QOS = QoSProfile(depth=5)
SENSOR_QOS = QoSProfile(depth=5, reliability=ReliabilityPolicy.BEST_EFFORT)
ODOMETRY_QOS = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)
LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
TF_QOS = QoSProfile(depth=100)
TF_STATIC_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
QOS_OVERRIDES = QoSOverridingOptions(
    [
        QoSPolicyKind.RELIABILITY,
        QoSPolicyKind.DURABILITY,
        QoSPolicyKind.HISTORY,
        QoSPolicyKind.DEPTH,
    ]
)
SMALL_MESSAGE_CAPACITY = 2000  # several seconds of TF, odometry or velocity commands
_FINAL_SPIN_S = 0.1  # sends the responses of the stop callbacks

MessageHandler = Callable[[Any, float], object]  # takes a message and its arrival time in seconds


class MonitorSettings(Settings):
    input_timeout: float = Field(
        default=2.0, ge=0.01, le=3600, description="Age at which the input is reported stale [s]"
    )


class TopicOutput(NamedTuple):
    publisher: Publisher
    is_lazy: bool

    def publish(self, build_fields: Callable[[], Fields]) -> None:
        if not self.is_lazy or self.publisher.get_subscription_count():
            self.publisher.publish(to_message(self.publisher.msg_type, build_fields()))


class WorkerNode(Node):
    """A node whose state belongs to one worker thread. Callbacks only queue messages for it."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        # Fast DDS frees its shared memory only with the node, also if start-up is interrupted.
        self.context.on_shutdown(self.destroy_node)
        self.worker = Worker(self.step)
        self.stop_callbacks: list[Callable[[], None]] = []  # run once the worker thread has ended
        self.steady_clock = Clock(clock_type=ClockType.STEADY_TIME)  # advances without /clock
        self._is_stop_requested = False

    @property
    def given_parameter_names(self) -> set[str]:
        """The parameters on the command line and in parameter files, whether declared or not."""
        return set(self._parameter_overrides)  # rclpy has no public accessor

    def step(self) -> bool:
        """Process the stored messages on the worker thread; return whether work remains."""
        raise NotImplementedError

    def run(self) -> None:
        """Spin until `request_stop` is called. Raise any exception of the worker thread."""
        self._warn_about_unknown_parameters()
        executor = SingleThreadedExecutor(context=self.context)
        executor.add_node(self)
        self.worker.start()
        try:
            while self.worker.is_alive() and not self._is_stop_requested:
                executor.spin_once(timeout_sec=0.2)
        finally:
            self.worker.stop()
            self.worker.join()
        for callback in self.stop_callbacks:
            callback()
        deadline_s = time.monotonic() + _FINAL_SPIN_S
        while time.monotonic() < deadline_s:
            executor.spin_once(timeout_sec=_FINAL_SPIN_S)
        if self.worker.error:
            raise self.worker.error

    def request_stop(self) -> None:
        """Make `run` return. Takes no lock, so it is safe in a signal handler."""
        self._is_stop_requested = True

    def get_time(self) -> float:
        """Return the node clock's time in seconds."""
        return self.get_clock().now().nanoseconds / SECOND_NS

    def advertise(
        self, message_type: type, topic: str, qos: QoSProfile = RELIABLE_QOS
    ) -> Publisher:
        return self.create_publisher(
            message_type, topic, copy(qos), qos_overriding_options=QOS_OVERRIDES
        )

    def _warn_about_unknown_parameters(self) -> None:
        """ROS ignores them silently. They are no error, since one file may serve several nodes."""
        declared_names = self.get_parameters_by_prefix("").keys()
        for name in sorted(self.given_parameter_names - declared_names):
            if not name.startswith("qos_overrides."):  # those are declared with their topics
                matches = difflib.get_close_matches(name, declared_names, n=1)
                hint = f"; did you mean '{matches[0]}'?" if matches else ""
                self.get_logger().warning(f"unknown parameter '{name}' is ignored{hint}")


class StreamNode(WorkerNode):
    """A node that processes the scans on `input_topics` and publishes its status at 1 Hz.

    The executor thread publishes the status, so it continues while a step is blocked.
    The node is the OutputSink of its outputs.
    """

    def __init__(self, name: str, input_topics: Sequence[str]) -> None:
        super().__init__(name)
        self.monitor = StreamMonitor("", declare_parameters(self, MonitorSettings).input_timeout)
        self.set_input_topics(input_topics)
        self._diagnostics_publisher = self.advertise(DiagnosticArray, "/diagnostics")
        self._previous_level = DiagnosticLevel.WARN
        self._eager_publishers: list[Publisher] = []
        self._latched_subscriber_counts: dict[Publisher, int] = {}
        self.create_timer(1.0, self._publish_diagnostics, clock=self.steady_clock)

    @property
    def marker_lifetime_s(self) -> float:
        return self.monitor.timeout_s

    def add_output(
        self, type_name: str, topic: str, *, is_latched: bool = False, is_lazy: bool = True
    ) -> TopicOutput:
        qos = LATCHED_QOS if is_latched else RELIABLE_QOS
        publisher = self.advertise(import_message_type(type_name), topic, qos)
        if not is_lazy:
            self._eager_publishers.append(publisher)
        elif is_latched:
            self._latched_subscriber_counts[publisher] = 0
        return TopicOutput(publisher, is_lazy)

    def has_new_latched_subscriber(self) -> bool:
        """Return whether a lazy, latched output has gained a subscriber since the last call."""
        previous_counts = self._latched_subscriber_counts
        counts = {publisher: publisher.get_subscription_count() for publisher in previous_counts}
        self._latched_subscriber_counts = counts
        return any(count > previous_counts[publisher] for publisher, count in counts.items())

    def set_input_topics(self, topics: Sequence[str]) -> None:
        self.monitor.topic = ", ".join(map(self.resolve_topic_name, topics))

    def subscribe(
        self,
        message_type: type,
        topic: str,
        handler: MessageHandler,
        qos: QoSProfile,
        *,
        capacity: int | None = SMALL_MESSAGE_CAPACITY,
        is_scan: bool = False,
        **subscription_options: Any,
    ) -> Subscription:
        """Run `handler` on the worker thread. Beyond `capacity`, the oldest message is dropped.

        The messages of a topic with `is_scan` count as the monitor's input.
        """

        def on_message(message: Any) -> None:
            arrival_s = self.get_time()
            if is_scan:
                self.monitor.record_input(arrival_s)
            if self.worker.submit(partial(handler, message, arrival_s), topic, capacity):
                self.monitor.record_drops("overload" if is_scan else f"overload on {topic}")

        subscription_options.setdefault("qos_overriding_options", QOS_OVERRIDES)
        return self.create_subscription(
            message_type, topic, on_message, copy(qos), **subscription_options
        )

    def subscribe_tf(self, add_tf: Callable[[TFMessage, bool], object]) -> None:
        """Call `add_tf(message, is_static)`. Static transforms are sent once, so never dropped."""
        self.subscribe(TFMessage, "/tf", lambda tf, _: add_tf(tf, False), TF_QOS)
        self.subscribe(
            TFMessage, "/tf_static", lambda tf, _: add_tf(tf, True), TF_STATIC_QOS, capacity=None
        )

    def check_publishers(self) -> tuple[str, str]:
        """Return an error and a warning about the input, or "". Runs on the executor thread."""
        return "", ""

    def _publish_diagnostics(self) -> None:
        level, message, values = self.monitor.report_status(
            self.get_time(), self.worker.step_age_s, *self.check_publishers()
        )
        for publisher in self._eager_publishers:
            values[f"subscribers: {publisher.topic}"] = publisher.get_subscription_count()
        status = DiagnosticStatus(
            level=level.value,
            name=self.get_fully_qualified_name(),
            message=message,
            hardware_id=self.monitor.topic,
            values=[KeyValue(key=key, value=f"{value:.9g}") for key, value in values.items()],
        )
        diagnostics = DiagnosticArray(status=[status])
        diagnostics.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics_publisher.publish(diagnostics)
        if level is DiagnosticLevel.ERROR:
            self.get_logger().error(message, throttle_duration_sec=10)
        elif level is DiagnosticLevel.STALE and self._previous_level is not DiagnosticLevel.STALE:
            self.get_logger().warning(message)
        self._previous_level = level
