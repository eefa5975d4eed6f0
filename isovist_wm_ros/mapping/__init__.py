"""The bird's-eye map of what has been observed."""

from isovist_wm_ros.mapping.observed import ObservedMap
from isovist_wm_ros.mapping.settings import MapSettings
from isovist_wm_ros.mapping.traversability import FREE, OCCUPIED, UNKNOWN
from isovist_wm_ros.mapping.window import MapWindow

__all__ = ["FREE", "OCCUPIED", "UNKNOWN", "MapSettings", "MapWindow", "ObservedMap"]
