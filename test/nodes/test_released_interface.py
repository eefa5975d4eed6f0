"""The parameters, defaults, topics, services and launch arguments of version 0.1.0 still exist."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from ros_client import RosClient

pytest.importorskip("rclpy")

from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python

from isovist_wm_ros.nodes.demo.processes import run_nodes
from isovist_wm_ros.nodes.launch_presets import COMMON_ARGUMENTS

SCAN_PARAMETERS = {
    "odom_frame": "", "base_frame": "", "min_range": 0.3, "self_box": [], "mount": [],
    "deskew": True, "max_wait": 0.5, "queue_size": 10,
}  # fmt: skip
PARAMETERS = {
    "lidar_isovist": {"input_timeout": 2.0, "model": "lidar", "reliable": False, **SCAN_PARAMETERS},
    "predictor": {
        "input_timeout": 2.0, "model": "lidar", "device": "", "threads": 1, "horizons": [1.0],
        "map_rate": 2.0, "map_frame": "map", "plan_timeout": 10.0, "plan_tolerance": 2.0,
        "plan_speed": 0.5, "cmd_vel_timeout": 1.5, "map.resolution": 0.2, "map.size": 80.0,
        "map.robot_height": 1.8, "map.step_height": 0.15, "map.max_slope": 0.4,
        "map.memory_mb": 256.0,
    },
    "mesh_isovist": {
        "input_timeout": 2.0, "scene": "procedural:1000:organic", "plain": True, "model": "city",
        "follow": False, "pose": [], "seed": 0, "speed": 5.0, "rate": 10.0, "sensor_height": 1.6,
        "odom_frame": "odom", "base_frame": "base_link",
    },
    "bag_player": {"topic": "", "speed": 1.0, "loop": False, **SCAN_PARAMETERS},
}  # fmt: skip
ISOVIST_OUTPUTS = (
    "isovist:Isovist isovist/measures:Measures isovist/points:PointCloud2 isovist/image:Image "
    "isovist/preview:Image diagnostics:DiagnosticArray"
)
TF_TOPICS = "tf:TFMessage tf_static:TFMessage"
ENDPOINTS = {  # name:type of the subscriptions, the publishers and the services
    "lidar_isovist": (f"points:PointCloud2 odom:Odometry {TF_TOPICS}", ISOVIST_OUTPUTS, ""),
    "predictor": (
        f"isovist:Isovist plan:Path {TF_TOPICS}",
        "forecast:Forecast forecast/points:PointCloud2 forecast/image:Image forecast/preview:Image "
        "forecast/markers:MarkerArray bev/occupancy:OccupancyGrid bev/predicted:OccupancyGrid "
        "bev/clearance:OccupancyGrid bev/latent:Image diagnostics:DiagnosticArray",
        "forecast_path:ForecastPath save_map:MapFile load_map:MapFile reset:Trigger",
    ),
    "mesh_isovist": ("", f"{ISOVIST_OUTPUTS} plan:Path tf:TFMessage", ""),
    "bag_player": ("", f"points:PointCloud2 odom:Odometry clock:Clock {TF_TOPICS}", ""),
}
SHARED_ARGUMENTS = {
    "namespace": "", "use_sim_time": "false", "params_file": "", "rviz": "false",
    "fixed_frame": "odom", "tf": "/tf",
}  # fmt: skip
LAUNCH_ARGUMENTS = {
    "robot": {
        "points": "points", "odom": "odom", "plan": "plan", "cmd_vel": "cmd_vel", "model": "lidar",
    },
    "sim": {"scene": "procedural:1000:organic", "follow": "false", "odom": "odom", "model": "city"},
    "replay": {
        "bag": None, "topic": "", "speed": "1.0", "loop": "false", "model": "lidar",
        "use_sim_time": "true",
    },
}  # fmt: skip


@pytest.mark.parametrize("name", PARAMETERS)
def test_node_keeps_released_parameters_topics_and_services(ros, name, tmp_path):
    parameters = {}
    if name == "bag_player":
        from synthetic_recording import SyntheticRecording, write_bag

        bag_path = write_bag(tmp_path / "bag", SyntheticRecording().generate_messages())
        parameters["bag"] = str(bag_path)
    with run_nodes({name: parameters}) as processes, RosClient("", processes) as client:
        expected = PARAMETERS[name]
        response = client.call_service(GetParameters, f"{name}/get_parameters", names=[*expected])
        values = map(parameter_value_to_python, response.values)
        assert dict(zip(expected, values, strict=True)) == expected

        queries = (
            client.node.get_subscriber_names_and_types_by_node,
            client.node.get_publisher_names_and_types_by_node,
            client.node.get_service_names_and_types_by_node,
        )
        client.wait_until(lambda: name in client.node.get_node_names())
        client.wait_for_discovery(name)
        client.spin_for(1.0)  # the graph's node-to-endpoint table arrives separately
        for query, endpoints in zip(queries, ENDPOINTS[name], strict=True):
            actual = {f"{topic[1:]}:{types[0].split('/')[-1]}" for topic, types in query(name, "/")}
            assert set(endpoints.split()) - actual == set()


@pytest.mark.parametrize("name", LAUNCH_ARGUMENTS)
def test_launch_file_keeps_released_arguments(name, monkeypatch):
    """Replaces the one module that needs launch_ros, which PyPI does not have."""
    stub = SimpleNamespace(build_launch_description=lambda *arguments: arguments)
    monkeypatch.setitem(sys.modules, "isovist_wm_ros.nodes.launch_actions", stub)
    launch_file = runpy.run_path(str(Path(__file__).parents[2] / "launch" / f"{name}.launch.py"))
    make_preset, *arguments = launch_file["generate_launch_description"]()
    defaults = {argument.name: argument.default for argument in (*COMMON_ARGUMENTS, *arguments)}
    assert (SHARED_ARGUMENTS | LAUNCH_ARGUMENTS[name]).items() <= defaults.items()
    assert "predictor" in make_preset(defaults)
