"""Assignment of a scan's pillars to tracks, with the merging and splitting of tracks."""

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.tracking.pillar_sets import (
    cluster_pillars,
    compute_bounds,
    find_nearest,
    summarize_sets,
)

MAX_SPEED_M_S = 35.0
MIN_EVIDENCE = 0.3  # fraction of samples that must contradict a static object
_MAX_OBJECT_PILLARS = 300  # a larger cluster is not one vehicle
_CONFIRMED_PRIORITY_M = 0.3  # a tentative track wins a pillar only if it is this much nearer
_MIN_CLAIMED_FRACTION = 0.4  # of a cluster, for tracks to take all of it
_MAX_WIDENING_M = 0.1  # per scan, by pillars without evidence of motion
_MAX_MATCH_COST = 1.5
_GATE_M, _GATE_PER_M = 0.3, 0.01  # around a predicted pillar, before its uncertainty is added


def associate_pillars(
    pillars: np.ndarray,
    states: np.ndarray,
    shapes: np.ndarray,
    vanished: np.ndarray,
    timestamp: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Set each pillar's `track`, and return the clusters that start new tracks.

    `shapes` are the tracks' pillars, predicted to `timestamp`; merging relabels them.
    `vanished` is each track's fraction of earlier returns that this scan sees through. The results
    are each pillar's new cluster, or -1, and the track that each cluster split from, or -1.
    """
    is_confirmed = states["id"] >= 0
    sigmas = np.sqrt(states["covariance"][:, 0, 0] + states["covariance"][:, 1, 1])
    margins = np.where(states["hit_count"] == 1, 0.1, np.minimum(1.5 * sigmas, 1.0))
    gates = _GATE_M + _GATE_PER_M * states["range"] + margins
    penalties = np.where(is_confirmed, 0.0, _CONFIRMED_PRIORITY_M)
    nearest, distances = find_nearest(
        pillars, shapes, gates.take(shapes["track"]), penalties.take(shapes["track"])
    )
    is_certain = _assign_nearest(pillars, states, shapes, nearest, distances)
    is_candidate = is_certain | ~pillars["is_static"]
    clusters = cluster_pillars(pillars, is_candidate.astype(np.int32) - 1)
    _assign_clusters(pillars, states, shapes, clusters, is_certain)
    shape_labels = shapes["track"].copy()
    _release_beside_track(
        pillars, states, compute_bounds(shapes, shape_labels, states["yaw"].copy())
    )

    is_unused = pillars["is_static"] & (pillars["track"] < 0)
    clusters = cluster_pillars(pillars, np.where(is_unused, np.int32(-1), pillars["track"] + 1))
    summaries = summarize_sets(pillars, clusters, len(pillars))
    roots = np.flatnonzero(summaries["count"])
    owners = pillars["track"].copy()  # of each cluster, at its root
    shape_summaries = summarize_sets(shapes, shape_labels, len(states))
    _match_new_tracks(owners, roots, summaries, states, shape_summaries, vanished, timestamp)
    bounds = compute_bounds(pillars, clusters, np.append(states["yaw"], 0.0).take(owners))
    parents = _split_tracks(owners, roots, summaries, bounds, states)

    pillars["track"] = np.append(owners, -1).take(clusters)
    roots = roots[(owners[roots] < 0) & (summaries["count"][roots] < _MAX_OBJECT_PILLARS)]
    new_indices = np.full(len(pillars) + 1, -1, np.int32)
    new_indices[roots] = np.arange(len(roots))
    return new_indices.take(clusters), parents[roots]


@compile_inline
def _get_speed(state: np.record) -> float:
    return np.sqrt(state.velocity[0] ** 2 + state.velocity[1] ** 2)


@compile_kernel
def _assign_nearest(
    pillars: np.ndarray,
    states: np.ndarray,
    shapes: np.ndarray,
    nearest: np.ndarray,
    distances: np.ndarray,
) -> np.ndarray:
    """Assign pillars to their nearest shape, and return which certainly belong to that track.

    A confirmed track keeps even static pillars that lie on its shape, since an object that stops,
    or a long one that moves along itself, occupies one position for some time.
    """
    is_certain = np.zeros(len(pillars), np.bool_)
    for index in np.flatnonzero(nearest >= 0):
        pillar, track = pillars[index], shapes[nearest[index]].track
        is_on_shape = distances[index] < 0.15 + 0.005 * pillar.range
        is_certain[index] = states[track].id >= 0 and (is_on_shape or pillar.appeared > 0.5)
        if is_certain[index] or not pillar.is_static:
            pillar.track = track
    return is_certain


@compile_kernel
def _assign_clusters(
    pillars: np.ndarray,
    states: np.ndarray,
    shapes: np.ndarray,
    clusters: np.ndarray,
    is_certain: np.ndarray,
) -> None:
    """Give each mostly claimed cluster to its senior track, and merge tracks that move with it."""
    sizes, claimed = np.zeros(len(pillars)), np.zeros(len(pillars))
    for index in np.flatnonzero(clusters >= 0):
        sizes[clusters[index]] += 1
        claimed[clusters[index]] += pillars[index].track >= 0
    is_claimed = claimed >= _MIN_CLAIMED_FRACTION * sizes

    seniors = np.full(len(pillars), -1)  # confirmed before tentative, then the oldest
    for index in np.flatnonzero(clusters >= 0):
        cluster, track = clusters[index], pillars[index].track
        if not (is_claimed[cluster] or is_certain[index]):
            pillars[index].track = -1
        elif track >= 0:
            senior = seniors[cluster]
            if senior < 0 or (states[track].id < 0, track) < (states[senior].id < 0, senior):
                seniors[cluster] = track

    successors = np.arange(len(states))
    for index in np.flatnonzero(clusters >= 0):
        track, senior = pillars[index].track, seniors[clusters[index]]
        if track < 0 and is_claimed[clusters[index]]:
            pillars[index].track = senior
        elif track >= 0 and track != senior and _can_merge(states[track], states[senior]):
            successors[track] = senior
    for members in (pillars, shapes):
        for member in members:
            while member.track >= 0 and successors[member.track] != member.track:
                member.track = successors[member.track]


@compile_kernel
def _can_merge(junior: np.record, senior: np.record) -> bool:
    if senior.id >= 0 and junior.evidence <= MIN_EVIDENCE:
        return False  # probably a static object that the senior track passes
    tolerance = 0.1 * _get_speed(senior)
    if junior.id < 0:
        tolerance = 2 * np.sqrt(junior.covariance[2, 2] + junior.covariance[3, 3])
    dx, dy = junior.velocity[0] - senior.velocity[0], junior.velocity[1] - senior.velocity[1]
    return np.sqrt(dx * dx + dy * dy) < 0.5 + tolerance


@compile_kernel
def _release_beside_track(pillars: np.ndarray, states: np.ndarray, bounds: np.ndarray) -> None:
    """Keep confirmed tracks from spreading sideways into parked vehicles, hedges and walls."""
    for pillar in pillars:
        if pillar.track >= 0 and states[pillar.track].id >= 0 and pillar.appeared < 0.5:
            yaw = states[pillar.track].yaw
            across = np.cos(yaw) * pillar.xy[1] - np.sin(yaw) * pillar.xy[0]
            low, high = bounds[pillar.track, 0, 1], bounds[pillar.track, 1, 1]
            if max(low - across, across - high) > _MAX_WIDENING_M:
                pillar.track = -1


@compile_kernel
def _match_new_tracks(
    owners: np.ndarray,
    roots: np.ndarray,
    clusters: np.ndarray,
    states: np.ndarray,
    shapes: np.ndarray,
    vanished: np.ndarray,
    timestamp: float,
) -> None:
    """Pair tracks seen once, whose velocity is unknown, with free clusters of similar size.

    `clusters` and `shapes` are summaries. A pair must be each other's best match.
    """
    is_unmatched = (states["hit_count"] == 1) & (shapes["count"] > 0)
    is_unmatched[owners[owners >= 0]] = False
    free_roots = roots[owners[roots] < 0]
    best_roots, best_tracks = np.full(len(states), -1), np.full(len(owners), -1)
    root_costs = np.full(len(owners), _MAX_MATCH_COST)
    for track in np.flatnonzero(is_unmatched):
        shape, track_cost = shapes[track], _MAX_MATCH_COST
        max_distance = MAX_SPEED_M_S * (timestamp - states[track].seen_at)
        for root in free_roots:
            cluster = clusters[root]
            squared = (cluster.xy[0] - shape.xy[0]) ** 2 + (cluster.xy[1] - shape.xy[1]) ** 2
            if squared > max_distance**2 or max(vanished[track], cluster.appeared) < MIN_EVIDENCE:
                continue
            cost = np.sqrt(squared) / max_distance
            cost += (abs(np.log(shape.count / cluster.count)) + abs(shape.top - cluster.top)) / 2
            if cost < track_cost:
                best_roots[track], track_cost = root, cost
            if cost < root_costs[root]:
                best_tracks[root], root_costs[root] = track, cost
    for root in np.flatnonzero(best_tracks >= 0):
        if best_roots[best_tracks[root]] == root:
            owners[root] = best_tracks[root]


@compile_kernel
def _split_tracks(
    owners: np.ndarray,
    roots: np.ndarray,
    clusters: np.ndarray,
    bounds: np.ndarray,
    states: np.ndarray,
) -> np.ndarray:
    """Release clusters far from their track's largest one, and return their former tracks."""
    largest, parents = np.full(len(states), -1), np.full(len(owners), -1)
    owned_roots = roots[owners[roots] >= 0]
    for root in owned_roots:
        track = owners[root]
        if largest[track] < 0 or clusters[root].count > clusters[largest[track]].count:
            largest[track] = root
    for root in owned_roots:
        track, spacing = owners[root], 0.01 * clusters[root].range
        # The side of a fast vehicle, seen at a grazing angle, has long gaps between returns.
        for axis, max_gap in enumerate((0.8 + 0.15 * _get_speed(states[track]), 0.5)):
            main, own = bounds[largest[track], :, axis], bounds[root, :, axis]
            if max(own[0] - main[1], main[0] - own[1]) > max_gap + spacing:
                owners[root], parents[root] = -1, track
    return parents
