"""Ground truth for scoring: which points of each scan lie on a moving object."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from scipy.ndimage import minimum_filter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from isovist_wm_ros.isovist import Grid, compute_relative_pose
from isovist_wm_ros.isovist.frames import IsovistFrame, SensorView
from isovist_wm_ros.parallel import map_stream
from isovist_wm_ros.sensing.deskew import transform_points
from isovist_wm_ros.sensing.messages import SECOND_NS

LABEL_FIELD = "moving"
MAX_OBJECT_RANGE_M = 30.0  # moving objects are scored within this distance from the sensor

_REFERENCE_DELAYS_S = (0.6, 1.2, 2.0)  # before and after the labeled scan
_STAMP_TOLERANCE_S = 0.05
# Consecutive scans are strongly correlated, and each labeled one costs a baseline forecast.
_AUTOMATIC_LABEL_PERIOD_S = 0.5
_VOXEL_SIZE_M = 0.35
_VOXELS_PER_AXIS = int(2 * MAX_OBJECT_RANGE_M / _VOXEL_SIZE_M) + 1
_MAX_SAMPLED_POINTS = 2**15
_GROUND_MARGIN_M = 0.25  # above the lowest point within two voxels horizontally
_FREE_SPACE_MARGIN_M = 0.5  # by which a reference scan's return must lie behind a point
_MIN_CLUSTER_VOXELS = 5
_MIN_SUPPORTING_SCANS = 2


class LabeledScan(NamedTuple):
    frame: IsovistFrame  # without labels, so that they cannot reach the model
    is_moving: np.ndarray  # (N,) bool for frame.points
    is_automatic: bool  # whether the recording has no label field

    @property
    def stamp_ns(self) -> int:
        return self.frame.stamp_ns


class _Stamped(Protocol):
    @property
    def stamp_ns(self) -> int: ...


Stamped = TypeVar("Stamped", bound=_Stamped)


def add_lookahead(
    items: Iterable[Stamped], duration_s: float
) -> Iterator[tuple[Stamped, Sequence[Stamped]]]:
    """Yield each item with its successors, up to the first that is `duration_s` later."""
    queue: deque[Stamped] = deque()
    for item in items:
        queue.append(item)
        while item.stamp_ns - queue[0].stamp_ns >= max(duration_s * SECOND_NS, 1):
            yield queue.popleft(), queue
    while queue:
        yield queue.popleft(), queue


def label_scans(grid: Grid, frames: Iterable[IsovistFrame]) -> Iterator[LabeledScan]:
    """Yield the `frames` of one epoch with their recorded labels, or else automatic ones."""

    def label_scan(job: tuple[IsovistFrame, list[IsovistFrame]]) -> LabeledScan:
        frame, references = job
        if frame.labels is None:
            return LabeledScan(frame, find_moving_points(grid, frame, references), True)
        return LabeledScan(replace(frame, labels=None), frame.labels > 0, False)

    return map_stream(label_scan, _add_references(frames))


def find_moving_points(
    grid: Grid, frame: IsovistFrame, references: Sequence[IsovistFrame]
) -> np.ndarray:
    """Return the (N,) mask of points in clusters that `references` observed as mostly free space.

    A cluster is a connected set of voxels above the ground and within MAX_OBJECT_RANGE_M.
    """
    is_moving = np.zeros(len(frame.points), bool)
    if len(references) < _MIN_SUPPORTING_SCANS:
        return is_moving
    sampled_points = frame.points[:: len(frame.points) // _MAX_SAMPLED_POINTS + 1]
    sampled_points = sampled_points[_is_near(sampled_points)]
    voxels, keys = _voxelize_points(sampled_points)
    ground_z = np.full((_VOXELS_PER_AXIS,) * 2, np.inf, np.float32)
    np.minimum.at(ground_z.ravel(), keys // _VOXELS_PER_AXIS, sampled_points[:, 2])
    keys, indices = np.unique(keys, return_index=True)
    min_object_z = minimum_filter(ground_z, 5) + _GROUND_MARGIN_M
    points, voxels = sampled_points[indices], voxels[:, indices]  # one point for each voxel
    is_object = points[:, 2] > min_object_z[voxels[0], voxels[1]]
    points, voxels, keys = points[is_object], voxels[:, is_object], keys[is_object]

    free_masks = [
        np.any(
            [_is_in_free_space(grid, points, frame, view) for view in reference.measured_views], 0
        )
        for reference in references
    ]
    if sum(2 * mask.sum() > _MIN_CLUSTER_VOXELS for mask in free_masks) < _MIN_SUPPORTING_SCANS:
        return is_moving
    clusters = _cluster_voxels(voxels)
    _, first_voxels, sizes = np.unique(clusters, return_index=True, return_counts=True)
    supporting_scans = np.sum([np.bincount(clusters, mask) > sizes / 2 for mask in free_masks], 0)
    is_moving_cluster = (supporting_scans >= _MIN_SUPPORTING_SCANS) & (sizes >= _MIN_CLUSTER_VOXELS)
    # A thin horizontal structure, such as a rail, can lie between the beams of every reference.
    is_moving_cluster &= np.bincount(clusters, voxels[2] != voxels[2, first_voxels][clusters]) > 0
    if is_moving_cluster.any():
        is_near = _is_near(frame.points)
        near_points = frame.points[is_near]
        near_voxels, near_keys = _voxelize_points(near_points)
        is_moving[is_near] = np.isin(near_keys, keys[is_moving_cluster[clusters]]) & (
            near_points[:, 2] > min_object_z[near_voxels[0], near_voxels[1]]
        )
    return is_moving


def _add_references(
    frames: Iterable[IsovistFrame],
) -> Iterator[tuple[IsovistFrame, list[IsovistFrame]]]:
    """Yield each frame with the earlier and later frames nearest to _REFERENCE_DELAYS_S.

    Only one frame in each _AUTOMATIC_LABEL_PERIOD_S gets references.
    """
    min_delay_s = _REFERENCE_DELAYS_S[0] - _STAMP_TOLERANCE_S
    max_delay_s = _REFERENCE_DELAYS_S[-1] + _STAMP_TOLERANCE_S
    earlier_frames: deque[IsovistFrame] = deque()
    next_label_ns = -np.inf
    for frame, later_frames in add_lookahead(frames, max_delay_s):
        references = []
        if is_due := frame.stamp_ns >= next_label_ns:
            next_label_ns = (
                frame.stamp_ns + (_AUTOMATIC_LABEL_PERIOD_S - _STAMP_TOLERANCE_S) * SECOND_NS
            )
        for others in (earlier_frames, later_frames) if is_due else ():
            delays_s = np.abs([other.stamp_ns - frame.stamp_ns for other in others]) / SECOND_NS
            valid = np.flatnonzero((delays_s >= min_delay_s) & (delays_s <= max_delay_s))
            if len(valid):
                nearest = np.abs(delays_s[valid, None] - _REFERENCE_DELAYS_S).argmin(axis=0)
                references += [others[index] for index in np.unique(valid[nearest])]
        yield frame, references
        earlier_frames.append(replace(frame, points=frame.points[:0].copy(), labels=None))
        while frame.stamp_ns - earlier_frames[0].stamp_ns > max_delay_s * SECOND_NS:
            earlier_frames.popleft()


def _is_near(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points) < MAX_OBJECT_RANGE_M**2


def _voxelize_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (3, N) voxel indices and (N,) flat indices of points within the range limit."""
    voxels = ((points.T + MAX_OBJECT_RANGE_M) / _VOXEL_SIZE_M).astype(np.int32)
    return voxels, (voxels[0] * _VOXELS_PER_AXIS + voxels[1]) * _VOXELS_PER_AXIS + voxels[2]


def _cluster_voxels(voxels: np.ndarray) -> np.ndarray:
    """Return the (N,) connected component of each of the (3, N) voxels.

    Voxels connect across a vertical gap of one, since LiDAR beams are sparser than azimuth steps.
    """
    pairs = KDTree(voxels.T * (1, 1, 0.5), balanced_tree=False).query_pairs(
        1, p=np.inf, output_type="ndarray"
    )
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (voxels.shape[1],) * 2)
    return connected_components(graph, directed=False)[1]


def _is_in_free_space(
    grid: Grid, points: np.ndarray, frame: IsovistFrame, reference: SensorView
) -> np.ndarray:
    """Return whether all returns of `reference` in the 3×3 cells around each point lie behind it.

    The (N, 3) `points` are in the isovist frame of `frame`. A dropout is not evidence.
    """
    reference_from_frame = compute_relative_pose(
        reference.world_from_isovist, frame.world_from_isovist
    )
    points = transform_points(points, reference_from_frame)
    cells = grid.cells(points)
    rows, cols = np.divmod(cells, grid.cols)
    offsets = np.arange(-1, 2)[:, None]
    row_starts = (rows + offsets).clip(0, grid.rows - 1) * grid.cols
    windows = reference.depth.take(row_starts[:, None] + (cols + offsets) % grid.cols)
    nearest = np.fmin.reduce(windows, axis=(0, 1))
    min_range = np.linalg.norm(points, axis=1) + _FREE_SPACE_MARGIN_M
    return (cells >= 0) & np.isfinite(nearest) & (nearest > min_range)
