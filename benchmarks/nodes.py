"""The real nodes over DDS, fed by the bag player: drops, latency and memory."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import QoSProfile
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage

from benchmarks.harness import BenchmarkRow
from benchmarks.scans import write_drive_bag
from isovist_wm_ros.nodes import launch_presets
from isovist_wm_ros.nodes.demo.processes import run_nodes
from isovist_wm_ros.nodes.middleware import isolate_ros_graph
from isovist_wm_ros.sensing.messages import SECOND_NS, to_nanoseconds

PERIOD_MS = 100.0
LONG_RUN_SCAN_COUNT = 10_000


def run() -> Iterator[BenchmarkRow]:
    isolate_ros_graph()
    with TemporaryDirectory() as directory:
        for beam_count, column_count in ((16, 900), (128, 2048)):
            scan_count, name = 300, f"{beam_count * column_count:,} points at 10 Hz"
            latencies, _ = _replay_bag(
                write_drive_bag(Path(directory, name), beam_count, column_count, scan_count)
            )
            yield BenchmarkRow(
                f"{name}: dropped", scan_count - len(latencies), "sent", scan_count, "scans", 0.01
            )
            for label, value in zip(
                ("median", "99%"), np.percentile(latencies, [50, 99]), strict=True
            ):
                yield BenchmarkRow(f"{name}: {label} latency", value, "a period", PERIOD_MS)

        bag = write_drive_bag(Path(directory, "long"), 16, 450, LONG_RUN_SCAN_COUNT + 1000)
        latencies, memory = _replay_bag(bag, speed=2.0)
        name = f"both nodes' memory after {len(latencies):,} forecasts"
        yield BenchmarkRow(name, memory[-1], "after 1,000", memory[10], "MB", 1.1)


def _replay_bag(bag: Path, speed: float = 1.0) -> tuple[list[float], list[float]]:
    """Return each forecast cloud's latency in ms, and the nodes' RSS in MB at every hundredth.

    The player sends each scan right after the pose that ends its sweep. The latency is measured
    from that small message, since another subscriber to the clouds would slow the nodes.
    """
    send_times_s, latencies, memory = {}, [], []

    def on_pose(message: TFMessage) -> None:
        send_times_s[to_nanoseconds(message.transforms[0].header.stamp) - SECOND_NS // 10] = (
            time.perf_counter()
        )

    def on_forecast(cloud: PointCloud2) -> None:
        now_s = time.perf_counter()
        if len(latencies) % 100 == 0:
            nodes = (psutil.Process(processes[name].pid) for name in ("lidar_isovist", "predictor"))
            memory.append(sum(node.memory_info().rss for node in nodes) / 1e6)
        latencies.append(
            1e3 * (now_s - send_times_s.get(to_nanoseconds(cloud.header.stamp), now_s))
        )

    rclpy.init(args=[])
    try:
        node, executor = rclpy.create_node("benchmark"), SingleThreadedExecutor()
        node.create_subscription(TFMessage, "/tf", on_pose, QoSProfile(depth=100))
        node.create_subscription(PointCloud2, "forecast/points", on_forecast, QoSProfile(depth=20))
        executor.add_node(node)
        with run_nodes(
            launch_presets.make_replay_preset(str(bag), speed=speed), ["--log-level", "error"]
        ) as processes:
            while all(process.poll() is None for process in processes.values()):
                executor.spin_once(timeout_sec=0.2)
    finally:
        rclpy.try_shutdown()
    return latencies, memory
