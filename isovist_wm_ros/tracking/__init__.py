"""Detection, tracking and rendering of moving objects, from depth images, poses and timestamps."""

from isovist_wm_ros.tracking.rendering import render_tracks
from isovist_wm_ros.tracking.track import Track
from isovist_wm_ros.tracking.tracker import Tracker

__all__ = ["Track", "Tracker", "render_tracks"]
