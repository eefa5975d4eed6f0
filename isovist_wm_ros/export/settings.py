"""The options of an export."""

from typing import Annotated

from pydantic import Field

from isovist_wm_ros.mapping import MapSettings
from isovist_wm_ros.settings import Settings


class ExportSettings(Settings):
    start: float = Field(default=0.0, ge=0, description="Time after the first scan [s]")
    end: float | None = Field(default=None, ge=0, description="Time after the first scan [s]")
    horizons: tuple[Annotated[float, Field(ge=0.01, le=60)], ...] = Field(
        default=(1.0,), min_length=1, max_length=16, description="Forecast times [s]"
    )
    topic_patterns: tuple[str, ...] = Field(default=("*",), description="Of the bag's topics")
    voxel_size: float = Field(default=0.1, ge=0.001, le=10, description="Of the points [m]")
    map: MapSettings = MapSettings()
