"""Scenes for ray casting: cities, meshes, simulator worlds and procedural scenes."""

from isovist_wm_ros.scenes.extrusion import build_city_scene
from isovist_wm_ros.scenes.loading import load_scene
from isovist_wm_ros.scenes.scene import Building, Scene, Streets

__all__ = ["Building", "Scene", "Streets", "build_city_scene", "load_scene"]
