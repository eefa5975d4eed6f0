"""The lidar_isovist node: clouds and poses in, level isovists out."""

import time
from collections import Counter

import numpy as np
from nav_msgs.msg import Odometry
from pydantic import Field, field_validator
from rclpy.clock import JumpThreshold
from rclpy.duration import Duration
from rclpy.exceptions import NameValidationException
from rclpy.validate_topic_name import validate_topic_name
from tf2_msgs.msg import TFMessage

from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.model import read_checkpoint_grid
from isovist_wm_ros.nodes import messages
from isovist_wm_ros.nodes.base import LATCHED_QOS, ODOMETRY_QOS, StreamNode
from isovist_wm_ros.nodes.cloud_input import CloudInput
from isovist_wm_ros.nodes.launch_presets import LIDAR_MODEL
from isovist_wm_ros.nodes.parameters import declare_parameters
from isovist_wm_ros.runtime.outputs.isovists import IsovistOutputs
from isovist_wm_ros.sensing import ScanPipeline, ScanSettings
from isovist_wm_ros.sensing.leveling import LevelFrame
from isovist_wm_ros.sensing.messages import SECOND_NS
from isovist_wm_ros.sensing.pose_history import TIME_JUMP_NS
from isovist_wm_ros.settings import Settings


class LidarSettings(Settings):
    model: str = Field(
        default=LIDAR_MODEL, description="Checkpoint that defines the grid: lidar, city or a path"
    )
    cloud_topics: tuple[str, ...] = Field(
        default=("points",),
        min_length=1,
        description="PointCloud2 topics to fuse, as a list or comma-separated",
    )
    reliable: bool = Field(
        default=False, description="Always subscribe reliably, instead of matching the publishers"
    )

    @field_validator("cloud_topics")
    @classmethod
    def _split_topics(cls, items: tuple[str, ...]) -> tuple[str, ...]:
        topics = tuple(dict.fromkeys(name.strip() for item in items for name in item.split(",")))
        for topic in topics:
            try:
                validate_topic_name(topic)
            except NameValidationException:
                raise ValueError(f"must be valid topic names, got {topic!r}") from None
        return topics


class LidarIsovist(StreamNode):
    def __init__(self) -> None:
        super().__init__("lidar_isovist", ["points"])
        settings = declare_parameters(self, LidarSettings)
        self.set_input_topics(settings.cloud_topics)
        scan_settings = declare_parameters(self, ScanSettings)
        grid = read_checkpoint_grid(settings.model)
        self._pipeline = ScanPipeline(grid, scan_settings)
        self._outputs = IsovistOutputs(self, grid)
        self._static_tf_publisher = self.advertise(TFMessage, "/tf_static", LATCHED_QOS)
        self._published_level_frame: LevelFrame | None = None
        self._recorded_drops: Counter[str] = Counter()
        self._logged_warnings: set[str] = set()
        _warm_up(grid)

        backward_jump = JumpThreshold(
            min_forward=None,
            min_backward=Duration(nanoseconds=-TIME_JUMP_NS),
            on_clock_change=False,
        )
        self._jump_handle = self.get_clock().create_jump_callback(
            backward_jump,
            post_callback=lambda _: self.worker.submit(self._pipeline.restart, "clock", capacity=1),
        )
        self.subscribe_tf(self._pipeline.add_tf)
        self.subscribe(
            Odometry, "odom", lambda message, _: self._pipeline.add_odometry(message), ODOMETRY_QOS
        )
        self._inputs = [
            CloudInput(
                self,
                topic,
                self._pipeline.add_cloud,
                scan_settings.queue_size,
                settings.reliable,
            )
            for topic in settings.cloud_topics
        ]
        for cloud_input in self._inputs:
            self.create_timer(0.25, cloud_input.update_subscription, clock=self.steady_clock)
        self.get_logger().info(f"ready: {grid}")

    def step(self) -> bool:
        start_s = time.perf_counter()
        if frame := self._pipeline.poll(newest_only=True):
            self._publish_level_frame(frame.stamp_ns)
            self._outputs.publish(frame)
            self.monitor.record_output(time.perf_counter() - start_s)
        self._record_pipeline_status()
        return False

    def check_publishers(self) -> tuple[str, str]:
        errors = [item.find_error() for item in self._inputs]
        warnings = [item.find_warning() for item in self._inputs]
        return "; ".join(filter(None, errors)), "; ".join(filter(None, warnings))

    def _publish_level_frame(self, stamp_ns: int) -> None:
        level_frame = self._pipeline.level_frame
        if level_frame and level_frame is not self._published_level_frame:
            parent_id, child_id, parent_from_child = level_frame
            header = messages.make_header(stamp_ns, parent_id)
            transform = messages.make_transform(header, child_id, parent_from_child)
            self._static_tf_publisher.publish(TFMessage(transforms=[transform]))
            self._published_level_frame = level_frame

    def _record_pipeline_status(self) -> None:
        for reason, count in (self._pipeline.drops - self._recorded_drops).items():
            self.monitor.record_drops(reason, count)
            self._recorded_drops[reason] += count
        self.monitor.error, self.monitor.warning = self._pipeline.problem, self._pipeline.warning
        for warning in set(self._pipeline.warnings.values()) - self._logged_warnings:
            self.get_logger().warning(warning)
            self._logged_warnings.add(warning)


def _warm_up(grid: Grid) -> None:
    """Process sweeps of two synthetic sensors, so that no real one waits for kernel compilation."""
    pipeline = ScanPipeline(grid, ScanSettings())
    xyz = 5 * grid.directions.reshape(-1, 3)[::7]
    points = np.column_stack(
        [xyz * np.linspace(1, 2, len(xyz))[:, None], np.linspace(0, 0.1, len(xyz))]
    )
    for index in range(4):
        stamp_ns = SECOND_NS + index * SECOND_NS // 10
        header = messages.make_header(stamp_ns, "odom")
        transform = messages.make_transform(header, "lidar", make_level_pose(0.1 * index, 0, 1))
        pipeline.add_tf(TFMessage(transforms=[transform]))
        cloud = messages.make_cloud(
            messages.make_header(stamp_ns, "lidar"), points, (*"xyz", "time")
        )
        for topic in ("front", "rear"):
            pipeline.add_cloud(cloud, topic)
        pipeline.poll()
