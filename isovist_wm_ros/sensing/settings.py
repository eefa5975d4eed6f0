"""Settings of the scan pipeline."""

import numpy as np
from pydantic import Field, model_validator

from isovist_wm_ros.errors import SettingsError
from isovist_wm_ros.settings import Settings


class ScanSettings(Settings):
    odom_frame: str = Field(
        default="", description="The continuous, world-fixed frame; empty detects it"
    )
    base_frame: str = Field(
        default="", description="The robot's frame, x forward; empty detects it"
    )
    min_range: float = Field(
        default=0.3, ge=0, description="Returns nearer to the sensor are ignored [m]"
    )
    self_box: tuple[float, ...] = Field(
        default=(),
        description="The robot's body in the base frame: xmin ymin zmin xmax ymax zmax [m]",
    )
    mount: tuple[float, ...] = Field(
        default=(),
        description="The sensor in the base frame, instead of TF: x y z roll pitch yaw [m, rad]",
    )
    deskew: bool = Field(
        default=True, description="Correct each point for the motion during its sweep"
    )
    max_wait: float = Field(default=0.5, ge=0, description="How long a scan waits for its pose [s]")
    queue_size: int = Field(default=10, ge=1, description="How many scans may wait for their poses")

    @model_validator(mode="after")
    def _check_consistency(self) -> "ScanSettings":
        for name in ("self_box", "mount"):
            values = getattr(self, name)
            if len(values) not in (0, 6):
                raise SettingsError(f"{name} must have 0 or 6 values, got {list(values)}")
        if not np.less(self.self_box[:3], self.self_box[3:]).all():
            raise SettingsError(
                "self_box must be xmin ymin zmin xmax ymax zmax with each minimum below its "
                f"maximum, got {list(self.self_box)}"
            )
        return self
