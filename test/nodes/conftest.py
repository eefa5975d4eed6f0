import os

import pytest


@pytest.fixture(scope="session")
def ros():
    """An rclpy context on a private ROS domain, restricted to this machine."""
    rclpy = pytest.importorskip("rclpy")
    from rclpy.signals import SignalHandlerOptions

    from isovist_wm_ros.nodes.middleware import (
        configure_large_messages,
        get_profile_variable,
        isolate_ros_graph,
    )

    isolate_ros_graph()
    configure_large_messages()
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    rclpy.create_node("profile_loader").destroy_node()  # Fast DDS reads its profile only once
    del os.environ[get_profile_variable()]  # so that each node process selects its own
    yield
    rclpy.try_shutdown()
