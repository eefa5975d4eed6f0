"""Queues, diagnostics and services of a node whose processing step is blocked."""

import threading
from concurrent.futures import Future
from functools import partial

import pytest
from ros_client import TIMEOUT_S, RosClient, read_values

pytest.importorskip("rclpy")

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import QoSProfile
from std_msgs.msg import Int32
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from isovist_wm_ros.nodes.base import SMALL_MESSAGE_CAPACITY, TF_STATIC_QOS, StreamNode
from isovist_wm_ros.nodes.services import MAX_PENDING_CALLS, ServiceQueue
from isovist_wm_ros.nodes.worker import Worker
from isovist_wm_ros.runtime import stream_monitor


class BlockedNode(StreamNode):
    """Its first step blocks until `release` is set."""

    def __init__(self):
        super().__init__("blocked", ["numbers"])
        self.release, self.arrivals, self.static_count = threading.Event(), {}, 0
        self.subscribe(
            Int32, "numbers", self._on_number, QoSProfile(depth=100), capacity=3, is_scan=True
        )
        self.subscribe_tf(self._on_tf)
        self.calls = ServiceQueue(self)
        self.calls.add_service(Trigger, "trigger", lambda *_: None)
        self.calls.add_service(Trigger, "wait", self._wait_for_future)
        self.future = Future()
        self.worker.wake()

    def step(self):
        self.release.wait()
        return self.calls.advance()

    def _wait_for_future(self, *_):
        yield self.future
        self.future.result()

    def _on_number(self, message, arrival_s):
        self.arrivals[message.data] = arrival_s

    def _on_tf(self, _message, is_static):
        self.static_count += is_static


@pytest.fixture
def node(ros):
    node = BlockedNode()
    thread = threading.Thread(target=node.run)
    thread.start()
    yield node
    node.release.set()
    node.request_stop()
    thread.join(TIMEOUT_S)
    node.destroy_node()


@pytest.fixture
def client(node):
    with RosClient("") as client:
        client.wait_until(lambda: node.worker.step_age_s)
        yield client


def test_jobs_of_all_queues_run_in_order_of_arrival():
    results = []
    worker = Worker(lambda: worker.stop())
    for index, queue_name in enumerate("abcabb"):
        worker.submit(partial(results.append, index), queue_name, capacity=2)
    worker.run()
    assert results == [0, 2, 3, 4, 5]


def test_blocked_step_is_reported_and_only_newest_inputs_are_kept(node, client, monkeypatch):
    monkeypatch.setattr(stream_monitor, "STALL_TIMEOUT_S", 0.5)
    publisher = client.create_publisher(Int32, "numbers")
    for number in range(20):
        publisher.publish(Int32(data=number))
    status = client.wait_for_status("blocked", lambda status: read_values(status)["received"] == 20)
    assert (status.level, status.message[:7]) == (DiagnosticStatus.ERROR, "stalled")
    assert read_values(status)["dropped: overload"] == 17
    assert read_values(status)["step age [s]"] > 0.5

    release_s = node.get_time()
    node.release.set()
    client.wait_for_status("blocked", lambda status: not status.message.startswith("stalled"))
    assert list(node.arrivals) == [17, 18, 19]
    assert max(node.arrivals.values()) < release_s


def test_blocked_step_drops_no_static_transform(node, client):
    publisher = client.create_publisher(TFMessage, "/tf_static", TF_STATIC_QOS)
    queues, expected_count = node.worker._queues, SMALL_MESSAGE_CAPACITY + 50
    for count in range(50, expected_count + 1, 50):  # in batches that the DDS history holds
        for _ in range(50):
            publisher.publish(TFMessage())
        client.wait_until(lambda count=count: len(queues.get("/tf_static", ())) == count)
    node.release.set()
    client.wait_until(lambda: node.static_count == expected_count)


def test_calls_beyond_limit_are_refused_while_step_is_blocked(node, client):
    service = client.create_client(Trigger, "trigger", qos_profile=QoSProfile(depth=1000))
    futures = [service.call_async(Trigger.Request()) for _ in range(MAX_PENDING_CALLS + 5)]
    client.wait_until(futures[-1].done)
    node.release.set()
    client.wait_until(lambda: all(future.done() for future in futures))
    responses = [future.result() for future in futures]
    assert [response.success for response in responses] == [True] * MAX_PENDING_CALLS + [False] * 5
    assert responses[-1].message.startswith("busy")


def test_inputs_are_processed_while_call_waits_for_another_thread(node, client):
    node.release.set()
    response = client.create_client(Trigger, "wait").call_async(Trigger.Request())
    client.wait_until(lambda: node.calls._awaited)
    client.create_publisher(Int32, "numbers").publish(Int32(data=7))
    client.wait_until(lambda: 7 in node.arrivals)
    assert not response.done()
    node.future.set_exception(OSError("disk full"))
    client.wait_until(response.done)
    assert (response.result().success, response.result().message) == (False, "disk full")


def test_pending_calls_get_responses_at_shutdown(node, client):
    service = client.create_client(Trigger, "trigger")
    futures = [service.call_async(Trigger.Request()) for _ in range(3)]
    client.wait_until(lambda: len(node.calls._calls) == 3)
    node.worker.stop()
    node.release.set()
    client.wait_until(lambda: all(future.done() for future in futures))
    assert [future.result().message for future in futures[1:]] == ["blocked is shutting down"] * 2
