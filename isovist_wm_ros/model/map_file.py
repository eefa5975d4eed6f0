"""The map file: a spatial memory and, optionally, an observed map."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel

from isovist_wm_ros.archive import (
    ArchiveFormat,
    ChunkedArray,
    add_prefix,
    read_metadata,
    select_prefix,
)
from isovist_wm_ros.errors import InputError
from isovist_wm_ros.files import expand_user_path
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.mapping import MapSettings, ObservedMap
from isovist_wm_ros.model.constants import get_constants
from isovist_wm_ros.model.engine import ForecastEngine
from isovist_wm_ros.model.keyframes import MemoryFrame
from isovist_wm_ros.model.latent_map import TileKey
from isovist_wm_ros.model.memory import SpatialMemory
from isovist_wm_ros.model.migrations import migrate_map

MAP_FORMAT = ArchiveFormat("map", 2, {1: migrate_map})


class _MapHeader(BaseModel):
    grid: Grid
    weights_checksum: str
    constants: dict[str, float]
    keyframes: list[int]  # indices into the arrays `poses` and `depths`, as are the next two
    history: list[int]
    recent_frames: list[int]
    frames_since_keyframe: int
    tiles: list[TileKey]  # one for each row of the array `latents`


@dataclass(frozen=True)
class MapSnapshot:
    """References to a memory's contents at one time. Any thread may write it."""

    header: _MapHeader
    arrays: dict[str, ChunkedArray]

    def write(self, path: str | Path) -> None:
        """Write the file atomically. It replaces only a map; if it is empty, only an empty one."""
        path = expand_user_path(path)
        MAP_FORMAT.check_replaceable(path)
        if not len(self.arrays["depths"]) and path.is_file() and _has_frames(path):
            raise InputError(f"nothing has been observed, so the map in {path} is not replaced")
        MAP_FORMAT.write(path, self.header, self.arrays)


def take_memory_snapshot(
    memory: SpatialMemory,
    engine: ForecastEngine,
    observed: ObservedMap | None,
    map_from_world: Pose,
) -> MapSnapshot:
    """Return a snapshot that shares the depth images and tiles, which are never modified."""
    store, tiles = memory.frames, memory.latent_map.tiles
    frames = list(dict.fromkeys([*store.keyframes, *store.history, *store.recent_frames]))
    indices = {frame: index for index, frame in enumerate(frames)}
    header = _MapHeader(
        grid=engine.design.grid,
        weights_checksum=engine.weights_checksum,
        constants=get_constants("map_"),
        keyframes=[indices[frame] for frame in store.keyframes],
        history=[indices[frame] for frame in store.history],
        recent_frames=[indices[frame] for frame in store.recent_frames],
        frames_since_keyframe=store.frames_since_keyframe,
        tiles=list(tiles),
    )
    arrays: dict[str, ChunkedArray] = {
        "map_from_world": map_from_world,
        "poses": [frame.memory_from_isovist for frame in frames],
        "depths": [frame.depth for frame in frames],
        "latents": [tile.cpu().numpy() for tile in tiles.values()],
        **add_prefix("observed", {} if observed is None else observed.to_arrays()),
    }
    if memory.world_from_memory is not None:
        arrays["world_from_memory"] = memory.world_from_memory
    return MapSnapshot(header, arrays)


def read_map(
    path: str | Path, engine: ForecastEngine, world_from_map: Pose, settings: MapSettings | None
) -> tuple[SpatialMemory, ObservedMap | None]:
    """Return the stored memory and observed map, in the world frame.

    The latent map is rebuilt from the keyframes if other weights or constants produced it.
    """
    header, arrays = MAP_FORMAT.read(path, _MapHeader)
    memory = SpatialMemory(engine.design, engine.device)
    world_from_saved = world_from_map @ arrays["map_from_world"]
    if "world_from_memory" in arrays:
        memory.world_from_memory = world_from_saved @ arrays["world_from_memory"]
    frames = [
        MemoryFrame(pose, _regrid_depth(depth, header.grid, engine.design.grid))
        for pose, depth in zip(arrays["poses"], arrays["depths"], strict=True)
    ]
    store = memory.frames
    store.set_keyframes([frames[index] for index in header.keyframes])
    store.history.extendleft(frames[index] for index in header.history[::-1])
    store.recent_frames.extendleft(frames[index] for index in header.recent_frames[::-1])
    store.frames_since_keyframe = header.frames_since_keyframe

    if (header.weights_checksum, header.constants) == (
        engine.weights_checksum,
        get_constants("map_"),
    ):
        for key, tile in zip(header.tiles, arrays["latents"], strict=True):
            memory.latent_map.tiles[key] = torch.tensor(tile, device=engine.device)
    else:
        for frame in store.keyframes:
            memory.latent_map.add_frame(
                engine.encode_frame(frame).columns, frame.memory_from_isovist
            )
    observed = select_prefix("observed", arrays)
    return memory, ObservedMap.from_arrays(
        observed, world_from_saved, settings
    ) if observed else None


def _has_frames(path: Path) -> bool:
    """Return whether a map file of any version holds a frame."""
    header = json.loads(read_metadata(path).get("header", "{}"))
    return any(isinstance(value, list) and value for value in header.values())


def _regrid_depth(depth: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """Return a copy on the target grid, so that one frame does not retain the whole file."""
    return depth.copy() if source == target else target.from_points(source.to_points(depth))
