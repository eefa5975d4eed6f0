"""Odometry estimated from the clouds with KISS-ICP, for recordings without poses."""

from typing import Any

import numpy as np

from isovist_wm_ros.errors import InputError, PoseError
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.recordings.messages import make_odometry_message
from isovist_wm_ros.sensing.clouds import Cloud, decode_cloud
from isovist_wm_ros.sensing.messages import SECOND_NS


class ScanMatcher:
    """Estimates one sensor's pose in a frame `odom`, starting from `odom_from_start`."""

    def __init__(self, odom_from_start: Pose, min_range: float) -> None:
        self._odom_from_start = odom_from_start
        self._min_range = min_range
        self._icp: Any = None

    def register_cloud(self, message: Any) -> list[Any]:
        """Return the Odometry message for the end of a PointCloud2's sweep.

        The first cloud also yields one for its start, and an unusable cloud yields none.
        """
        try:
            cloud = decode_cloud(message)
        except InputError:
            return []  # ScanPipeline reports the same error
        if not len(cloud.points):
            return []
        start_s, end_s = cloud.sweep_s
        samples = []
        if self._icp is None:
            self._icp = self._create_icp(cloud)
            samples.append((min(start_s, 0), self._odom_from_start))
        phases = np.empty(0) if cloud.times is None else (cloud.times - start_s) / (end_s - start_s)
        self._icp.register_frame(cloud.points.astype(np.float64), phases)
        samples.append((end_s, self._odom_from_start @ self._icp.last_pose))
        return [
            make_odometry_message(
                cloud.stamp_ns + round(offset_s * SECOND_NS), cloud.frame_id, pose
            )
            for offset_s, pose in samples
        ]

    def _create_icp(self, first_cloud: Cloud) -> Any:
        try:
            from kiss_icp.config import KISSConfig
            from kiss_icp.kiss_icp import KissICP
        except ModuleNotFoundError as error:
            raise PoseError(
                "the recording has no poses for its clouds. Record /tf or odometry too, or have "
                "them estimated: pip install kiss-icp"
            ) from error
        config = KISSConfig()
        config.data.min_range = self._min_range
        typical_range_m = np.percentile(np.linalg.norm(first_cloud.points, axis=1), 90)
        config.mapping.voxel_size = float(np.clip(typical_range_m / 40, 0.1, 1.0))  # finer indoors
        return KissICP(config)
