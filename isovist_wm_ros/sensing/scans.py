"""From one sensor's cloud to a scan with poses, and from that scan to a level isovist."""

from dataclasses import dataclass, replace

import numpy as np

from isovist_wm_ros.errors import SensorDataError
from isovist_wm_ros.isovist import Grid, compute_relative_pose, get_heading, make_level_pose
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.isovist.scan_conversion import ScanConverter
from isovist_wm_ros.sensing.clouds import Cloud
from isovist_wm_ros.sensing.deskew import deskew, transform_points
from isovist_wm_ros.sensing.leveling import LevelFrame
from isovist_wm_ros.sensing.messages import SECOND_NS, invert_pose
from isovist_wm_ros.sensing.pose_resolver import PoseResolver, TransformChain
from isovist_wm_ros.sensing.return_filter import ReturnFilter
from isovist_wm_ros.sensing.settings import ScanSettings
from isovist_wm_ros.sensing.viewpoint import find_viewpoint

_SWEEP_POSE_COUNT = 9


@dataclass(frozen=True)
class PosedScan:
    """The returns of one cloud in the sensor's frame, with their poses in `chain.world`."""

    cloud: Cloud
    self_returns: np.ndarray  # (M, 3), from the robot's body
    chain: TransformChain
    segment: tuple[str | int, ...]  # see TransformChain.get_segment
    world_from_base: Pose  # at the stamp
    world_from_sensors: Pose  # (1 + K, 4, 4): at the stamp, and at each of `knots`
    knots: np.ndarray  # (K,) s after the stamp, across the sweep; empty without point times
    converter: ScanConverter

    def to_frame(self, level_frame: LevelFrame | None, epoch: int) -> IsovistFrame:
        """Return the isovist at the sensor, in `level_frame` if there is one."""
        cloud, converter, world_frame_id = self.cloud, self.converter, self.chain.world
        world_from_base, world_from_sensors = self.world_from_base, self.world_from_sensors
        if level_frame:
            world_frame_id, odom_from_level = level_frame.child, level_frame.parent_from_child
            world_from_base = compute_relative_pose(odom_from_level, world_from_base)
            world_from_sensors = compute_relative_pose(odom_from_level, world_from_sensors)
        x, y, z = world_from_sensors[0, :3, 3]
        world_from_isovist = make_level_pose(x, y, z, float(get_heading(world_from_base)))
        isovist_from_sensors = compute_relative_pose(world_from_isovist, world_from_sensors)
        isovist_from_sensor, rotation = isovist_from_sensors[0], isovist_from_sensors[0, :3, :3]

        if cloud.times is None or not len(self.knots):
            points, deskewed = transform_points(cloud.points, isovist_from_sensor), None
        else:
            points = deskewed = deskew(
                cloud.points, cloud.times, self.knots, isovist_from_sensors[1:]
            )
        depth = converter.convert(
            cloud.points, rotation, deskewed=deskewed, masked=self.self_returns
        )
        visible = converter.get_visible_mask(rotation)
        if len(self.self_returns):
            visible &= np.isnan(converter.grid.from_points(self.self_returns, isovist_from_sensor))
        return IsovistFrame(
            stamp_ns=cloud.stamp_ns,
            world_frame_id=world_frame_id,
            world_from_isovist=world_from_isovist,
            world_from_base=world_from_base,
            depth=depth,
            visible=visible | ~np.isnan(depth),
            epoch=epoch,
            points=points,
            labels=cloud.labels,
        )


class ScanBuilder:
    """Holds what has been estimated about one sensor: viewpoint, beam pattern and return counts."""

    def __init__(self, grid: Grid, settings: ScanSettings, resolver: PoseResolver) -> None:
        self.return_filter = ReturnFilter(settings)
        self._resolver = resolver
        self._converter = ScanConverter(grid)
        self._mounts: dict[str, Pose] | None = None  # from which `viewpoint` was selected
        self.viewpoint = ""  # the frame that measured a transformed cloud

    def build_scan(self, cloud: Cloud, chain: TransformChain) -> PosedScan:
        """Return `cloud` with its poses, or raise InputError if it cannot be used."""
        resolver = self._resolver
        is_registered = cloud.frame_id != chain.sensor  # in a fixed frame, so already deskewed
        start, end = (0.0, 0.0) if is_registered else cloud.sweep_s
        knots = np.linspace(start, end, _SWEEP_POSE_COUNT if start < end else 0)
        stamps_ns = cloud.stamp_ns + np.round(np.append(0, knots) * SECOND_NS).astype(np.int64)
        world_from_base, world_from_sensors = resolver.lookup_poses(chain, stamps_ns)
        if is_registered:
            world_from_cloud = resolver.tf.lookup(chain.world, cloud.frame_id)
            base_from_cloud = compute_relative_pose(world_from_base, world_from_cloud)
            cloud = replace(cloud, points=transform_points(cloud.points, base_from_cloud))
        if is_registered or resolver.is_base_frame(cloud.frame_id):
            base_from_sensor = self._find_mount(cloud, chain, is_registered)
            points = transform_points(cloud.points, invert_pose(base_from_sensor))
            cloud = replace(cloud, points=points)
            world_from_sensors = world_from_sensors @ base_from_sensor
        base_from_sensor = compute_relative_pose(world_from_base, world_from_sensors[0])
        cloud, self_returns = self.return_filter.apply(cloud, base_from_sensor)
        segment = chain.get_segment(cloud.stamp_ns)
        poses = world_from_base, world_from_sensors
        return PosedScan(cloud, self_returns, chain, segment, *poses, knots, self._converter)

    def _find_mount(self, cloud: Cloud, chain: TransformChain, is_registered: bool) -> Pose:
        """Return the sensor's pose in `chain.sensor`, the frame of `cloud.points`."""
        mounts = candidates = self._resolver.tf.lookup_mounts(chain.sensor)
        if (base_from_mount := self._resolver.base_from_mount) is not None:
            candidates = {
                "mount": self._resolver.tf.lookup(chain.sensor, chain.base) @ base_from_mount
            }
        if mounts is self._mounts:
            candidates = {self.viewpoint: candidates[self.viewpoint]}
            if not is_registered:  # a registered cloud is checked again, since it may grow to a map
                return candidates[self.viewpoint]
        if (viewpoint := find_viewpoint(cloud.points, candidates)) is None:
            raise SensorDataError(
                f"the cloud in the {'fixed' if is_registered else 'base'} frame "
                f"{cloud.frame_id!r} is "
                f"not one scan from any of {list(candidates)[:8]}. Use the driver's own topic, "
                "publish the sensor's mount on /tf_static, or set the mount"
            )
        if viewpoint != self.viewpoint:
            self._converter = ScanConverter(self._converter.grid)
        self._mounts, self.viewpoint = mounts, viewpoint
        return candidates[viewpoint]
