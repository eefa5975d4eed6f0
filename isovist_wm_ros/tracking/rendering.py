"""Rendering of tracks at their predicted positions, as one layer of ranges with bounds."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from isovist_wm_ros.isovist import Grid, get_heading, make_level_pose
from isovist_wm_ros.isovist.frames import Forecast
from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.tracking.track import Track, predict_covariances

_LOWER_SIGMAS, _LOWER_MARGIN_M = 1.645, 0.1  # the 95th percentile of the position error
_UPPER_SIGMAS, _UPPER_MARGIN_M = 1.0, 0.3  # the margin is for surfaces recessed within the box
_MIN_CLEARANCE_M = 0.3  # objects avoid the robot, so one predicted on the sensor is drawn beside it
_MAX_GAP_FRACTION = 0.7  # of the gap to the sensor that the lower bound's box may cover


def render_tracks(
    grid: Grid,
    tracks: Sequence[Track],
    world_from_isovist: Pose,
    horizon_s: float,
    out: Forecast | None = None,
) -> Forecast:
    """Return the (rows, cols) layer of `tracks` as predicted `horizon_s` ahead; +inf elsewhere.

    `depth` is the range to each track's segments. `lower` is the range to its box grown by the
    position uncertainty, and `upper` to its box shrunk by it, which vanishes once the object may
    miss the ray. The cell-wise minimum with a static forecast is therefore a valid forecast: pass
    that forecast as `out` to compute it in place.
    """
    layer = out or Forecast(*np.full((3, *grid.shape), np.inf, np.float32))
    heading = float(get_heading(world_from_isovist))
    yaws, indices = np.array([track.yaw for track in tracks]), np.arange(len(tracks))
    box_from_world = np.zeros((len(tracks), 3, 3))
    box_from_world[:, 0, 0] = box_from_world[:, 1, 1] = np.cos(yaws)
    box_from_world[:, 0, 1], box_from_world[:, 1, 0] = np.sin(yaws), -np.sin(yaws)
    box_from_world[:, 2, 2] = 1
    positions = _stack([track.position for track in tracks], 3)
    velocities = _stack([track.velocity for track in tracks], 3)
    sizes = _stack([track.size for track in tracks], 3)
    offsets = positions - world_from_isovist[:3, 3] + horizon_s * velocities
    untilt = world_from_isovist[:3, :3] @ make_level_pose(0, 0, 0, -heading)[:3, :3]
    centers, half_sizes = np.einsum("nij,nj->ni", box_from_world, offsets @ untilt), sizes / 2
    covariances = _stack([track.covariance for track in tracks], 6, 6)
    covariances = predict_covariances(covariances, horizon_s)[:, :3, :3]
    sigmas = np.sqrt(((box_from_world @ covariances) * box_from_world).sum(axis=2))

    gaps = np.abs(centers) - half_sizes
    widest = indices, gaps[:, :2].argmax(axis=1)  # the axis that separates each box from the sensor
    centers[widest] += np.copysign((_MIN_CLEARANCE_M - gaps[widest]).clip(0), centers[widest])
    growth = _LOWER_SIGMAS * sigmas + _LOWER_MARGIN_M
    growth[widest] = growth[widest].clip(
        max=_MAX_GAP_FRACTION * gaps[widest].clip(_MIN_CLEARANCE_M)
    )
    shrinkage = _UPPER_SIGMAS * sigmas + (_UPPER_MARGIN_M, _UPPER_MARGIN_M, 0)

    owners = indices.repeat([len(track.segments) for track in tracks])
    low, high = _stack([track.segments for track in tracks], 2, 3).swapaxes(0, 1)
    yaws -= heading
    render = partial(_render_boxes, grid.azimuths, grid.elevations, float(grid.max_range))
    render(centers[owners] + (low + high) / 2, (high - low) / 2, yaws[owners], layer.depth)
    render(centers, half_sizes + growth, yaws, layer.lower)
    render(centers, half_sizes - shrinkage, yaws, layer.upper)
    np.maximum(layer.upper, layer.depth, out=layer.upper)  # the segments do not fill the box
    return layer


def _stack(arrays: list[np.ndarray], *item_shape: int) -> np.ndarray:
    return (np.concatenate(arrays) if arrays else np.empty(0)).reshape(-1, *item_shape)


@compile_inline
def _intersect_slab(center: float, half_size: float, direction: float) -> tuple[float, float]:
    inverse = 1 / (direction if abs(direction) > 1e-9 else 1e-9)
    return center * inverse - half_size * abs(inverse), center * inverse + half_size * abs(inverse)


@compile_kernel
def _render_boxes(
    azimuths: np.ndarray,
    elevations: np.ndarray,
    max_range: float,
    centers: np.ndarray,
    half_sizes: np.ndarray,
    yaws: np.ndarray,
    depth: np.ndarray,
) -> None:
    """Lower `depth` to upright boxes, none of which may contain the sensor in plan.

    `yaws` are in the isovist frame. `centers` are offsets from the sensor along each box's axes.
    """
    cols = len(azimuths)
    cosines, sines = np.cos(azimuths), np.sin(azimuths)
    runs, secants = 1 / np.tan(elevations + 1e-12), 1 / np.cos(elevations)  # run: per m of rise
    entries, exits = np.empty(cols, np.float32), np.empty(cols, np.float32)
    for box in range(len(centers)):
        (x, y, z), (half_x, half_y, half_z) = centers[box], half_sizes[box]
        if min(half_x, half_y, half_z) <= 0:
            continue
        left = right = 0.0
        for corner_x in (x - half_x, x + half_x):
            for corner_y in (y - half_y, y + half_y):
                angle = np.arctan2(x * corner_y - y * corner_x, x * corner_x + y * corner_y)
                left, right = max(left, angle), min(right, angle)
        cols_per_radian, cos, sin = cols / (2 * np.pi), np.cos(yaws[box]), np.sin(yaws[box])
        first = (
            int(np.floor((np.pi - yaws[box] - np.arctan2(y, x) - left) * cols_per_radian)) % cols
        )
        end = first + int((left - right) * cols_per_radian) + 2
        for start, stop in ((first, min(end, cols)), (0, end - cols)):
            if stop <= start:
                continue
            near, far = np.inf, 0.0
            for col in range(start, stop):
                along = _intersect_slab(x, half_x, cos * cosines[col] + sin * sines[col])
                across = _intersect_slab(y, half_y, cos * sines[col] - sin * cosines[col])
                entry, departure = max(along[0], across[0], 0.0), min(along[1], across[1])
                entries[col - start], exits[col - start] = entry, departure
                if entry < departure:
                    near, far = min(near, entry), max(far, departure)
            for row in range(len(runs)):
                middle, extent = z * runs[row], half_z * abs(runs[row])
                low, high = middle - extent, middle + extent
                if low < far and high > near:
                    out, scale = depth[row, start:stop], np.float32(secants[row])
                    limit = np.float32(min(high, max_range / float(scale)))
                    for col in range(len(out)):
                        hit = max(entries[col], np.float32(low))
                        is_hit = hit < min(exits[col], limit)
                        out[col] = min(out[col], hit * scale) if is_hit else out[col]
