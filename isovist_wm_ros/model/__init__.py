"""The world model. Torch is imported only on the first access to `Forecaster`."""

from typing import TYPE_CHECKING, Any

from isovist_wm_ros.isovist.frames import Forecast
from isovist_wm_ros.model.checkpoint import read_checkpoint_grid

if TYPE_CHECKING:
    from isovist_wm_ros.model.forecaster import Forecaster

__all__ = ["Forecast", "Forecaster", "read_checkpoint_grid"]


def __getattr__(name: str) -> Any:
    if name != "Forecaster":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from isovist_wm_ros.model.forecaster import Forecaster

    return Forecaster
