"""The tracker's part in a forecaster: movers leave the memory and enter the forecasts."""

from collections.abc import Set

import numpy as np

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.frames import Forecast
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.model.keyframes import MemoryFrame
from isovist_wm_ros.tracking import Tracker, render_tracks
from isovist_wm_ros.tracking.backtracking import find_past_cells
from isovist_wm_ros.tracking.pillars import PillarScan

_ERASE_PERIOD_S = 0.25  # a replaced frame is encoded again, so new tracks are erased in batches


class MovingObjects:
    """The tracks of one path, and the pillars of the frames that they may be erased from."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._restart()

    def _restart(self) -> None:
        self.tracker = Tracker(self.grid)
        self.mask = np.broadcast_to(False, self.grid.shape)  # of the newest frame's moving cells
        self._scans: dict[MemoryFrame, PillarScan] = {}
        self._erased_at, self._last_erased_id = -np.inf, -1

    @property
    def is_active(self) -> bool:
        """Whether the newest frame had a timestamp."""
        return self.tracker.free_space is not None

    def observe(
        self,
        depth: np.ndarray,
        world_from_isovist: Pose,
        timestamp: float | None,
        memory_from_isovist: Pose,
    ) -> MemoryFrame:
        """Update the tracks, and return `depth` as a frame, with its moving cells set to NaN."""
        if self.is_active and (timestamp is None or timestamp <= self.tracker.timestamp):
            self._restart()
        if timestamp is None:
            return MemoryFrame(memory_from_isovist, depth)
        self.mask, scan = self.tracker.update(depth, world_from_isovist, timestamp)
        self.mask.flags.writeable = False
        depth[self.mask] = np.nan
        frame = MemoryFrame(memory_from_isovist, depth)
        self._scans[frame] = scan
        return frame

    def erase_past_positions(self, frames: Set[MemoryFrame]) -> dict[MemoryFrame, MemoryFrame]:
        """Return copies without the newly confirmed objects, of those `frames` that show one."""
        self._scans = {frame: scan for frame, scan in self._scans.items() if frame in frames}
        current = self.tracker.free_space
        if current is None or current.timestamp - self._erased_at < _ERASE_PERIOD_S:
            return {}
        tracks = [track for track in self.tracker.get_tracks() if track.id > self._last_erased_id]
        replacements = {}
        for frame, scan in list(self._scans.items()):
            cells = find_past_cells(scan, tracks, current)
            if not np.isnan(frame.depth.take(cells)).all():
                depth = frame.depth.copy()
                depth.put(cells, np.nan)
                replacements[frame] = MemoryFrame(frame.memory_from_isovist, depth)
                self._scans[replacements[frame]] = scan
        if tracks:
            self._erased_at = current.timestamp
            self._last_erased_id = max(track.id for track in tracks)
        return replacements

    def draw_tracks(self, forecast: Forecast, poses: Pose, horizons_s: np.ndarray) -> Forecast:
        """Return the (..., rows, cols) `forecast`, with the tracks drawn into it in place."""
        if self.is_active:
            tracks = self.tracker.get_tracks()
            for index, horizon_s in np.ndenumerate(horizons_s):
                view = Forecast(*(images[index] for images in forecast))
                render_tracks(self.grid, tracks, poses[index], horizon_s, out=view)
        return forecast
