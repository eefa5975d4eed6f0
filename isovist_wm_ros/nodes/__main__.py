"""Runs one node: python -m isovist_wm_ros.nodes NAME [--ros-args ...]"""

import gc
import importlib
import os
import signal
import sys
from collections.abc import Callable

from isovist_wm_ros.errors import IsovistError
from isovist_wm_ros.nodes.middleware import (
    PROFILE_PATH,
    UDP_INPUT_PROFILE_PATH,
    configure_large_messages,
)

NODE_CLASS_NAMES = {
    "bag_player": "BagPlayer",
    "lidar_isovist": "LidarIsovist",
    "mesh_isovist": "MeshIsovist",
    "predictor": "Predictor",
}


def main(name: str) -> None:
    """Run the node with the ROS arguments in `sys.argv` until SIGINT or SIGTERM."""
    if name not in NODE_CLASS_NAMES:
        sys.exit(f"error: unknown node {name!r}. Choose from: {', '.join(NODE_CLASS_NAMES)}")
    # The nodes' matrices are small, and idle BLAS threads spin on cores that the network needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    configure_large_messages(UDP_INPUT_PROFILE_PATH if name == "lidar_isovist" else PROFILE_PATH)
    _set_interrupt_handler(lambda: os._exit(0))  # imports are not safe to unwind
    try:
        _run_node(name)
    except (IsovistError, OSError) as error:
        sys.exit(f"{name}: error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(
            f"{name}: error: {sys.executable} cannot import '{error.name}'. Activate the "
            "environment that has it, or run pip install '.[all]' in the isovist_wm_ros checkout."
        )


def _run_node(name: str) -> None:
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    def abort_startup() -> None:
        rclpy.try_shutdown()
        os._exit(0)  # kernel compilation is not safe to unwind

    node_class = getattr(importlib.import_module(f"{__package__}.{name}"), NODE_CLASS_NAMES[name])
    # rclpy's own handler would shut the context down while the worker thread is publishing.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    _set_interrupt_handler(abort_startup)
    try:
        node = node_class()
        gc.freeze()  # a full collection of torch's and Numba's objects takes longer than a scan
        _set_interrupt_handler(node.request_stop)
        node.run()
    finally:
        rclpy.try_shutdown()


def _set_interrupt_handler(handler: Callable[[], object]) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: handler())


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "")
