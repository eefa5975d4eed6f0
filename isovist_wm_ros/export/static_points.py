"""The points of a drive that lie on no moving object, thinned to one for each voxel."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from isovist_wm_ros.evaluation.lidar.boxes import get_world_points, is_in_box
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.isovist.jit import compile_kernel
from isovist_wm_ros.sensing.messages import SECOND_NS
from isovist_wm_ros.tracking import Track
from isovist_wm_ros.tracking.free_space import FREE, FreeSpace

_WINDOW_S = 2.0  # of the scans before and after a scan that decide about its points
_FREE_SPACE_PERIOD_S = 0.25
_MIN_FREE_COUNT = 3  # scans that saw through a point; a few also see through foliage and fences
_TABLE_BITS = 23  # the voxel table takes 64 MB, and is cleared when it is half full
_CHUNK_BYTES = 24 * 2**18


class _Scan(NamedTuple):
    timestamp: float
    frame: IsovistFrame
    tracks: Sequence[Track]


class StaticPoints:
    """Writes the (N, 3) float64 world points of one continuous drive to the temporary `file`.

    A point is left out if it lies in a track's box, or in space that other scans saw through. A
    track is confirmed only after its object has moved, so each scan waits for the later ones.
    """

    def __init__(self, file: BinaryIO, grid: Grid, voxel_size_m: float) -> None:
        self.file, self._grid, self._voxel_size_m = file, grid, voxel_size_m
        self.point_count, self.max_coordinate_m = 0, 0.0
        self._pending_scans: deque[_Scan] = deque()
        self._past_tracks: dict[int, tuple[float, Track]] = {}  # the latest state, by id
        self._free_spaces: deque[FreeSpace] = deque()
        self._table, self._table_count = np.zeros(2**_TABLE_BITS, np.int64), 0

    def add_scan(self, frame: IsovistFrame, tracks: Sequence[Track]) -> None:
        timestamp, spaces = frame.stamp_ns / SECOND_NS, self._free_spaces
        while self._pending_scans and timestamp - self._pending_scans[0].timestamp > _WINDOW_S:
            self._write_oldest_scan()
        self._pending_scans.append(_Scan(timestamp, frame, tracks))
        if not spaces or timestamp - spaces[-1].timestamp > _FREE_SPACE_PERIOD_S:
            pose, depth = frame.measured_views[0]
            spaces.append(FreeSpace.from_depth(self._grid, depth, pose, timestamp))

    def flush(self) -> None:
        """Write the scans that still wait for later ones."""
        while self._pending_scans:
            self._write_oldest_scan()

    def read_chunks(self) -> Iterator[np.ndarray]:
        """Yield all written points as (N, 3) arrays."""
        self.file.seek(0)
        while data := self.file.read(_CHUNK_BYTES):
            yield np.frombuffer(data).reshape(-1, 3)

    def _write_oldest_scan(self) -> None:
        timestamp, frame, tracks = self._pending_scans.popleft()
        self._past_tracks = {
            track.id: (seen_at, track)
            for seen_at, track in [*self._past_tracks.values(), *((timestamp, t) for t in tracks)]
            if timestamp - seen_at <= _WINDOW_S
        }
        while self._free_spaces and timestamp - self._free_spaces[0].timestamp > _WINDOW_S:
            self._free_spaces.popleft()

        is_in_range = np.einsum("ij,ij->i", frame.points, frame.points) < self._grid.max_range**2
        points = get_world_points(frame).compress(is_in_range, axis=0)
        if self._table_count + len(points) > len(self._table) // 2:
            self._table[:], self._table_count = 0, 0
        points = points.compress(_find_new(self._table, points, self._voxel_size_m, False), axis=0)
        points = points.compress(~self._is_moving(points, timestamp), axis=0)
        points = points.compress(_find_new(self._table, points, self._voxel_size_m, True), axis=0)
        self.file.write(points.tobytes())
        self._table_count += len(points)
        self.point_count += len(points)
        self.max_coordinate_m = np.abs(points).max(initial=self.max_coordinate_m)

    def _is_moving(self, points: np.ndarray, timestamp: float) -> np.ndarray:
        """Return the (N,) mask of the world `points` that were on a mover at `timestamp`."""
        free_counts = np.zeros(len(points), np.uint8)
        for space in self._free_spaces:
            free_counts += space.classify_points(points) == FREE
        is_moving = free_counts >= _MIN_FREE_COUNT
        later_tracks = {
            track.id: (scan.timestamp, track)
            for scan in reversed(self._pending_scans)
            for track in scan.tracks
        }
        for seen_at, track in [*self._past_tracks.values(), *later_tracks.values()]:
            position = track.position + (timestamp - seen_at) * track.velocity
            is_moving |= is_in_box(points, position, track.size, track.yaw)
        return is_moving


@compile_kernel
def _find_new(
    table: np.ndarray, points: np.ndarray, voxel_size: float, is_inserting: bool
) -> np.ndarray:
    """Return the (N,) mask of points whose voxel is not in a hash table, in which 0 is empty."""
    is_new, slot_mask = np.zeros(len(points), np.bool_), len(table) - 1
    for index in range(len(points)):
        key = 1
        for axis in range(3):
            key = key << 21 | int(np.floor(points[index, axis] / voxel_size)) & (2**21 - 1)
        slot = (key * 0x61C8864680B583EB) >> (64 - _TABLE_BITS) & slot_mask
        while table[slot] != 0 and table[slot] != key:
            slot = (slot + 1) & slot_mask
        is_new[index] = table[slot] == 0
        if is_inserting:
            table[slot] = key
    return is_new
