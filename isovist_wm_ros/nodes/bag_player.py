"""The bag_player node: a bag's clouds and poses at their recorded rate, with /clock.

Unlike `ros2 bag play`, it reads ROS 1 bags, detects the topics and waits for the other nodes.
"""

import time
from collections.abc import Iterator

from nav_msgs.msg import Odometry
from pydantic import Field
from rclpy.qos import QoSProfile
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage

from isovist_wm_ros.nodes import messages
from isovist_wm_ros.nodes.base import TF_QOS, TF_STATIC_QOS, WorkerNode
from isovist_wm_ros.nodes.parameters import declare_parameters
from isovist_wm_ros.recordings import Recording
from isovist_wm_ros.sensing import ScanSettings
from isovist_wm_ros.sensing.messages import SECOND_NS
from isovist_wm_ros.settings import Settings

SETTLE_TIME_S = 1.0  # for subscribers to match before playback, and to receive the last scan after
_MAX_SLEEP_S = 0.1  # bounds the delay of a shutdown


class PlayerSettings(Settings):
    bag: str = Field(default="", description="A bag or another recording: a directory or a file")
    topic: str = Field(
        default="", description="The bag's cloud topics, comma-separated; empty detects them"
    )
    speed: float = Field(default=1.0, ge=0.01, le=100, description="Multiple of the recorded rate")
    loop: bool = Field(default=False, description="Restart at the end")


class BagPlayer(WorkerNode):
    def __init__(self) -> None:
        super().__init__("bag_player")
        self.settings = declare_parameters(self, PlayerSettings)
        self._bag = Recording(
            self.settings.bag, declare_parameters(self, ScanSettings), self.settings.topic or None
        )
        for note in self._bag.notes:
            self.get_logger().warning(note)
        self._clock_publisher = self.advertise(Clock, "/clock")
        self._publishers_by_kind = {
            "points": self.advertise(PointCloud2, "points", QoSProfile(depth=20)),
            "odom": self.advertise(Odometry, "odom", TF_QOS),
            "tf": self.advertise(TFMessage, "/tf", TF_QOS),
            "tf_static": self.advertise(TFMessage, "/tf_static", TF_STATIC_QOS),
        }
        self._playback = self._play()
        self.worker.wake()

    def step(self) -> bool:
        delay_s = next(self._playback, None)
        if delay_s is None:
            self.worker.stop()
        else:
            time.sleep(min(delay_s, _MAX_SLEEP_S))
        return True

    def _play(self) -> Iterator[float]:
        """Publish the bag, and yield the seconds until the next message is due."""
        self.get_logger().info("waiting for lidar_isovist and predictor")
        while not self._are_nodes_ready():
            yield _MAX_SLEEP_S
        yield from _wait_until(time.monotonic() + SETTLE_TIME_S)
        self.get_logger().info(
            f"playing {self._bag.scan_count} scans, {self._bag.duration_s:.1f} s"
        )
        yield from self._play_once()
        while self.settings.loop:
            yield from self._play_once()
        yield from _wait_until(time.monotonic() + SETTLE_TIME_S)

    def _play_once(self) -> Iterator[float]:
        start_s, first_ns = time.monotonic(), None
        for kind, recorded_ns, bag_message in self._bag.read_messages():
            publisher = self._publishers_by_kind[kind]
            message = messages.to_message(publisher.msg_type, bag_message)
            if kind != "tf_static":
                first_ns = recorded_ns if first_ns is None else first_ns
                offset_s = (recorded_ns - first_ns) / SECOND_NS / self.settings.speed
                yield from _wait_until(start_s + offset_s)
                stamp = messages.make_header(recorded_ns, "").stamp
                self._clock_publisher.publish(Clock(clock=stamp))
            publisher.publish(message)

    def _are_nodes_ready(self) -> bool:
        """Return whether both nodes have subscribed, which they do after their warm-up."""
        subscriptions = [
            *self.get_subscriptions_info_by_topic("points"),
            *self.get_subscriptions_info_by_topic("isovist"),
        ]
        return {"lidar_isovist", "predictor"} <= {item.node_name for item in subscriptions}


def _wait_until(deadline_s: float) -> Iterator[float]:
    """Yield the seconds that remain until the monotonic time `deadline_s`, at least once."""
    yield 0.0
    while (remaining_s := deadline_s - time.monotonic()) > 0:
        yield remaining_s
