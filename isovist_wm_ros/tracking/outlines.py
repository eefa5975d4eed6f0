"""Conversion of confirmed states and their shapes to `Track` boxes."""

from itertools import pairwise

import numpy as np

from isovist_wm_ros.isovist.jit import compile_kernel
from isovist_wm_ros.tracking.pillar_sets import compute_bounds, sort_by_label, summarize_sets
from isovist_wm_ros.tracking.track import Track

_MARGIN_M = 0.125  # between a pillar's centroid and the outline
_SLICE_LENGTH_M, _MAX_SLICE_COUNT = 0.4, 8
# A small object that is near enough to be densely sampled is outlined by its pillars instead.
_DETAIL_MAX_LENGTH_M, _DETAIL_MAX_RANGE_M, _MAX_SEGMENT_COUNT = 2.0, 15.0, 32
_PILLAR_RADIUS_M, _PILLAR_RADIUS_PER_M = 0.07, 0.006
_VERTICAL_VARIANCE = 0.01  # of the height in m², and of its rate in m²/s²
# An object that is fast, and long or wide, is at least as large as a car, on its hidden side.
_VEHICLE_MIN_SPEED_M_S = 2.0
_VEHICLE_MIN_VISIBLE_SIZE_M = (3.0, 1.3)
_VEHICLE_SIZE_M = (4.0, 1.6)


def build_tracks(states: np.ndarray, shapes: np.ndarray, sensor_xy: np.ndarray) -> list[Track]:
    """Return a track for each confirmed state."""
    indices = np.flatnonzero(states["id"] >= 0)
    labels = np.full(len(states), -1, np.int32)
    labels[indices] = np.arange(len(indices))
    states, labels = states.take(indices), labels.take(shapes["track"])
    yaws = states["yaw"].copy()
    bounds = compute_bounds(shapes, labels, yaws)
    bounds[:, 0, 2] = summarize_sets(shapes, labels, len(states))["ground"]
    _complete_vehicles(bounds, states, sensor_xy)
    segments, starts = _build_segments(shapes, *sort_by_label(labels, len(states)), states, bounds)

    centers, sizes = bounds.mean(axis=1), bounds[:, 1] - bounds[:, 0]
    segments -= centers.repeat(np.diff(starts), axis=0)[:, None]

    sizes[:, :2] += 2 * _MARGIN_M
    xy = (centers[:, 0] + 1j * centers[:, 1]) * np.exp(1j * yaws)
    positions = np.column_stack([xy.real, xy.imag, centers[:, 2]])
    positions[:, :2] -= states["residual"]
    velocities = np.column_stack([states["velocity"], np.zeros(len(states))])
    covariances = np.zeros((len(states), 2, 3, 2, 3))
    covariances[:, :, :2, :, :2] = states["covariance"].reshape(-1, 2, 2, 2, 2)
    covariances[:, :, 2, :, 2] = _VERTICAL_VARIANCE * np.eye(2)
    outlines = [segments[start:end] for start, end in pairwise(starts.tolist())]
    columns = positions, velocities, sizes, yaws.tolist(), covariances.reshape(-1, 6, 6), outlines
    return list(map(Track, states["id"].tolist(), *columns))


@compile_kernel
def _complete_vehicles(bounds: np.ndarray, states: np.ndarray, sensor_xy: np.ndarray) -> None:
    for index, state in enumerate(states):
        low, high = bounds[index, 0], bounds[index, 1]
        is_long = high[0] - low[0] > _VEHICLE_MIN_VISIBLE_SIZE_M[0]
        is_wide = high[1] - low[1] > _VEHICLE_MIN_VISIBLE_SIZE_M[1]
        speed = np.hypot(state.velocity[0], state.velocity[1])
        if speed < _VEHICLE_MIN_SPEED_M_S or not (is_long or is_wide):
            continue
        for axis, size in enumerate(_VEHICLE_SIZE_M):
            angle = state.yaw + axis * np.pi / 2
            sensor = np.cos(angle) * sensor_xy[0] + np.sin(angle) * sensor_xy[1]
            if sensor < low[axis]:
                high[axis] = max(high[axis], low[axis] + size)
            elif sensor > high[axis]:
                low[axis] = min(low[axis], high[axis] - size)


@compile_kernel
def _build_segments(
    shapes: np.ndarray,
    order: np.ndarray,
    member_starts: np.ndarray,
    states: np.ndarray,
    bounds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (M, 2, 3) segments of all tracks, on the axes of `bounds`, and their starts."""
    segments = np.empty((len(states) * _MAX_SEGMENT_COUNT, 2, 3))
    starts = np.zeros(len(states) + 1, np.int64)
    for track, state in enumerate(states):
        members = order[member_starts[track] : member_starts[track + 1]]
        cos, sin, tops = np.cos(state.yaw), np.sin(state.yaw), np.empty((len(members), 3))
        for slot, member in enumerate(members):
            x, y = shapes[member].xy[0], shapes[member].xy[1]
            tops[slot, 0], tops[slot, 1] = cos * x + sin * y, cos * y - sin * x
            tops[slot, 2] = shapes[member].top
        box, out = bounds[track], segments[starts[track] :]
        is_small = max(box[1, 0] - box[0, 0], box[1, 1] - box[0, 1]) < _DETAIL_MAX_LENGTH_M
        if is_small and state.range < _DETAIL_MAX_RANGE_M and len(tops) <= _MAX_SEGMENT_COUNT:
            count, margin = len(tops), _PILLAR_RADIUS_M + _PILLAR_RADIUS_PER_M * state.range
            for segment in range(count):
                for axis in range(3):
                    out[segment, 0, axis] = out[segment, 1, axis] = tops[segment, axis]
        else:
            count, margin = _slice_box(tops, box, out), _MARGIN_M
        for segment in range(count):
            out[segment, 0, 2] = box[0, 2]
            for axis in range(2):
                out[segment, 0, axis] -= margin
                out[segment, 1, axis] += margin
        starts[track + 1] = starts[track] + count
    return segments[: starts[-1]], starts


@compile_kernel
def _slice_box(tops: np.ndarray, box: np.ndarray, out: np.ndarray) -> int:
    """Fill `out` with slices along the (2, 3) `box`, and return their count.

    A slice fits the width and height of its pillars' (N, 3) `tops`, or else those of the box.
    """
    length = box[1, 0] - box[0, 0] + 1e-6
    count = min(int(np.ceil(length / _SLICE_LENGTH_M)), _MAX_SLICE_COUNT)
    for index in range(count):
        for side in range(2):
            out[index, side, 0] = box[0, 0] + (index + side) * length / count
            out[index, side, 1], out[index, side, 2] = box[side, 1], box[side, 2]
    is_empty = np.ones(count, np.bool_)
    for along, across, top in tops:
        index = min(int((along - box[0, 0]) / length * count), count - 1)
        if is_empty[index]:
            out[index, 0, 1], out[index, 1, 1], out[index, 1, 2] = across, across, top
            is_empty[index] = False
        out[index, 0, 1] = min(out[index, 0, 1], across)
        out[index, 1, 1] = max(out[index, 1, 1], across)
        out[index, 1, 2] = max(out[index, 1, 2], top)
    return count
