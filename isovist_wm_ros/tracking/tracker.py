"""Multi-object tracking by geometry alone: the steps of one update, and the life of a track."""

import numpy as np

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.tracking.association import MAX_SPEED_M_S, MIN_EVIDENCE, associate_pillars
from isovist_wm_ros.tracking.evidence import MotionEvidence, ScanHistory, is_pose_jump
from isovist_wm_ros.tracking.free_space import FREE, FreeSpace
from isovist_wm_ros.tracking.outlines import build_tracks
from isovist_wm_ros.tracking.persistence import PersistenceGrid
from isovist_wm_ros.tracking.pillar_sets import (
    compute_bounds,
    find_nearest,
    sort_by_label,
    summarize_sets,
)
from isovist_wm_ros.tracking.pillars import PILLAR_DTYPE, PillarScan, extract_pillars
from isovist_wm_ros.tracking.registration import register_shapes
from isovist_wm_ros.tracking.states import ORIGIN_SAMPLE_COUNT, correct_states, create_states
from isovist_wm_ros.tracking.track import Track, predict_covariances

# What a scan must show for a track's motion to count as verified.
_MIN_SPEED_M_S = 0.3
_MIN_TRAVEL_M, _MIN_TRAVEL_PER_M = 0.1, 0.02  # the second is per m of range
_MIN_SUPPORT = 5.0  # pillars with evidence of motion, over all scans
_MIN_HEIGHT_M = 0.35  # of its top above the ground
_MIN_EXTENT_M = 0.15  # vertical; a ring on a flat surface moves with the sensor
_MIN_GAIN_TO_CONFIRM, _MIN_GAIN_TO_CONTINUE = 0.22, 0.0  # of MotionEvidence.compare_with_static
# A vehicle that moves along itself overlaps its former position, so its gain is low. With this much
# evidence and support, a lower gain confirms it.
_STRONG_EVIDENCE, _STRONG_SUPPORT, _MIN_GAIN_WITH_STRONG_EVIDENCE = 0.7, 30.0, 0.05
_MIN_VERIFIED_COUNT = 2  # consecutive scans, to confirm it
# Scattered returns, and a guardrail that the beams graze, can mimic motion for a few scans.
_SPARSE_MAX_PILLARS, _LONG_MIN_LENGTH_M, _MIN_VERIFIED_COUNT_IF_AMBIGUOUS = 2, 8.0, 4

_EVIDENCE_RATE = 0.4  # weight of the newest scan
_TRAVEL_TIME_CONSTANT_S = 1.0
_MIN_HEADING_SPEED_M_S = 0.5
# A part of the robot moves with the sensor and has no returns near the ground. It is either next
# to the sensor, as a mast, or somewhat farther and below it, as a hood.
_SELF_MAX_RELATIVE_SPEED_M_S, _SELF_MIN_HEIGHT_M = 1.0, 0.8
_MAST_MAX_RANGE_M, _HOOD_MAX_RANGE_M, _HOOD_MIN_DEPTH_M = 1.25, 2.5, 0.3

_TENTATIVE_TIMEOUT_S, _OCCLUSION_TIMEOUT_S = 0.15, 1.0
_MIN_STOP_TIMEOUT_S, _MAX_STOP_TIMEOUT_S = 0.5, 3.0  # between them: as long as it had moved
_RECENT_S = 0.25  # for this long, a missed or unverified track counts as unchanged
_SHAPE_LIFETIME_S = 1.0


class Tracker:
    """Finds and follows the objects that move in a sequence of depth images on `grid`."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.timestamp = -np.inf  # of the newest scan
        self.free_space: FreeSpace | None = None  # of the newest scan
        self._tracks: list[Track] = []
        self._next_id = 0
        self._clear_world_state()

    def _clear_world_state(self) -> None:
        self._states = create_states(np.empty(0), 0.0)
        self._shapes = np.zeros(0, PILLAR_DTYPE)  # the accumulated pillars of all tracks
        self._history, self._persistence = ScanHistory(), PersistenceGrid()
        self._static_samples = np.empty((0, 3))  # of the newest scan's static pillars

    def get_tracks(self) -> list[Track]:
        """Return the confirmed tracks at the newest scan's timestamp."""
        return list(self._tracks)

    def update(
        self, depth: np.ndarray, world_from_isovist: Pose, timestamp: float
    ) -> tuple[np.ndarray, PillarScan]:
        """Add a scan, and return the (rows, cols) mask of its moving cells and its pillars.

        `depth` is positive, NaN or +inf, the pose is level, and `timestamp` is in s.
        """
        if not self.timestamp < timestamp < np.inf:
            raise InputError(
                f"timestamp must be finite and after {self.timestamp}, got {timestamp}"
            )
        depth, pose = self.grid.as_depth(depth), np.array(world_from_isovist, np.float64, order="C")
        sensor_velocity, elapsed_s = np.zeros(2), timestamp - self.timestamp
        if self.free_space is not None:
            sensor_velocity = (pose - self.free_space.world_from_isovist)[:2, 3] / elapsed_s
            self._predict_states(elapsed_s)
        self.timestamp = timestamp
        self.free_space = free_space = FreeSpace.from_depth(self.grid, depth, pose, timestamp)

        if is_pose_jump(self._static_samples, free_space):
            self._clear_world_state()

        scan = extract_pillars(self.grid, depth, pose, timestamp)
        pillars = scan.pillars
        references = self._history.select_references(timestamp)
        evidence = MotionEvidence(scan.samples, references, timestamp)
        is_persistent = self._persistence.is_persistent(pillars, timestamp)
        pillars["appeared"] = evidence.appeared
        pillars["is_static"] = evidence.is_unchanged | is_persistent
        vanished = (free_space.classify_points(self._states["origin_samples"]) == FREE).mean(axis=1)

        new_clusters, parents = associate_pillars(
            pillars, self._states, self._shapes, vanished, timestamp
        )
        observed = summarize_sets(pillars, pillars["track"].copy(), len(self._states))
        self._correct_states(pillars, observed, vanished, elapsed_s)
        self._verify_motion(pillars, observed, evidence, sensor_velocity, pose[2, 3])
        self._start_tracks(scan, new_clusters, parents)

        is_confirmed = self._states["id"] >= 0
        is_in_motion = is_confirmed & (timestamp - self._states["moved_at"] < _RECENT_S)
        is_stationary = ~np.append(is_in_motion, False).take(pillars["track"])
        self._persistence.add_pillars(pillars.compress(is_stationary), timestamp)
        self._history.add_scan(free_space)
        self._static_samples = scan.samples[pillars["is_static"].nonzero()[0][::4], 1]
        moving_mask = np.zeros(self.grid.shape, bool)
        moving_mask.put(scan.get_cells(np.append(is_confirmed, False).take(pillars["track"])), True)

        self._update_shapes(pillars, free_space)
        self._delete_tracks()
        self._tracks = build_tracks(self._states, self._shapes, pose[:2, 3].copy())
        return moving_mask, scan

    def _predict_states(self, elapsed_s: float) -> None:
        states = self._states
        steps = elapsed_s * states["velocity"]
        self._shapes["xy"] += steps.take(self._shapes["track"], axis=0)
        states["travel"] = np.exp(-elapsed_s / _TRAVEL_TIME_CONSTANT_S) * states["travel"] + steps
        states["covariance"] = predict_covariances(states["covariance"], elapsed_s)

    def _correct_states(
        self, pillars: np.ndarray, observed: np.ndarray, vanished: np.ndarray, elapsed_s: float
    ) -> None:
        """Register the shapes with their pillars, and update the filters and the evidence."""
        states, shapes, is_hit = self._states, self._shapes, observed["count"] > 0
        centroid_shifts = (
            observed["xy"] - summarize_sets(shapes, shapes["track"].copy(), len(states))["xy"]
        )
        has_no_velocity = is_hit & (states["hit_count"] == 1)
        shifts, curvatures = register_shapes(
            shapes, pillars, centroid_shifts * has_no_velocity[:, None]
        )
        shapes["xy"] += shifts.take(shapes["track"], axis=0)
        states["residual"] += shifts
        states["travel"] += shifts
        states["measured_velocity"] = states["velocity"] + shifts / elapsed_s
        np.copyto(states["range"], observed["range"], where=is_hit)
        np.copyto(states["seen_at"], self.timestamp, where=is_hit)
        correct_states(states, curvatures)
        vx, vy = states["velocity"].T
        np.arctan2(vy, vx, out=states["yaw"], where=np.hypot(vx, vy) > _MIN_HEADING_SPEED_M_S)

        # An approaching or crossing object appears in free space; a receding one leaves it.
        evidence = np.maximum(observed["appeared"], vanished)
        rates = is_hit * np.maximum(_EVIDENCE_RATE, 1 / states["hit_count"])
        states["evidence"] += rates * (evidence - states["evidence"])
        states["support"] += evidence * observed["count"]
        states["hit_count"] += is_hit

    def _verify_motion(
        self,
        pillars: np.ndarray,
        observed: np.ndarray,
        evidence: MotionEvidence,
        sensor_velocity: np.ndarray,
        sensor_z: float,
    ) -> None:
        """Confirm the tracks whose velocity explains earlier scans better than a static object."""
        states, labels = self._states, pillars["track"]
        is_confirmed, speeds = states["id"] >= 0, np.hypot(*states["velocity"].T)
        bounds = compute_bounds(pillars, labels.copy(), states["yaw"].copy())
        bottoms, tops = bounds[:, :, 2].T - observed["ground"]
        is_hood = bounds[:, 1, 2] < sensor_z - _HOOD_MIN_DEPTH_M
        is_self = (
            (states["range"] < np.where(is_hood, _HOOD_MAX_RANGE_M, _MAST_MAX_RANGE_M))
            & (bottoms > _SELF_MIN_HEIGHT_M)
            & (np.hypot(*(states["velocity"] - sensor_velocity).T) < _SELF_MAX_RELATIVE_SPEED_M_S)
        )
        is_plausible = (
            (tops > np.maximum(_MIN_HEIGHT_M, bottoms + _MIN_EXTENT_M))
            & (speeds > _MIN_SPEED_M_S)
            & (speeds < MAX_SPEED_M_S)
            & (np.hypot(*states["travel"].T) > _MIN_TRAVEL_M + _MIN_TRAVEL_PER_M * states["range"])
            & (states["evidence"] > MIN_EVIDENCE)
            & (states["support"] > _MIN_SUPPORT)
            & ~is_self
        )
        indices = np.flatnonzero(np.append(is_plausible | is_confirmed, False).take(labels))
        tested = labels[indices]
        gains, is_refuted = evidence.compare_with_static(indices, states["velocity"][tested])
        is_strong = (states["evidence"] > _STRONG_EVIDENCE) & (states["support"] > _STRONG_SUPPORT)
        min_gains = np.where(is_strong, _MIN_GAIN_WITH_STRONG_EVIDENCE, _MIN_GAIN_TO_CONFIRM)
        min_gains[is_confirmed] = _MIN_GAIN_TO_CONTINUE
        is_moving = is_plausible & (
            np.bincount(tested, gains, len(states)) > min_gains * observed["count"]
        )
        labels[indices[is_refuted & (pillars["appeared"][indices] < 0.5)]] = -1

        states["moved_at"][is_moving] = self.timestamp
        # A pose error or a change in the visible part also displaces a shape, but only once.
        alignments = (states["measured_velocity"] * states["velocity"]).sum(axis=1)
        is_advancing = alignments > 0.5 * speeds**2
        states["verified_count"] = (states["verified_count"] + 1) * (is_moving & is_advancing)
        is_ambiguous = observed["count"] <= _SPARSE_MAX_PILLARS
        is_ambiguous |= bounds[:, 1, 0] > bounds[:, 0, 0] + _LONG_MIN_LENGTH_M
        min_counts = np.where(is_ambiguous, _MIN_VERIFIED_COUNT_IF_AMBIGUOUS, _MIN_VERIFIED_COUNT)
        promoted = np.flatnonzero((states["verified_count"] >= min_counts) & ~is_confirmed)
        states["id"][promoted] = self._next_id + np.arange(len(promoted))
        states["confirmed_at"][promoted] = self.timestamp
        self._next_id += len(promoted)

    def _start_tracks(self, scan: PillarScan, clusters: np.ndarray, parents: np.ndarray) -> None:
        """Add a tentative track for each new cluster, and renew outdated origin samples."""
        pillars = scan.pillars
        created = create_states(
            summarize_sets(pillars, clusters, len(parents))["range"], self.timestamp
        )
        children = np.flatnonzero(parents >= 0)
        for field in ("velocity", "covariance", "yaw", "hit_count"):
            created[field][children] = self._states[field][parents[children]]
        np.add(clusters, len(self._states), out=pillars["track"], where=clusters >= 0)
        self._states = states = _concatenate(self._states, created)

        order, starts = sort_by_label(pillars["track"].copy(), len(states))
        counts = np.diff(starts)
        outdated = np.flatnonzero(
            (counts > 0) & (self.timestamp - states["sampled_at"] > _SHAPE_LIFETIME_S)
        )
        offsets = counts[outdated, None] * np.arange(ORIGIN_SAMPLE_COUNT) // ORIGIN_SAMPLE_COUNT
        states["origin_samples"][outdated] = scan.samples[
            order[starts[outdated, None] + offsets], 1
        ]
        states["sampled_at"][outdated] = self.timestamp

    def _update_shapes(self, pillars: np.ndarray, free_space: FreeSpace) -> None:
        """Add the tracks' new pillars, and drop those replaced, seen through or expired."""
        shapes, added = self._shapes, pillars.compress(pillars["track"] >= 0)
        radii = 0.2 + 0.005 * added["range"].astype(np.float64)
        is_replaced = find_nearest(shapes, added, radii, np.zeros(len(added)))[0] >= 0
        centers = np.column_stack([shapes["xy"], (shapes["top"] + shapes["bottom"]) / 2])
        is_seen_through = free_space.classify_points(centers) == FREE
        seen_at = self._states["seen_at"].take(shapes["track"])
        # A track that was just missed keeps its shape: its prediction may only be inaccurate.
        is_just_missed = (seen_at < self.timestamp) & (self.timestamp - seen_at < _RECENT_S)
        is_expired = seen_at - shapes["timestamp"] > _SHAPE_LIFETIME_S
        is_dropped = is_replaced | is_expired | (is_seen_through & ~is_just_missed)
        self._shapes = _concatenate(shapes.compress(~is_dropped), added)

    def _delete_tracks(self) -> None:
        states, labels = self._states, self._shapes["track"]
        is_confirmed = states["id"] >= 0
        hit_timeouts = np.where(is_confirmed, _OCCLUSION_TIMEOUT_S, _TENTATIVE_TIMEOUT_S)
        motion_durations = np.where(
            is_confirmed, states["moved_at"] - states["confirmed_at"], np.inf
        )
        stop_timeouts = motion_durations.clip(_MIN_STOP_TIMEOUT_S, _MAX_STOP_TIMEOUT_S)
        is_kept = (
            (np.bincount(labels, minlength=len(states)) > 0)
            & (self.timestamp - states["seen_at"] < hit_timeouts)
            & (self.timestamp - states["moved_at"] < stop_timeouts)
        )
        labels[:] = np.where(is_kept, np.cumsum(is_kept) - 1, -1).take(labels)
        self._states, self._shapes = states.compress(is_kept), self._shapes.compress(labels >= 0)


def _concatenate(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Join two record arrays as bytes; NumPy would copy them field by field."""
    return np.concatenate([first.view(np.uint8), second.view(np.uint8)]).view(first.dtype)
