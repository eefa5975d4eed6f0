"""The parameters of the observed map."""

from pydantic import Field, model_validator

from isovist_wm_ros.errors import SettingsError
from isovist_wm_ros.settings import Settings

MAX_WINDOW_CELLS = 4000


class MapSettings(Settings):
    resolution: float = Field(default=0.2, gt=0, description="Side of a map cell [m]")
    size: float = Field(
        default=80.0, gt=0, description="Side of the window; scans are mapped out to half of it [m]"
    )
    robot_height: float = Field(
        default=1.8, gt=0, description="Anything higher above the ground is a ceiling [m]"
    )
    step_height: float = Field(default=0.15, gt=0, description="Anything lower is driven over [m]")
    max_slope: float = Field(default=0.4, gt=0, description="The steepest ground [rise over run]")
    interpolation_range: float = Field(
        default=10.5, gt=0, description="Up to here, floor between distant beams is free [m]"
    )
    memory_mb: float = Field(
        default=256.0, gt=0, description="Past this, the tiles seen longest ago are dropped [MB]"
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> "MapSettings":
        if self.step_height >= self.robot_height:
            raise SettingsError(
                f"step_height ({self.step_height:g} m) must be less than "
                f"robot_height ({self.robot_height:g} m)"
            )
        if not 2 <= self.size / self.resolution <= MAX_WINDOW_CELLS:
            raise SettingsError(
                f"size ({self.size:g} m) must be 2 to {MAX_WINDOW_CELLS} times "
                f"resolution ({self.resolution:g} m)"
            )
        return self

    @property
    def window_cell_count(self) -> int:
        """The number of cells along a side of the window."""
        return round(self.size / self.resolution)
