"""The public interface of the world model: observe isovists, and forecast them at future poses."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from itertools import zip_longest
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.isovist.frames import Forecast
from isovist_wm_ros.isovist.poses import MAX_COORDINATE_M, Pose, validate_level_poses
from isovist_wm_ros.mapping import MapSettings, ObservedMap
from isovist_wm_ros.model.checkpoint import Checkpoint
from isovist_wm_ros.model.constants import MAP_CELL_SIZE_M, MAP_WINDOW_CELLS
from isovist_wm_ros.model.device_check import create_engine
from isovist_wm_ros.model.keyframes import MemoryFrame
from isovist_wm_ros.model.map_features import (
    MAP_CHANNEL_COUNT,
    get_map_level,
    get_window_center,
    sample_window,
)
from isovist_wm_ros.model.map_file import MapSnapshot, read_map, take_memory_snapshot
from isovist_wm_ros.model.memory import SpatialMemory
from isovist_wm_ros.model.moving_objects import MovingObjects
from isovist_wm_ros.model.network import Network
from isovist_wm_ros.model.ray_lookup import RayLookup
from isovist_wm_ros.model.temporal_median import apply_temporal_median
from isovist_wm_ros.model.weights import build_network
from isovist_wm_ros.tracking import Track, render_tracks

MAX_PATH_POSES = 1000
MAX_BATCH_POSES = 4096  # over all paths; on the `lidar` grid, their result takes 6.4 GB
MAX_HORIZON_S = 3600.0
_LATENT_REFRESH_FRAMES = 20  # keeps the latent map current while the robot is stationary
_WINDOW_STRIDE_CELLS = MAP_WINDOW_CELLS - 8  # windows overlap, since their borders lack context


class Forecaster:
    """Poses are level `world_from_isovist` transforms, and images are on `grid`.

    It is not thread-safe.
    """

    def __init__(self, network: Network, device: str | None = None) -> None:
        self.design, self.grid = network.design, network.design.grid
        self.engine = create_engine(network, device)
        self.use_keyframes = True  # evaluation disables each memory to measure its contribution
        self.use_latent_map = self.design.latent_map
        self.reset()

    @classmethod
    def load(cls, name: str | Path, device: str | None = None) -> Forecaster:
        """Return the model "city" or "lidar", or the one at a path; on CUDA if it is available."""
        return cls(build_network(Checkpoint.load(name)), device)

    def make_untrained(self, seed: int = 0) -> Forecaster:
        """Return a forecaster of the same design with random weights, as a control."""
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            return Forecaster(Network(self.design), str(self.device))

    @property
    def device(self) -> torch.device:
        return self.engine.device

    @property
    def has_observed(self) -> bool:
        """Whether the current path has a frame, which forecasts and map queries need."""
        return bool(self.memory.frames.recent_frames)

    @property
    def latent(self) -> np.ndarray:
        """The (2 * token_width,) temporal latent, which summarizes the current path."""
        self._get_newest_frame()
        return self.engine.compute_latent(self.memory)

    @property
    def frame_features(self) -> np.ndarray:
        """The (token_width,) encoder token of the newest frame."""
        return self.engine.encode_frame(self._get_newest_frame()).tokens[0].cpu().numpy().copy()

    @property
    def moving_mask(self) -> np.ndarray:
        """Read-only (rows, cols) bool: the cells of the newest frame that lie on a track."""
        return self._movers.mask

    def get_tracks(self) -> list[Track]:
        """Return the moving objects at the newest frame's timestamp; none without timestamps."""
        return self._movers.tracker.get_tracks()

    def reset(self, keep_map: bool = False) -> None:
        """Start a new path. With `keep_map`, earlier paths stay in memory."""
        if keep_map:
            self.memory.frames.start_path()
        else:
            self.memory: SpatialMemory = SpatialMemory(self.design, self.device)
        self._clear_path_state()

    @torch.inference_mode()
    def observe(
        self,
        depth: np.ndarray,
        pose: Pose,
        timestamp: float | None = None,
        points: ArrayLike | None = None,
    ) -> None:
        """Add one (rows, cols) isovist at a (4, 4) pose. NaN and ranges <= 0 are unobserved.

        With a `timestamp` in s, moving objects are tracked and kept out of the memory. Tracking
        restarts if a timestamp is missing or not later than the previous one. `points` are the
        (N, 3) returns that `depth` was binned from, which make `forecast_rays` more precise.
        """
        depth, pose = self.grid.as_depth(depth).copy(), validate_level_poses(pose, "pose")
        timestamp = (
            None if timestamp is None else float(_validate_timestamps(timestamp, "timestamp", ()))
        )
        cloud = None if points is None else _validate_vectors(points, "points")
        depth[depth <= 0] = np.nan
        depth[depth > self.grid.max_range] = np.inf
        frame = self._movers.observe(depth, pose, timestamp, self.memory.from_world(pose))
        store = self.memory.frames
        if store.add_frame(frame) and self.use_keyframes:
            store.store_keyframe(frame)
        if self.use_latent_map and store.frames_since_keyframe % _LATENT_REFRESH_FRAMES == 0:
            self.memory.write_latents(frame, self.engine.encode_frame)
        self._recent_clouds.appendleft(cloud)
        if replacements := self._movers.erase_past_positions(self.memory.get_revisable_frames()):
            self.memory.replace_frames(replacements, self.engine.encode_frame)

    def forecast(self, poses: Pose, timestamps: ArrayLike | None = None) -> Forecast:
        """Return (K, rows, cols) arrays along one path of (K, 4, 4) poses. Changes no state.

        Tracks appear where they will be at the (K,) `timestamps`, or else where they are now.
        """
        poses = validate_level_poses(poses, "poses", "K")
        horizons_s = self._get_horizons(timestamps, "timestamps", poses)
        forecast = Forecast(*(images[0] for images in self._forecast_static(poses[None])))
        return self._movers.draw_tracks(forecast, poses, horizons_s)

    def forecast_batch(self, paths: Pose, timestamps: ArrayLike | None = None) -> Forecast:
        """Return (B, K, rows, cols) arrays for (B, K, 4, 4) poses and (B, K) `timestamps`."""
        paths = validate_level_poses(paths, "paths", "BK")
        horizons_s = self._get_horizons(timestamps, "timestamps", paths)
        return self._movers.draw_tracks(self._forecast_static(paths), paths, horizons_s)

    def forecast_rays(
        self, pose: Pose, directions: ArrayLike, timestamp: float | None = None
    ) -> Forecast:
        """Return (N,) arrays along (N, 3) `directions` in the frame of one (4, 4) isovist pose.

        A direction above or below the grid gets the forecast of its first or last row.
        """
        pose = validate_level_poses(pose, "pose")
        horizon_s = self._get_horizons(timestamp, "timestamp", pose)
        rays = RayLookup(self.grid, _validate_vectors(directions, "directions"))
        images = Forecast(*(image[0, 0] for image in self._forecast_static(pose[None, None])))
        clouds = zip_longest(self.memory.frames.recent_frames, self._recent_clouds)
        sources = [(frame, cloud) for frame, cloud in clouds if frame is not None]
        refined = rays.refine(images, sources, self.memory.from_world(pose))
        layer = render_tracks(self.grid, self.get_tracks(), pose, float(horizon_s))
        return Forecast(*np.minimum(refined, rays.look_up(layer)))

    def occupancy(self, xy: ArrayLike) -> np.ndarray:
        """Return the (N,) probability of solid at (N, 2) world points, on the last pose's level."""

        def complete_window(center: np.ndarray, level: int) -> Tensor:
            window = self.memory.latent_map.read_window(center, level)
            return self.engine.network.map_completion(window * self.use_latent_map)[:, :1]

        return torch.from_numpy(self._sample_map(xy, complete_window, 1)[:, 0]).sigmoid().numpy()

    def get_latent_features(self, xy: ArrayLike) -> np.ndarray:
        """Return (N, channels) latent map features at (N, 2) world points; 0 where it is empty."""
        sums = self._sample_map(xy, self.memory.latent_map.read_window, MAP_CHANNEL_COUNT)
        return sums[:, 1:] / np.maximum(sums[:, :1], 1e-6)

    def take_map_snapshot(
        self, observed: ObservedMap | None = None, map_from_world: Pose | None = None
    ) -> MapSnapshot:
        """Return the memory and `observed` as they are now, for another thread to write."""
        map_from_world = _validate_map_pose(map_from_world, "map_from_world")
        return take_memory_snapshot(self.memory, self.engine, observed, map_from_world)

    def save_map(
        self,
        path: str | Path,
        observed: ObservedMap | None = None,
        map_from_world: Pose | None = None,
    ) -> None:
        """Write the memory and `observed` to a map file, atomically."""
        self.take_map_snapshot(observed, map_from_world).write(path)

    @torch.inference_mode()
    def load_map(
        self,
        path: str | Path,
        world_from_map: Pose | None = None,
        settings: MapSettings | None = None,
    ) -> ObservedMap | None:
        """Replace the memory and the current path, and return the file's observed map, if any.

        If the file is refused, the memory is unchanged.
        """
        world_from_map = _validate_map_pose(world_from_map, "world_from_map")
        self.memory, observed = read_map(path, self.engine, world_from_map, settings)
        self._clear_path_state()
        return observed

    def _get_newest_frame(self) -> MemoryFrame:
        if not self.has_observed:
            raise InputError("nothing has been observed on this path yet: call observe() first")
        return self.memory.frames.recent_frames[0]

    def _clear_path_state(self) -> None:
        self._movers = MovingObjects(self.grid)
        self._recent_clouds: deque[np.ndarray | None] = deque(maxlen=self.design.burst)

    def _get_horizons(self, timestamps: ArrayLike | None, name: str, poses: Pose) -> np.ndarray:
        """Return each pose's time in s after the newest frame; 0 if either has no timestamp."""
        horizons_s = np.zeros(poses.shape[:-2])
        if timestamps is not None:
            timestamps = _validate_timestamps(timestamps, name, horizons_s.shape)
            if self._movers.is_active:
                horizons_s = timestamps - self._movers.tracker.timestamp
        if (np.abs(horizons_s) > MAX_HORIZON_S).any():
            raise InputError(
                f"{name} must be within {MAX_HORIZON_S:g} s of the newest frame's timestamp "
                f"{self._movers.tracker.timestamp}, on the same clock; got {timestamps}"
            )
        return horizons_s

    def _forecast_static(self, world_from_targets: Pose) -> Forecast:
        path_count, pose_count = world_from_targets.shape[:2]
        if not 1 <= pose_count <= MAX_PATH_POSES:
            raise InputError(f"a path must have 1 to {MAX_PATH_POSES} poses, got {pose_count}")
        if not 1 <= path_count * pose_count <= MAX_BATCH_POSES:
            raise InputError(
                f"a batch must have 1 to {MAX_BATCH_POSES} poses, got {path_count} × {pose_count}"
            )
        self._get_newest_frame()
        memory_from_targets = self.memory.from_world(world_from_targets)
        forecast = self.engine.forecast_paths(
            self.memory, memory_from_targets, self.use_keyframes, self.use_latent_map
        )
        if self._movers.is_active:  # otherwise the frames hold moving objects
            apply_temporal_median(forecast, self.memory.frames.recent_frames, memory_from_targets)
        return forecast

    @torch.inference_mode()
    def _sample_map(
        self, xy: ArrayLike, get_window: Callable[[np.ndarray, int], Tensor], channel_count: int
    ) -> np.ndarray:
        """Return (N, channel_count) samples from a tiling of windows, one centered on the robot."""
        memory_from_robot, xy = self._get_newest_frame().memory_from_isovist, np.asarray(xy, float)
        if xy.ndim != 2 or xy.shape[1] != 2 or not (np.abs(xy) < MAX_COORDINATE_M).all():
            raise InputError(f"xy must be finite and have shape (N, 2), got shape {xy.shape}")
        world_from_memory, center = (
            self.memory.world_from_memory,
            get_window_center(memory_from_robot),
        )
        assert world_from_memory is not None
        offsets = (xy - world_from_memory[:2, 3]) @ world_from_memory[
            :2, :2
        ] - MAP_CELL_SIZE_M * center
        shifts = _WINDOW_STRIDE_CELLS * np.rint(offsets / (MAP_CELL_SIZE_M * _WINDOW_STRIDE_CELLS))
        window_ids = shifts[:, 0] + 1j * shifts[:, 1]
        values = np.empty((len(xy), channel_count), np.float32)
        for window_id in np.unique(window_ids):
            shift = np.array([window_id.real, window_id.imag], np.int64)
            window = get_window(center + shift, get_map_level(memory_from_robot))
            is_inside = window_ids == window_id
            points = window.new_tensor(offsets[None, is_inside] - MAP_CELL_SIZE_M * shift)
            samples = sample_window(window, window.new_zeros(1, 3), points)
            values[is_inside] = samples[0, :, 0].T.cpu().numpy()
        return values


def _validate_map_pose(pose: Pose | None, name: str) -> Pose:
    return np.eye(4) if pose is None else validate_level_poses(pose, name)


def _validate_timestamps(timestamps: ArrayLike, name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(timestamps, np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise InputError(f"{name} must be finite seconds of shape {shape}, got {array}")
    return array


def _validate_vectors(vectors: ArrayLike, name: str) -> np.ndarray:
    """Return a float32 copy of (N, 3) `vectors`."""
    array = np.array(vectors, np.float32, order="C")
    if array.shape[1:] != (3,):
        raise InputError(f"{name} must have shape (N, 3), got {array.shape}")
    return array
