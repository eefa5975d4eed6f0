"""The spatial memory of a forecaster: keyframes and the latent map."""

from collections import OrderedDict, deque
from collections.abc import Callable, Mapping

import torch

from isovist_wm_ros.isovist import compute_relative_pose
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.keyframes import KeyframeStore, MemoryFrame
from isovist_wm_ros.model.latent_map import LatentMap, TileKey
from isovist_wm_ros.model.network import Encoding

_REVISABLE_COUNT = 3  # of the newest keyframes, and of the newest writes to the latent map


class SpatialMemory:
    """Its frame is that of the first pose, so forecasts do not depend on the world's origin."""

    def __init__(self, design: Design, device: torch.device) -> None:
        self.world_from_memory: Pose | None = None
        self.frames, self.latent_map = KeyframeStore(design), LatentMap(device)
        # Each write's frame and the tiles before it, oldest first.
        self._writes: deque[tuple[MemoryFrame, OrderedDict[TileKey, torch.Tensor]]] = deque(
            maxlen=_REVISABLE_COUNT
        )

    def from_world(self, world_from_isovists: Pose) -> Pose:
        """Return (..., 4, 4) `memory_from_isovists`. The first call fixes the memory frame."""
        if self.world_from_memory is None:
            self.world_from_memory = world_from_isovists.reshape(-1, 4, 4)[0].copy()
        return compute_relative_pose(self.world_from_memory, world_from_isovists)

    def write_latents(self, frame: MemoryFrame, encode: Callable[[MemoryFrame], Encoding]) -> None:
        """Add `frame` to the latent map, revisably."""
        self._writes.append((frame, self.latent_map.tiles.copy()))
        self.latent_map.add_frame(encode(frame).columns, frame.memory_from_isovist)

    def get_revisable_frames(self) -> set[MemoryFrame]:
        """Return the frames that `replace_frames` accepts."""
        keyframes = list(self.frames.history)[:_REVISABLE_COUNT]
        return {*self.frames.recent_frames, *keyframes, *(frame for frame, _ in self._writes)}

    def replace_frames(
        self,
        replacements: Mapping[MemoryFrame, MemoryFrame],
        encode: Callable[[MemoryFrame], Encoding],
    ) -> None:
        """Substitute frames, and repeat the latent map's writes from the first that changes."""
        self.frames.replace_frames(replacements)
        undone: list[MemoryFrame] = []
        while any(frame in replacements for frame, _ in self._writes):
            frame, self.latent_map.tiles = self._writes.pop()
            undone.append(frame)
        for frame in reversed(undone):
            self.write_latents(replacements.get(frame, frame), encode)
