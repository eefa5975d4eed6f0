"""Selection of the default device: CUDA only if it reproduces a CPU forecast on this machine."""

import warnings
from copy import deepcopy

import numpy as np
import torch

from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.model.engine import ForecastEngine
from isovist_wm_ros.model.keyframes import MemoryFrame
from isovist_wm_ros.model.memory import SpatialMemory
from isovist_wm_ros.model.network import Network
from isovist_wm_ros.model.weights import select_device

_RELATIVE_TOLERANCE = 0.01
_MIN_AGREEMENT = 0.95  # of cells; a quantile can switch between two nearly equal candidates
_ROOM_BOUNDS_M = np.array([[-11.0, -6.0, -1.6], [17.0, 8.0, 3.0]])


def create_engine(network: Network, device_name: str | None) -> ForecastEngine:
    """Return an engine on the named device or, by default, on CUDA if it passes the self-test."""
    if device_name or not torch.cuda.is_available():
        return ForecastEngine(network, select_device(device_name))
    cpu_engine = ForecastEngine(deepcopy(network), torch.device("cpu"))
    expected = _forecast_test_room(cpu_engine)
    try:
        engine = ForecastEngine(network, select_device("cuda"))
        agreement = np.isclose(_forecast_test_room(engine), expected, _RELATIVE_TOLERANCE).mean()
    except Exception as error:  # drivers, Numba and torch share no exception type
        problem = f"{type(error).__name__}: {error}"
    else:
        if agreement >= _MIN_AGREEMENT:
            return engine
        problem = f"only {agreement:.0%} of cells agree with the CPU"
    warnings.warn(f"the CUDA self-test failed, so the CPU is used ({problem})", stacklevel=1)
    return cpu_engine


@torch.inference_mode()
def _forecast_test_room(engine: ForecastEngine) -> np.ndarray:
    """Return the (3, 1, 2, rows, cols) forecast of two poses, from one frame in a box."""
    directions, memory = engine.design.grid.directions, SpatialMemory(engine.design, engine.device)
    with np.errstate(divide="ignore"):
        depth = np.abs(np.where(directions > 0, *_ROOM_BOUNDS_M[::-1]) / directions).min(axis=-1)
    frame = MemoryFrame(np.eye(4), depth.astype(np.float32))
    memory.frames.add_frame(frame)
    memory.latent_map.add_frame(engine.encode_frame(frame).columns, frame.memory_from_isovist)
    path = np.array([[make_level_pose(3, 1, 0, 0.4), make_level_pose(6, 3, 0, 0.8)]])
    return np.array(engine.forecast_paths(memory, path, recall=False, use_latent_map=True))
