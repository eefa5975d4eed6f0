"""A TF tree that interpolates, never blocks, and recovers when time goes backwards."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from isovist_wm_ros.errors import PoseError
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.sensing.continuity import PoseSample
from isovist_wm_ros.sensing.messages import (
    invert_pose,
    normalize_frame_id,
    to_nanoseconds,
    to_pose_matrices,
    to_pose_vector,
)
from isovist_wm_ros.sensing.pose_history import OdometryHistory, PoseHistory

_LATEST_NS = 2**62
_IDENTITY = np.eye(4)


class _StaticLink(NamedTuple):
    parent: str
    pose: Sequence[float]
    parent_from_child: Pose


class PoseBuffer:
    """Transforms between named frames. Stamps are integer nanoseconds."""

    def __init__(self) -> None:
        self.rejected_count = (
            0  # count of poses that were not finite, had no rotation or closed a cycle
        )
        self._links: dict[str, _StaticLink | PoseHistory] = {}  # by child frame
        self._mounts: dict[str, dict[str, Pose]] = {}  # cache of lookup_mounts

    def add_tf(self, message: Any, static: bool = False) -> None:
        for item in message.transforms:
            pose = to_pose_vector(item.transform.translation, item.transform.rotation)
            stamp_ns = None if static else to_nanoseconds(item.header.stamp)
            self.add(item.header.frame_id, item.child_frame_id, pose, stamp_ns)

    def add(
        self, parent: str, child: str, pose: Sequence[float], stamp_ns: int | None = None
    ) -> None:
        """Store the pose vector of `child` in `parent`. Without `stamp_ns`, it is static."""
        parent, child = normalize_frame_id(parent), normalize_frame_id(child)
        norm = math.hypot(*pose[3:])
        is_valid = math.hypot(*pose[:3]) < 1e9 and 0.5 < norm < 2
        if not is_valid or child in self.list_ancestors(parent):
            self.rejected_count += 1
            return
        pose = (*pose[:3], *(value / norm for value in pose[3:]))
        link = self._links.get(child)
        if stamp_ns is None:
            if not (isinstance(link, _StaticLink) and (link.parent, link.pose) == (parent, pose)):
                self._links[child] = _StaticLink(parent, pose, to_pose_matrices(np.array(pose)))
                self._mounts = {}
            return
        if not isinstance(link, PoseHistory):
            link = self._links[child] = PoseHistory(parent, child)
            self._mounts = {}
        link.add(parent, PoseSample(stamp_ns, pose))

    def clear(self, min_stamp_ns: float = -math.inf) -> None:
        """Remove the dynamic links whose latest stamp is at least `min_stamp_ns`."""
        self._links = {
            child: link
            for child, link in self._links.items()
            if isinstance(link, _StaticLink) or link.stamps_ns[-1] < min_stamp_ns
        }

    def list_frames(self) -> list[str]:
        """Return every frame that has a parent, sorted by name."""
        return sorted(self._links)

    def list_ancestors(self, frame: str) -> list[str]:
        """Return `frame`, its parent, and so on up to the root."""
        frames = [normalize_frame_id(frame)]
        while link := self._links.get(frames[-1]):
            frames.append(link.parent)
        return frames

    def list_connected_frames(self, frame: str) -> list[str]:
        """Return every frame in the tree of `frame`, starting with its ancestors."""
        ancestors = self.list_ancestors(frame)
        others = (other for other in self.list_frames() if other not in ancestors)
        return ancestors + [f for f in others if self.list_ancestors(f)[-1] == ancestors[-1]]

    def is_dynamic(self, frame: str) -> bool:
        """Return whether the link from `frame` to its parent changes with time."""
        return isinstance(self._links.get(frame), PoseHistory)

    def lookup(self, target: str, source: str, stamp_ns: int | None = None) -> Pose:
        """Return `target_from_source` at `stamp_ns`, or by default from each link's latest pose."""
        if stamp_ns is None:
            stamp_ns = _LATEST_NS
        else:
            self.require(target, source, stamp_ns)
        return self.lookup_trajectory(target, source, np.array([stamp_ns]))[0]

    def lookup_trajectory(self, target: str, source: str, stamps_ns: np.ndarray) -> Pose:
        """Return (N, 4, 4) `target_from_source`. Outside the known times, the pose is constant."""
        target_side, source_side = self._find_path(target, source)
        poses = np.empty((len(stamps_ns), 4, 4))
        poses[:] = self._compose_links(source_side, stamps_ns)
        if target_side:
            return invert_pose(self._compose_links(target_side, stamps_ns)) @ poses
        return poses

    def lookup_mounts(self, frame: str) -> dict[str, Pose]:
        """Return `frame_from_other` for each frame that static links join to `frame`, itself first.

        The result is the same object until a static link changes.
        """
        if frame not in self._mounts:
            self._mounts[frame] = {
                other: self.lookup(frame, other)
                for other in self.list_connected_frames(frame)
                if not self._list_histories(frame, other)
            }
        return self._mounts[frame]

    def require(self, target: str, source: str, stamp_ns: int) -> None:
        """Raise PoseError unless every link between the frames is known at `stamp_ns`."""
        for history in self._list_histories(target, source):
            history.require(stamp_ns)

    def track_odometry(self, world: str, body: str) -> list[OdometryHistory]:
        """Return the dynamic links between the frames, which are checked for jumps from now on."""
        histories, world_ancestors = [], self.list_ancestors(world)
        for history in self._list_histories(world, body):
            if not isinstance(history, OdometryHistory):
                history = OdometryHistory(history, is_inverted=history.child in world_ancestors)
                self._links[history.child] = history
            histories.append(history)
        return histories

    def _compose_links(self, frames: Sequence[str], stamps_ns: np.ndarray) -> Pose:
        """Return the transform from the first of `frames` to the parent of the last."""
        poses: Pose = _IDENTITY
        for link in (self._links[frame] for frame in frames):
            if isinstance(link, _StaticLink):
                poses = link.parent_from_child @ poses
            else:
                poses = link.interpolate(stamps_ns) @ poses
        return poses

    def _list_histories(self, target: str, source: str) -> list[PoseHistory]:
        links = (self._links[frame] for side in self._find_path(target, source) for frame in side)
        return [link for link in links if isinstance(link, PoseHistory)]

    def _find_path(self, target: str, source: str) -> tuple[list[str], list[str]]:
        """Return the ancestors of each frame that are below their nearest common ancestor."""
        target_side, source_side = self.list_ancestors(target), self.list_ancestors(source)
        common = next((frame for frame in source_side if frame in target_side), None)
        if common is None:
            raise PoseError(f"no transform links {target!r} to {source!r}")
        return target_side[: target_side.index(common)], source_side[: source_side.index(common)]
