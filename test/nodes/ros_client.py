"""A ROS client for testing the real nodes, and a box room with analytic ranges."""

import time

import numpy as np
import pytest

rclpy = pytest.importorskip("rclpy")

from diagnostic_msgs.msg import DiagnosticArray  # noqa: E402
from rcl_interfaces.srv import ListParameters  # noqa: E402
from rclpy.executors import SingleThreadedExecutor  # noqa: E402

ROOM_BOUNDS = np.array([[-10.0, -6.0, 0.0], [20.0, 6.0, 4.0]])
TIMEOUT_S = 300  # a first start compiles every kernel


def cast_room_ranges(position, directions):
    with np.errstate(divide="ignore"):
        ranges = (ROOM_BOUNDS[:, None] - position) / directions.reshape(-1, 3)
    return ranges.max(axis=0).min(axis=-1)


def cast_room_isovist(grid, world_from_isovist):
    directions = grid.directions @ world_from_isovist[:3, :3].T
    return cast_room_ranges(world_from_isovist[:3, 3], directions).reshape(grid.shape)


def measure_wall_distances(points):
    return np.abs(points[:, None] - ROOM_BOUNDS).min(axis=(1, 2))


def read_points(cloud):
    return np.frombuffer(cloud.data, np.float32).reshape(-1, 3)


def read_values(status):
    return {entry.key: float(entry.value) for entry in status.values}


class RosClient:
    """A node in `namespace`. A wait fails at once if one of `processes` has failed."""

    def __init__(self, namespace, processes=None):
        self.node = rclpy.create_node("test_client", namespace=namespace)
        self.processes = processes or {}
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._diagnostics = self.subscribe(DiagnosticArray, "/diagnostics", wait=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._executor.remove_node(self.node)
        self.node.destroy_node()

    def wait_until(self, condition):
        """Process messages until `condition` returns a true value, and return that."""
        deadline_s = time.monotonic() + TIMEOUT_S
        while not (result := condition()):
            assert time.monotonic() < deadline_s, f"condition not met within {TIMEOUT_S} s"
            assert not any(process.poll() for process in self.processes.values()), "a node failed"
            self._executor.spin_once(timeout_sec=0.02)
        return result

    def spin_for(self, duration_s):
        deadline_s = time.monotonic() + duration_s
        self.wait_until(lambda: time.monotonic() > deadline_s)

    def subscribe(self, message_type, topic, qos=100, wait=True):
        """Return the list to which the topic's messages are appended."""
        received = []
        subscription = self.node.create_subscription(
            message_type, topic, lambda message: received.append(message), qos
        )
        if wait:
            self.wait_until(lambda: self.node.count_publishers(subscription.topic_name))
        return received

    def create_publisher(self, message_type, topic, qos=100, subscriber_count=1):
        publisher = self.node.create_publisher(message_type, topic, qos)
        self.wait_until(lambda: publisher.get_subscription_count() >= subscriber_count)
        return publisher

    def create_client(self, service_type, name, **options):
        client = self.node.create_client(service_type, name, **options)
        self.wait_until(client.service_is_ready)
        return client

    def call_service(self, service_type, name, **fields):
        client = self.create_client(service_type, name)
        future = client.call_async(service_type.Request(**fields))
        self.wait_until(future.done)
        self.node.destroy_client(client)
        return future.result()

    def wait_for_discovery(self, *node_names):
        """Return once the nodes have discovered every existing endpoint of this client.

        DDS drops what is sent before both ends have matched. Endpoints are announced in order, so
        a response to a new service client proves that all earlier ones are known.
        """
        for name in node_names:
            self.call_service(ListParameters, f"{name}/list_parameters")

    def wait_for_status(self, node_name, condition=lambda status: True):
        """Return the node's next diagnostic status that satisfies `condition`."""
        name = f"{self.node.get_namespace().rstrip('/')}/{node_name}"
        self._diagnostics.clear()

        def find_statuses():
            statuses = [status for array in self._diagnostics for status in array.status]
            return [status for status in statuses if status.name == name and condition(status)]

        return self.wait_until(find_statuses)[-1]
