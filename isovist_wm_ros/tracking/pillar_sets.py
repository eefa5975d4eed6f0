"""Kernels on labeled sets of pillars. A negative label excludes a pillar from every set.

Pass copies of record fields, not views: Numba types a view of fewer than two records as contiguous
and a longer one as strided, so it would compile again in the middle of a run.
"""

import numpy as np

from isovist_wm_ros.isovist.jit import compile_kernel
from isovist_wm_ros.tracking.pillars import PLAN_WIDTH

_LINK_RADIUS = 2  # plan cells: pillars this close belong to one cluster
_BUCKET_SIZE_M, _BUCKET_COUNT = 1.0, 128  # per axis; indices wrap around

# The size of a set, and the means of its pillars' fields.
SUMMARY_DTYPE = np.dtype(
    [
        ("count", "i8"),
        ("xy", "f8", 2),
        ("top", "f8"),
        ("ground", "f8"),
        ("range", "f8"),
        ("appeared", "f8"),
    ]
)


@compile_kernel
def summarize_sets(pillars: np.ndarray, labels: np.ndarray, label_count: int) -> np.ndarray:
    """Return a (label_count,) array of SUMMARY_DTYPE, which is zero for an empty set."""
    summaries = np.zeros(label_count, SUMMARY_DTYPE)
    for index, label in enumerate(labels):
        if label >= 0:
            pillar, summary = pillars[index], summaries[label]
            summary.count += 1
            weight = 1 / summary.count
            for axis in range(2):
                summary.xy[axis] += weight * (pillar.xy[axis] - summary.xy[axis])
            summary.top += weight * (pillar.top - summary.top)
            summary.ground += weight * (pillar.ground - summary.ground)
            summary.range += weight * (pillar.range - summary.range)
            summary.appeared += weight * (pillar.appeared - summary.appeared)
    return summaries


@compile_kernel
def cluster_pillars(pillars: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return (N,) labels of the connected components among pillars with equal `groups`.

    A label is the lowest pillar index in its component, or -1 where the group is negative.
    """
    plan = np.full(PLAN_WIDTH**2, -1, np.int32)
    for index in range(len(pillars)):
        plan[pillars[index].plan_cell] = index
    labels, stack = np.full(len(pillars), -1, np.int32), np.empty(len(pillars), np.int64)
    for seed in range(len(pillars)):
        if labels[seed] >= 0 or groups[seed] < 0:
            continue
        labels[seed], stack[0], size = seed, seed, 1
        while size:
            size -= 1
            cell = pillars[stack[size]].plan_cell
            for row in range(-_LINK_RADIUS, _LINK_RADIUS + 1):
                for col in range(-_LINK_RADIUS, _LINK_RADIUS + 1):
                    other = plan[cell + row * PLAN_WIDTH + col]
                    if other >= 0 and labels[other] < 0 and groups[other] == groups[seed]:
                        labels[other], stack[size] = seed, other
                        size += 1
    return labels


@compile_kernel
def find_nearest(
    queries: np.ndarray, sources: np.ndarray, radii: np.ndarray, penalties: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the pillar of `sources` nearest to each of `queries`, and its distance.

    Source j matches only within `radii[j]`, and `penalties[j]` m count against it in the choice.
    A query without a match gets index -1 and distance +inf.
    """
    heads, links = (
        np.full((_BUCKET_COUNT, _BUCKET_COUNT), -1, np.int32),
        np.empty(len(queries), np.int32),
    )
    for query in range(len(queries)):
        row = int(np.floor(queries[query].xy[0] / _BUCKET_SIZE_M)) % _BUCKET_COUNT
        col = int(np.floor(queries[query].xy[1] / _BUCKET_SIZE_M)) % _BUCKET_COUNT
        links[query], heads[row, col] = heads[row, col], query
    nearest = np.full(len(queries), -1)
    distances, costs = np.full(len(queries), np.inf), np.full(len(queries), np.inf)
    for source in range(len(sources)):
        x, y, radius = sources[source].xy[0], sources[source].xy[1], radii[source]
        first_row, last_row = (
            np.floor((x - radius) / _BUCKET_SIZE_M),
            np.floor((x + radius) / _BUCKET_SIZE_M),
        )
        first_col, last_col = (
            np.floor((y - radius) / _BUCKET_SIZE_M),
            np.floor((y + radius) / _BUCKET_SIZE_M),
        )
        for row in range(int(first_row), int(last_row) + 1):
            for col in range(int(first_col), int(last_col) + 1):
                query = heads[row % _BUCKET_COUNT, col % _BUCKET_COUNT]
                while query >= 0:
                    distance = np.sqrt(
                        (queries[query].xy[0] - x) ** 2 + (queries[query].xy[1] - y) ** 2
                    )
                    if distance < radius and distance + penalties[source] < costs[query]:
                        nearest[query], distances[query] = source, distance
                        costs[query] = distance + penalties[source]
                    query = links[query]
    return nearest, distances


@compile_kernel
def compute_bounds(pillars: np.ndarray, labels: np.ndarray, yaws: np.ndarray) -> np.ndarray:
    """Return (labels, 2, 3) minima and maxima along each label's yaw, across it, and in z."""
    bounds, cosines, sines = np.full((len(yaws), 2, 3), np.inf), np.cos(yaws), np.sin(yaws)
    bounds[:, 1] = -np.inf
    for index in range(len(pillars)):
        pillar, label = pillars[index], labels[index]
        if label < 0:
            continue
        along = cosines[label] * pillar.xy[0] + sines[label] * pillar.xy[1]
        across = cosines[label] * pillar.xy[1] - sines[label] * pillar.xy[0]
        lows, highs = (
            (along, across, np.float64(pillar.bottom)),
            (along, across, np.float64(pillar.top)),
        )
        for axis in range(3):
            bounds[label, 0, axis] = min(bounds[label, 0, axis], lows[axis])
            bounds[label, 1, axis] = max(bounds[label, 1, axis], highs[axis])
    return bounds


@compile_kernel
def sort_by_label(labels: np.ndarray, label_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `order` and `starts`, such that label i has `order[starts[i]:starts[i + 1]]`."""
    starts, order = np.zeros(label_count + 2, np.int64), np.empty(len(labels), np.int64)
    for label in labels:
        starts[label + 2] += label >= 0
    for label in range(label_count):
        starts[label + 2] += starts[label + 1]
    for index, label in enumerate(labels):
        if label >= 0:
            order[starts[label + 1]] = index
            starts[label + 1] += 1
    return order, starts[:-1]
