"""Isolation of the demo from a robot's ROS graph."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from isovist_wm_ros.nodes import middleware
from isovist_wm_ros.nodes.middleware import isolate_ros_graph


@pytest.mark.parametrize("user_domain", [None, "0", "1", "42", "100"])
def test_isolation_never_selects_user_domain(monkeypatch, user_domain):
    for pid in range(200):
        environment = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET"}
        if user_domain:
            environment["ROS_DOMAIN_ID"] = user_domain
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", environment)
            patch.setattr(os, "getpid", lambda pid=pid: pid)
            isolate_ros_graph()
        assert environment["ROS_DOMAIN_ID"] not in ("0", user_domain)
        assert environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"


@pytest.mark.parametrize(("localhost_only", "has_udp"), [("0", True), ("1", False)])
def test_profile_adds_no_network_transport_if_localhost_only(monkeypatch, localhost_only, has_udp):
    monkeypatch.setattr(os, "environ", {"ROS_LOCALHOST_ONLY": localhost_only})
    middleware.configure_large_messages(middleware.UDP_INPUT_PROFILE_PATH)
    profile = Path(os.environ[middleware.get_profile_variable()]).read_text()
    assert ("<type>UDP" in profile) == has_udp


ROBOT = """
import rclpy, std_msgs.msg
rclpy.init()
node = rclpy.create_node("robot")
node.create_subscription(std_msgs.msg.String, "name", lambda m: print(m.data, flush=True), 10)
rclpy.spin(node)"""
PUBLISHER = """
import sys, rclpy, std_msgs.msg
from isovist_wm_ros.nodes.middleware import isolate_ros_graph
if sys.argv[1] == "isolated":
    isolate_ros_graph()
rclpy.init()
node = rclpy.create_node(sys.argv[1])
publisher = node.create_publisher(std_msgs.msg.String, "name", 10)
node.create_timer(0.1, lambda: publisher.publish(std_msgs.msg.String(data=sys.argv[1])))
print("ready", flush=True)
rclpy.spin(node)"""


@pytest.mark.skipif(not shutil.which("fastdds"), reason="needs Fast DDS's discovery server")
def test_isolated_process_does_not_reach_robot_through_discovery_server(ros):
    """The control, which differs from the robot only in its domain ID, does reach it."""
    with socket.socket(type=socket.SOCK_DGRAM) as port_socket:
        port_socket.bind(("127.0.0.1", 0))
        port = port_socket.getsockname()[1]
    python_command = [sys.executable, "-c"]
    client_variables = {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "ROS_DISCOVERY_SERVER": f"127.0.0.1:{port}",
    }
    other_domain = {"ROS_DOMAIN_ID": str(int(os.environ["ROS_DOMAIN_ID"]) % 100 + 1)}
    with ExitStack() as cleanup:

        def start_process(command, variables):
            """`timeout` ends a blocked read, and forwards SIGTERM to the command's children."""
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
            process = subprocess.Popen(
                ["timeout", "60", *command], env=os.environ | variables, **options
            )
            cleanup.enter_context(process)
            cleanup.callback(process.terminate)
            return process.stdout

        start_process(["fastdds", "discovery", "-i", "0", "-l", "127.0.0.1", "-p", str(port)], {})
        received_names = start_process([*python_command, ROBOT], client_variables)
        output = start_process([*python_command, PUBLISHER, "isolated"], client_variables)
        assert output.readline() == "ready\n"
        start_process([*python_command, PUBLISHER, "control"], client_variables | other_domain)
        assert {received_names.readline() for _ in range(20)} == {"control\n"}
