"""A subscription to one cloud topic that matches its publishers' reliability and detects loss."""

import math
import time
from collections.abc import Callable
from typing import Any

from rclpy.qos import QoSPolicyKind, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.subscription import Subscription, SubscriptionEventCallbacks
from sensor_msgs.msg import PointCloud2

from isovist_wm_ros.nodes.base import QOS_OVERRIDES, RELIABLE_QOS, SENSOR_QOS, StreamNode
from isovist_wm_ros.nodes.middleware import PROFILE_PATH, get_profile_variable
from isovist_wm_ros.recordings.bag.topics import get_driver_hint

_CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
_FIRST_CLOUD_TIMEOUT_S = 3.0
_LOSS_WARNING_DURATION_S = 5.0
# rclpy fixes an overridable policy at the first subscription, so reliability is left out.
_ADAPTIVE_OVERRIDES = QoSOverridingOptions(
    [kind for kind in QOS_OVERRIDES.policy_kinds if kind != QoSPolicyKind.RELIABILITY]
)


class CloudInput:
    """Subscribes reliably while every publisher is reliable, and otherwise with best effort.

    A cloud larger than the transport's buffer arrives only through retransmission, but a
    reliable subscription receives nothing from a best-effort publisher. `is_reliable` or a QoS
    override fixes the reliability. Only `add_cloud` runs on the worker thread.
    """

    def __init__(
        self,
        node: StreamNode,
        topic: str,
        add_cloud: Callable[[PointCloud2, str], object],
        capacity: int,
        is_reliable: bool,
    ) -> None:
        self._node, self._topic, self._add_cloud, self._capacity = node, topic, add_cloud, capacity
        self._full_name = node.resolve_topic_name(topic)
        override_name = f"qos_overrides.{self._full_name}.subscription.reliability"
        self._is_adaptive = not is_reliable and override_name not in node.given_parameter_names
        self._has_received = False
        self._loss_time_s = -math.inf
        self._publisher_time_s = math.inf  # since when the topic has had a publisher
        self._subscription = self._subscribe(is_reliable)
        self.update_subscription()

    def update_subscription(self) -> None:
        publishers = self._node.get_publishers_info_by_topic(self._topic)
        now_s = time.monotonic()
        self._publisher_time_s = min(self._publisher_time_s, now_s) if publishers else math.inf
        is_reliable = all(map(_is_reliable, publishers))
        if self._is_adaptive and publishers and is_reliable != _is_reliable(self._subscription):
            self._node.destroy_subscription(self._subscription)
            self._subscription = self._subscribe(is_reliable)

    def find_error(self) -> str:
        """Return why no publisher of the topic can be received, or ""."""
        publishers = self._node.get_publishers_info_by_topic(self._topic)
        cloud_publishers = [item for item in publishers if item.topic_type == _CLOUD_TYPE]
        if publishers and not cloud_publishers:
            type_name = min(item.topic_type for item in publishers)
            hint = get_driver_hint(type_name) or "Remap 'points' to the driver's cloud topic"
            return f"{self._full_name} carries {type_name}, not PointCloud2. {hint}"
        is_fixed_reliable = not self._is_adaptive and _is_reliable(self._subscription)
        if is_fixed_reliable and publishers and not any(map(_is_reliable, publishers)):
            return (
                f"{self._full_name} is published with best effort, which a reliable subscription "
                "cannot receive. Remove the 'reliable' parameter or the QoS override"
            )
        return ""

    def find_warning(self) -> str:
        """Return the evidence that clouds do not arrive, with the remedy, or ""."""
        if self._publisher_time_s == math.inf:
            return f"nothing publishes {self._full_name}"
        now_s = time.monotonic()
        remedy = (
            "run `sudo sysctl -w net.core.rmem_max=16777216` and restart this node, or start both "
            f"it and the driver with {get_profile_variable()}={PROFILE_PATH}"
        )
        if now_s - self._loss_time_s < _LOSS_WARNING_DURATION_S:
            return f"clouds on {self._full_name} are lost in transport: {remedy}"
        if not self._has_received and now_s - self._publisher_time_s > _FIRST_CLOUD_TIMEOUT_S:
            return (
                f"{self._full_name} is advertised, but no cloud has arrived. If the driver is "
                f"sending, its clouds are too large for the DDS buffers and are lost: {remedy}"
            )
        return ""

    def _subscribe(self, is_reliable: bool) -> Subscription:
        return self._node.subscribe(
            PointCloud2,
            self._topic,
            self._on_cloud,
            RELIABLE_QOS if is_reliable else SENSOR_QOS,
            capacity=self._capacity,
            is_scan=True,
            qos_overriding_options=_ADAPTIVE_OVERRIDES if self._is_adaptive else QOS_OVERRIDES,
            event_callbacks=SubscriptionEventCallbacks(
                message_lost=self._on_loss, use_default_callbacks=False
            ),
        )

    def _on_cloud(self, message: PointCloud2, _arrival_s: float) -> None:
        self._has_received = True
        self._add_cloud(message, self._topic)

    def _on_loss(self, event: Any) -> None:
        self._loss_time_s = time.monotonic()
        self._node.monitor.record_drops("lost in transport", event.total_count_change)


def _is_reliable(endpoint: Any) -> bool:
    return bool(endpoint.qos_profile.reliability == ReliabilityPolicy.RELIABLE)
