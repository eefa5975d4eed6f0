"""Recorded LiDAR data as a stream of isovist frames."""

from isovist_wm_ros.recordings.source import Recording, is_recording

__all__ = ["Recording", "is_recording"]
