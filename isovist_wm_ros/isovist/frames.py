"""Observed and forecast isovists with their stamps and poses, as plain arrays."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from isovist_wm_ros.isovist.poses import Pose


class SensorView(NamedTuple):
    """One LiDAR's scan as a level depth image at that sensor's own position."""

    world_from_isovist: Pose
    depth: np.ndarray  # (rows, cols) float32, m


@dataclass(frozen=True)
class IsovistFrame:
    """One scan as an isovist. Poses of two frames are comparable only if `epoch` is equal."""

    stamp_ns: int
    world_frame_id: str
    world_from_isovist: Pose
    world_from_base: Pose
    depth: np.ndarray  # (rows, cols) float32, m
    visible: np.ndarray | None = None  # (rows, cols) bool field of view; None for all directions
    epoch: int = 0
    # (N, 3) float32 deskewed returns in the isovist frame, m; empty if only the image is known
    points: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.float32))
    labels: np.ndarray | None = None  # (N,) ground truth of each point, for scoring only
    # The new scans of a frame that fuses several LiDARs; empty if `depth` is one sensor's scan.
    views: tuple[SensorView, ...] = ()

    @property
    def measured_views(self) -> tuple[SensorView, ...]:
        """The images whose rays a sensor measured. Only these are evidence of free space."""
        return self.views or (SensorView(self.world_from_isovist, self.depth),)


class Forecast(NamedTuple):
    """The median range and a 90% interval, in m: float32, never NaN, and +inf for no surface."""

    depth: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True)
class StampedForecast:
    """A forecast of K views with the frame that it was computed from: a Forecast message."""

    frame: IsovistFrame
    action: str  # the source of the future poses, as Forecast.msg lists them
    horizons: tuple[float, ...]  # s after the scan's stamp; NaN for a path without timing
    world_from_bases: Pose  # (K, 4, 4)
    world_from_isovists: Pose  # (K, 4, 4)
    forecast: Forecast  # of (K, rows, cols) arrays
