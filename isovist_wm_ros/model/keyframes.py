"""The geometric memory: which frames are stored, and which are reprojected for a target."""

from collections import deque
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from isovist_wm_ros.isovist import get_heading
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.model.design import Design

BUDGET_MB = 256  # of depth images; the oldest keyframes are evicted first
_MAX_VISIT_INDEX_GAP = 3  # keyframes stored further apart belong to different visits
_METERS_PER_RADIAN = 2.0  # turning counts as travel, since it changes a narrow field of view
_MAX_STEP_M = 40.0  # a longer step starts a new path
_RECALL_RADIUS_M = 30.0
_LEVEL_TOLERANCE_M, _LEVEL_SLOPE = 1.5, 0.06  # height difference within one level: base and per m


class MemoryFrame:
    """An immutable isovist, posed in the memory frame. Caches key on its identity."""

    def __init__(self, memory_from_isovist: Pose, depth: np.ndarray) -> None:
        self.memory_from_isovist, self.depth = memory_from_isovist, depth

    @cached_property
    def pose_vector(self) -> np.ndarray:
        """(4,) x, y and z in m, and the heading in radians."""
        return np.append(self.memory_from_isovist[:3, 3], get_heading(self.memory_from_isovist))


class SourceFrames(NamedTuple):
    """The frames to reproject for one target."""

    recent: list[MemoryFrame]  # of the current path, newest first
    recalled: list[MemoryFrame]  # of any path, nearest first
    visits: list[list[MemoryFrame]]  # the earlier passes that recalled frames belong to


class KeyframeStore:
    """The frames of the current path, and keyframes of all paths within a memory budget."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.keyframes: list[MemoryFrame] = []  # oldest first
        self._pose_vectors = np.empty((0, 4))
        self._capacity = BUDGET_MB * 2**20 // (4 * design.grid.rows * design.grid.cols)
        self.start_path()

    def start_path(self) -> None:
        """Clear the current path, and keep the stored keyframes."""
        self.recent_frames: deque[MemoryFrame] = deque(maxlen=self.design.burst)  # newest first
        self.history: deque[MemoryFrame] = deque(maxlen=self.design.history)  # keyframes, likewise
        self.frames_since_keyframe = 0

    def add_frame(self, frame: MemoryFrame) -> bool:
        """Append `frame` to the current path, and return whether it is a keyframe."""
        if self.recent_frames and compute_separation(self.recent_frames[0], frame) > _MAX_STEP_M:
            self.start_path()
        self.recent_frames.appendleft(frame)
        self.frames_since_keyframe += 1
        if self.history and compute_separation(self.history[0], frame) < self.design.spacing:
            return False
        self.history.appendleft(frame)
        self.frames_since_keyframe = 0
        return True

    def store_keyframe(self, frame: MemoryFrame) -> None:
        """Store a keyframe for later paths, replacing any at nearly the same pose."""
        separations = _compute_separations(self._pose_vectors, frame.pose_vector)
        keep = separations > self.design.spacing / 3
        keep[: max(len(keep) + 1 - self._capacity, 0)] = False
        for index in np.flatnonzero(~keep)[::-1]:
            del self.keyframes[index]
        self.keyframes.append(frame)
        self._pose_vectors = np.vstack([self._pose_vectors[keep], frame.pose_vector])

    def set_keyframes(self, frames: list[MemoryFrame]) -> None:
        """Replace the stored keyframes with the newest of `frames` that fit the budget."""
        self.keyframes = frames[-self._capacity :]
        self._pose_vectors = np.reshape([frame.pose_vector for frame in self.keyframes], (-1, 4))

    def replace_frames(self, replacements: Mapping[MemoryFrame, MemoryFrame]) -> None:
        """Substitute frames wherever they are held, with others at the same poses."""
        for frames in (self.recent_frames, self.history, self.keyframes):
            for index, frame in enumerate(list(frames)):
                frames[index] = replacements.get(frame, frame)

    def get_context_frames(self) -> list[MemoryFrame]:
        """Return the frames that the Transformer attends to: the newest, then the history."""
        return list(dict.fromkeys([self.recent_frames[0], *self.history]))[: self.design.history]

    def select_sources(self, memory_from_target: Pose, recall: bool = True) -> SourceFrames:
        """Return the frames to reproject: of the current path and, if `recall`, of any other."""
        reprojected = self.get_context_frames()[: self.design.reprojected]
        recent = list(dict.fromkeys([*self.recent_frames, *reprojected]))
        if not recall:
            return SourceFrames(recent, [], [])
        offsets = self._pose_vectors[:, :3] - memory_from_target[:3, 3]
        distances = np.hypot(offsets[:, 0], offsets[:, 1])
        is_on_level = np.abs(offsets[:, 2]) < _LEVEL_TOLERANCE_M + _LEVEL_SLOPE * distances
        nearby = np.flatnonzero(is_on_level & (distances < _RECALL_RADIUS_M))
        nearest = (self.keyframes[i] for i in nearby[np.argsort(distances[nearby], kind="stable")])
        recalled = [frame for frame in nearest if frame not in recent][: self.design.recalled]

        current_path = {*self.history, *recent}
        earlier = np.array([i for i in nearby if self.keyframes[i] not in current_path])
        runs = np.split(earlier, np.flatnonzero(np.diff(earlier) > _MAX_VISIT_INDEX_GAP) + 1)
        visits = ([self.keyframes[i] for i in run] for run in runs)
        return SourceFrames(
            recent, recalled, [visit for visit in visits if set(visit) & set(recalled)]
        )


def compute_separation(first: MemoryFrame, second: MemoryFrame) -> float:
    """Return the distance between two frames in m, with their heading difference added."""
    return float(_compute_separations(first.pose_vector, second.pose_vector))


def _compute_separations(pose_vectors: np.ndarray, pose_vector: np.ndarray) -> np.ndarray:
    offsets = pose_vectors - pose_vector
    angles = np.abs((offsets[..., 3] + np.pi) % (2 * np.pi) - np.pi)
    return np.sqrt(np.square(offsets[..., :3]).sum(axis=-1)) + _METERS_PER_RADIAN * angles
