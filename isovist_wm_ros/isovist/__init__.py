"""The isovist grid, level poses, projection, reprojection and measures."""

from isovist_wm_ros.isovist.grid import Grid
from isovist_wm_ros.isovist.poses import compute_relative_pose, get_heading, make_level_pose
from isovist_wm_ros.isovist.reprojection import compute_reprojection_baseline, fill_holes, reproject

__all__ = [
    "Grid",
    "compute_relative_pose",
    "compute_reprojection_baseline",
    "fill_holes",
    "get_heading",
    "make_level_pose",
    "reproject",
]
