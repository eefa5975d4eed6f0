"""The parameters of the planning outputs, and the braking model that they define."""

import numpy as np
from pydantic import Field

from isovist_wm_ros.settings import Settings


class PlanningSettings(Settings):
    max_speed: float = Field(
        default=0.0, ge=0, le=100, description="The controller's top speed; 0 is unset [m/s]"
    )
    creep_speed: float = Field(
        default=0.3, ge=0, le=100, description="Speed allowed in and near unseen space [m/s]"
    )
    deceleration: float = Field(
        default=1.0, ge=0.01, le=20, description="Deceleration that the robot always reaches [m/s²]"
    )
    reaction_time: float = Field(
        default=0.5, ge=0, le=10, description="From a hazard's appearance to braking [s]"
    )
    robot_radius: float = Field(
        default=0.4, gt=0, le=10, description="Radius of the footprint around the base [m]"
    )
    front_overhang: float = Field(
        default=0.0, ge=0, le=30, description="Length of the body beyond that radius [m]"
    )
    pedestrian_speed: float = Field(
        default=1.4, ge=0, le=10, description="Speed of a hidden person; 0 ignores them [m/s]"
    )
    scan_timeout: float = Field(
        default=0.5, ge=0.01, le=3600, description="Age of a scan at which the speed is 0 [s]"
    )
    gain_range: float = Field(
        default=20.0, ge=1, le=200, description="Sensor range for the information gain [m]"
    )

    def compute_stopping_distance(self, speed: float) -> float:
        """Return the meters of path that a stop from `speed` in m/s needs, overhang included."""
        return self.front_overhang + speed * self.reaction_time + speed**2 / (2 * self.deceleration)

    def compute_stopping_time(self, distances: np.ndarray | float) -> np.ndarray:
        """Return the seconds until rest, from the speeds with these stopping `distances`."""
        travel = np.maximum(distances - self.front_overhang, 0)
        return np.sqrt(self.reaction_time**2 + 2 * travel / self.deceleration)

    def compute_safe_speed(self, distance: float) -> float:
        """Return the highest speed in m/s from which the robot stops within `distance`."""
        return float(
            self.deceleration * (self.compute_stopping_time(distance) - self.reaction_time)
        )
