"""Nodes as child processes, for installations without `ros2 launch`."""

import ctypes
import json
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from isovist_wm_ros.nodes.launch_presets import Preset

_PR_SET_PDEATHSIG = 1
_STOP_TIMEOUT_S = 10.0


@contextmanager
def run_nodes(
    preset: Preset, ros_arguments: Sequence[str] = (), **popen_options: Any
) -> Iterator[dict[str, subprocess.Popen]]:
    """Yield one process per node. None outlives the block, or this process if it is killed."""
    prctl = ctypes.CDLL(None).prctl
    with TemporaryDirectory() as directory, ExitStack() as cleanup:
        processes: dict[str, subprocess.Popen] = {}
        cleanup.callback(_stop_processes, processes)
        for name, parameters in preset.items():
            parameter_path = Path(directory, f"{name}.yaml")
            document = {"/**": {"ros__parameters": parameters}}
            parameter_path.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")
            command = [sys.executable, "-m", "isovist_wm_ros.nodes", name]
            processes[name] = subprocess.Popen(
                [*command, "--ros-args", "--params-file", str(parameter_path), *ros_arguments],
                start_new_session=True,  # Ctrl-C reaches only this process, which stops them
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
                **popen_options,
            )
        yield processes


def _stop_processes(processes: dict[str, subprocess.Popen]) -> None:
    for process in processes.values():
        process.send_signal(signal.SIGINT)
    for process in processes.values():
        try:
            process.wait(timeout=_STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
