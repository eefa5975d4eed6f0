"""Detection of the robot's frames, and lookup of its sensors' poses in TF or odometry messages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from isovist_wm_ros.errors import PoseError
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.sensing.messages import (
    SECOND_NS,
    from_pose_matrix,
    invert_pose,
    normalize_frame_id,
    to_nanoseconds,
    to_pose_matrices,
    to_pose_vector,
)
from isovist_wm_ros.sensing.pose_buffer import PoseBuffer
from isovist_wm_ros.sensing.pose_history import OdometryHistory
from isovist_wm_ros.sensing.settings import ScanSettings

_BASE_NAMES = ("base_link", "base_footprint")
_ODOM_NAMES = ("odom", "odom_combined")
_LIDAR_ODOM_NAMES = ("odom_lidar", "camera_init")  # KISS-ICP's; LOAM's and FAST-LIO's
_FIXED_NAMES = (*_ODOM_NAMES, "map", "world", *_LIDAR_ODOM_NAMES)
_ODOMETRY_TIMEOUT_NS = SECOND_NS  # after this, odometry with other frame ids takes over


class NoOdometryError(PoseError):
    """Neither TF nor an odometry topic provides the robot's motion."""


@dataclass(frozen=True)
class TransformChain:
    """The path from the frame `sensor` to `world`: through TF to `body`, then through `motion`."""

    world: str
    base: str
    sensor: str
    body: str
    motion: PoseBuffer
    histories: Sequence[OdometryHistory]  # the dynamic links in `motion`; none if stationary

    def get_segment(self, stamp_ns: int) -> tuple[str | int, ...]:
        """Return a key that is equal for two stamps unless the odometry jumps between them."""
        starts_ns = (history.get_segment_start(stamp_ns) for history in self.histories)
        return (self.world, *(start_ns for start_ns in starts_ns if start_ns is not None))


class PoseResolver:
    """Prefers the frame `odom`, which is continuous, to one that jumps on relocalization."""

    def __init__(self, settings: ScanSettings) -> None:
        self.tf = PoseBuffer()
        self.odometry = PoseBuffer()
        self.base_from_mount: Pose | None = None  # the `mount` setting
        if settings.mount:
            quaternion = Rotation.from_euler("xyz", settings.mount[3:]).as_quat()
            self.base_from_mount = to_pose_matrices(np.r_[settings.mount[:3], quaternion])
        self._odom_frame = normalize_frame_id(settings.odom_frame)
        self._base_frame = normalize_frame_id(settings.base_frame)
        self._odometry_body = ""  # child_frame_id of the odometry messages in use
        self._odometry_stamp_ns = 0

    def add_odometry(self, message: Any) -> None:
        world = normalize_frame_id(message.header.frame_id) or self._odom_frame or "odom"
        body = normalize_frame_id(message.child_frame_id) or self._base_frame or "base_link"
        pose = to_pose_vector(message.pose.pose.position, message.pose.pose.orientation)
        stamp_ns = to_nanoseconds(message.header.stamp)
        self.odometry.add(world, body, pose, stamp_ns)
        is_stale = abs(stamp_ns - self._odometry_stamp_ns) > _ODOMETRY_TIMEOUT_NS
        if body == self._odometry_body or is_stale or not self._get_odometry_world():
            self._odometry_body, self._odometry_stamp_ns = body, stamp_ns

    def is_world_frame(self, frame: str) -> bool:
        configured = (self._odom_frame, self._get_odometry_world())
        return is_fixed_frame(frame) or (bool(frame) and frame in configured)

    def is_base_frame(self, frame: str) -> bool:
        return bool(frame) and (frame == self._base_frame or _has_name(frame, _BASE_NAMES))

    def resolve_chain(self, frame: str) -> TransformChain:
        """Return the chain for clouds in `frame`, or raise PoseError if a link has not arrived.

        For a fixed `frame`, the chain starts at the robot's base.
        """
        if not self.is_world_frame(frame):
            self._apply_mount(frame)
            return self._find_chain(frame)
        if not (body := self._find_moving_body()):
            raise PoseError(
                f"the clouds are in the fixed frame {frame!r}, and neither TF nor odometry gives "
                "the robot's pose in it; use the driver's own topic"
            )
        return self._find_chain(self._select_base(body, body))

    def find_base_frame(self, sensor: str, body: str) -> str:
        """Return the frame that gives the robot's heading; `body` if TF has no base frame."""
        self._apply_mount(sensor)
        return self._select_base(sensor, body)

    def require(self, chain: TransformChain, stamp_ns: int) -> None:
        """Raise PoseError unless the sensor's pose at `stamp_ns` is known."""
        chain.motion.require(chain.world, chain.body, stamp_ns)
        self.tf.require(chain.body, chain.sensor, stamp_ns)

    def lookup_poses(self, chain: TransformChain, stamps_ns: np.ndarray) -> tuple[Pose, Pose]:
        """Return `world_from_base` at `stamps_ns[0]`, and (N, 4, 4) `world_from_sensor`."""
        world_from_body = chain.motion.lookup_trajectory(chain.world, chain.body, stamps_ns)
        body_from_base = self.tf.lookup_trajectory(chain.body, chain.base, stamps_ns[:1])
        body_from_sensor = self.tf.lookup_trajectory(chain.body, chain.sensor, stamps_ns)
        return world_from_body[0] @ body_from_base[0], world_from_body @ body_from_sensor

    def _find_chain(self, sensor: str) -> TransformChain:
        world, odometry_world = self._find_world_frame(sensor), self._get_odometry_world()
        if world and (self._odom_frame or _has_name(world, _ODOM_NAMES) or not odometry_world):
            motion, body = self.tf, self._get_adjacent_frame(world, sensor)
        elif not odometry_world:
            raise self._make_link_error(sensor)
        elif self._odom_frame not in ("", odometry_world):
            raise PoseError(
                f"odom_frame is {self._odom_frame!r}, but TF does not link it to {sensor!r}, and "
                f"the odometry messages are in {odometry_world!r}"
            )
        else:
            motion, world, body = self.odometry, odometry_world, self._odometry_body
            if body not in self.tf.list_connected_frames(sensor):
                raise _make_mount_error(body, sensor)
        base = self._select_base(sensor, body)
        histories = motion.track_odometry(world, base if motion is self.tf else body)
        return TransformChain(world, base, sensor, body, motion, histories)

    def _get_odometry_world(self) -> str | None:
        return next(iter(self.odometry.list_ancestors(self._odometry_body)[1:]), None)

    def _find_world_frame(self, sensor: str) -> str | None:
        """Return the fixed frame in TF. It is an ancestor, or as with KISS-ICP, a descendant."""
        if self._odom_frame:
            is_connected = self._odom_frame in self.tf.list_connected_frames(sensor)
            return self._odom_frame if is_connected else None
        ancestors = self.tf.list_ancestors(sensor)
        if odom := _find_by_name(ancestors, _ODOM_NAMES):
            return odom
        base = self._base_frame or _find_by_name(ancestors, _BASE_NAMES)
        base_ancestors = ancestors[ancestors.index(base) :] if base in ancestors else ancestors
        if moving := next(filter(self.tf.is_dynamic, base_ancestors), None):
            return ancestors[ancestors.index(moving) + 1]
        dynamic_frames = list(filter(self.tf.is_dynamic, self.tf.list_connected_frames(sensor)))
        return _find_by_name(dynamic_frames, _FIXED_NAMES) or _find_by_name(ancestors, _FIXED_NAMES)

    def _get_adjacent_frame(self, frame: str, destination: str) -> str:
        """Return the frame that follows `frame` on the TF path to `destination`."""
        ancestors = self.tf.list_ancestors(destination)
        if frame in ancestors:
            return ancestors[ancestors.index(frame) - 1]
        return self.tf.list_ancestors(frame)[1]

    def _select_base(self, sensor: str, body: str) -> str:
        frames = self.tf.list_connected_frames(sensor)
        if _has_name(body, ("os_lidar",)):  # Ouster's, which faces backwards
            body = _find_by_name(frames, ("os_sensor",)) or body
        base = self._base_frame or _find_by_name(frames, _BASE_NAMES) or body
        if base not in frames:
            raise _make_mount_error(base, sensor)
        return base

    def _apply_mount(self, sensor: str) -> None:
        """Link `sensor` to the base by the `mount` setting."""
        if self.base_from_mount is None or self.is_base_frame(sensor):
            return
        base, body = self._base_frame or "base_link", self._find_moving_body()
        if body and body != sensor and not self._base_frame:
            connected_base = _find_by_name(self.tf.list_connected_frames(body), _BASE_NAMES)
            base = body if body == self._odometry_body else connected_base or body
        if body == sensor and self.tf.is_dynamic(sensor):  # the sensor keeps its parent
            self.tf.add(sensor, base, from_pose_matrix(invert_pose(self.base_from_mount)))
        else:
            self.tf.add(base, sensor, from_pose_matrix(self.base_from_mount))

    def _find_moving_body(self) -> str | None:
        """Return the frame whose pose in a fixed frame is published, as odometry or on TF."""
        if self._get_odometry_world():
            return self._odometry_body
        bodies = []
        for child in filter(self.tf.is_dynamic, self.tf.list_frames()):
            parent = self.tf.list_ancestors(child)[1]
            if self.is_world_frame(parent) != self.is_world_frame(child):
                bodies.append(child if self.is_world_frame(parent) else parent)
        return _find_by_name(bodies, _BASE_NAMES) or next(iter(bodies), None)

    def _make_link_error(self, sensor: str) -> PoseError:
        body = self._find_moving_body()
        if body and body not in self.tf.list_connected_frames(sensor):
            return _make_mount_error(body, sensor)
        return NoOdometryError(
            f"no pose of {sensor!r} in {self._odom_frame or 'odom'!r}: TF has "
            f"{' in '.join(self.tf.list_ancestors(sensor))}, and no odometry has arrived. "
            "Publish either, or name the fixed frame (odom_frame, --odom-frame)"
        )


def is_fixed_frame(frame: str) -> bool:
    """Return whether `frame` has a conventional name of a world-fixed frame."""
    return _has_name(frame, _FIXED_NAMES)


def _make_mount_error(base: str, sensor: str) -> PoseError:
    return PoseError(
        f"no transform links {base!r} to {sensor!r}. Publish or record /tf_static (of a split "
        "bag, give the whole directory), or set the mount: --mount X Y Z ROLL PITCH YAW"
    )


def _has_name(frame: str, names: Sequence[str]) -> bool:
    """Return whether `frame`, without a robot's prefix, is one of `names`."""
    return frame.rpartition("/")[2] in names


def _find_by_name(frames: Sequence[str], names: Sequence[str]) -> str | None:
    """Return the frame that has the earliest of `names`."""
    return next((frame for name in names for frame in frames if _has_name(frame, (name,))), None)
