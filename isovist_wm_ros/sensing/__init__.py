"""Conversion of cloud and pose messages to isovist frames, with no dependency on ROS."""

from isovist_wm_ros.sensing.clouds import Cloud, decode_cloud
from isovist_wm_ros.sensing.pipeline import ScanPipeline
from isovist_wm_ros.sensing.pose_buffer import PoseBuffer
from isovist_wm_ros.sensing.settings import ScanSettings

__all__ = [
    "Cloud",
    "PoseBuffer",
    "ScanPipeline",
    "ScanSettings",
    "decode_cloud",
]
