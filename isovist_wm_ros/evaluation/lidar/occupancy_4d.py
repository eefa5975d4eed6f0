"""The 4D-Occ point cloud forecasting protocol of Khurana et al., CVPR 2023.

Points are meters in the reference frame: at the last input scan's sensor, with the vehicle's axes.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.evaluation.bootstrap import BootstrapAccumulator, summarize_estimates
from isovist_wm_ros.evaluation.lidar.labels import add_lookahead
from isovist_wm_ros.evaluation.lidar.point_tree import PointTree
from isovist_wm_ros.evaluation.lidar.replay import SEGMENT_COUNT, validate_horizons
from isovist_wm_ros.evaluation.lidar.scores import NO_RETURN_RANGE_M
from isovist_wm_ros.isovist import compute_relative_pose
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.parallel import map_stream
from isovist_wm_ros.recordings import Recording
from isovist_wm_ros.recordings.sequences.nuscenes import is_nuscenes
from isovist_wm_ros.runtime.world_model import WorldModel
from isovist_wm_ros.sensing.deskew import transform_points
from isovist_wm_ros.sensing.messages import SECOND_NS

METHODS = ("model", "ray_tracing")
SCORE_NAMES = ("mae", "absrel", "chamfer_inside", "chamfer")
VOLUME_HALF_SIZE_M = np.array([70.0, 70.0, 4.5])
SAMPLE_PERIOD_S = 0.5
_STAMP_TOLERANCE_S = 0.05
_MIN_RAY_LENGTH_M = 0.01


class _Variant(NamedTuple):
    """What the protocol defines separately for each dataset."""

    count_scans: Callable[[float], int]  # inputs, and as many outputs, for a horizon in s
    vehicle_x_m: tuple[float, float]  # relative to the sensor; returns on the vehicle are removed
    vehicle_half_width_m: float


_KITTI = _Variant(lambda horizon_s: 5, (-2.0, 3.5), 1.55)
_NUSCENES = _Variant(lambda horizon_s: max(round(2 * horizon_s), 1), (-1.5, 2.5), 0.8)


class _ScoringJob(NamedTuple):
    """One output scan."""

    segment_index: int
    horizon_s: float
    input_points: np.ndarray  # (M, 3) of all input scans
    origin: np.ndarray  # (3,) the sensor's position at the output scan
    true_points: np.ndarray  # (N, 3)
    forecast_ranges: np.ndarray  # (N,) from `origin` toward `true_points`


def evaluate_4d_occupancy(
    bags: Sequence[Recording],
    forecaster: Forecaster,
    horizons: Sequence[float] = (1.0, 3.0),
    on_scan: Callable[[], object] = lambda: None,
) -> dict[str, Any]:
    """Return means over the output scans of all `bags`, for each of `horizons` (s)."""
    horizons = validate_horizons(horizons)
    accumulator = BootstrapAccumulator(SEGMENT_COUNT * len(bags))
    for bag_index, bag in enumerate(bags):
        for job, scores in map_stream(_score_job, _replay_bag(bag, forecaster, horizons, on_scan)):
            cluster_index = bag_index * SEGMENT_COUNT + job.segment_index
            for method, values in scores.items():
                sums = {name: (value, 1) for name, value in values.items()}
                accumulator.add_scores(cluster_index, (job.horizon_s, method), sums)
    if not accumulator.get_count(horizons[0], "model", "mae"):
        raise InputError(
            f"nothing to score: at a --horizon of {horizons[0]:g} s, the 4D-Occ protocol needs "
            f"{2 * horizons[0]:g} s without a gap, with a scan every {horizons[0] / 5:g} s"
        )

    def summarize_method(horizon_s: float, method: str) -> dict[str, Any]:
        return summarize_estimates(
            **{name: accumulator.compute_means(horizon_s, method, name) for name in SCORE_NAMES}
        )

    results = [
        {"seconds": horizon, "frames": accumulator.get_count(horizon, "model", "mae")}
        | {method: summarize_method(horizon, method) for method in METHODS}
        for horizon in horizons
    ]
    summaries = [bag.summarize() for bag in bags]
    return results[0] | {"horizons": results, "protocol": "4d-occ", "bags": summaries}


def score_forecast(
    origin: np.ndarray, true_points: np.ndarray, ranges: np.ndarray
) -> dict[str, float]:
    """Return the protocol's scores of (N,) `ranges` from `origin` toward (N, 3) `true_points`.

    For "mae" and "absrel", rays are clamped to the volume, and one that misses it has no error.
    """
    true_ranges = np.linalg.norm(true_points - origin, axis=1)
    directions = (true_points - origin) / true_ranges[:, None]
    faces = np.outer([-1, 1], VOLUME_HALF_SIZE_M)[:, None] - origin
    crossings = faces / np.where(directions == 0, 1e-12, directions)
    entry, exit_ = crossings.min(axis=0).max(axis=1).clip(min=0), crossings.max(axis=0).min(axis=1)
    clamped_truth = true_ranges.clip(entry, exit_)
    errors = np.abs(ranges.clip(entry, exit_) - clamped_truth)
    is_inside = _is_in_volume(true_points)
    lengths = clamped_truth - np.where(is_inside, 0, entry)  # as in the authors' code
    is_valid = (entry <= exit_) & (lengths > _MIN_RAY_LENGTH_M)
    points = origin + directions * ranges[:, None]
    return {
        "mae": float(errors[is_valid].sum() / len(errors)),
        "absrel": float((errors[is_valid] / lengths[is_valid]).sum() / len(errors)),
        "chamfer_inside": _compute_chamfer(points[_is_in_volume(points)], true_points[is_inside]),
        "chamfer": _compute_chamfer(points, true_points),
    }


def trace_rays(origin: np.ndarray, true_points: np.ndarray, input_points: np.ndarray) -> np.ndarray:
    """Return the (N,) ranges of the authors' baseline: the input point nearest in two angles."""

    def to_angles(offsets: np.ndarray) -> np.ndarray:
        # The authors measure both angles from the forward axis, so the second is no elevation.
        return np.arctan2(offsets[:, 1:], offsets[:, :1])

    offsets = input_points - origin
    tree = KDTree(to_angles(offsets), leafsize=32, balanced_tree=False, compact_nodes=False)
    indices = tree.query(to_angles(true_points - origin))[1]
    return np.linalg.norm(offsets[indices], axis=1)


def _replay_bag(
    bag: Recording, forecaster: Forecaster, horizons: list[float], on_scan: Callable[[], object]
) -> Iterator[_ScoringJob]:
    """Yield a job for each output scan of each sample. One sample starts every SAMPLE_PERIOD_S."""
    variant, scan_count = _NUSCENES if is_nuscenes(bag.path) else _KITTI, 0
    for _, frames in groupby(bag.read_frames(forecaster.grid), lambda frame: frame.epoch):
        next_sample_ns = -np.inf
        for frame, later_frames in add_lookahead(frames, 2 * max(horizons)):
            if frame.stamp_ns >= next_sample_ns:
                next_sample_ns = frame.stamp_ns + (SAMPLE_PERIOD_S - _STAMP_TOLERANCE_S) * SECOND_NS
                segment_index = min(scan_count * SEGMENT_COUNT // bag.scan_count, SEGMENT_COUNT - 1)
                for horizon in horizons:
                    sample = _select_frames([frame, *later_frames], horizon, variant)
                    for arrays in _forecast_sample(forecaster, sample, variant) if sample else ():
                        yield _ScoringJob(segment_index, horizon, *arrays)
            scan_count += 1
            on_scan()


def _select_frames(
    frames: list[IsovistFrame], horizon_s: float, variant: _Variant
) -> list[IsovistFrame]:
    """Return evenly spaced input and output frames from the first on, or none if one is missing."""
    scan_count = variant.count_scans(horizon_s)
    step_s = horizon_s / scan_count
    delays_s = np.array([frame.stamp_ns - frames[0].stamp_ns for frame in frames]) / SECOND_NS
    errors_s = np.abs(delays_s - step_s * np.arange(2 * scan_count)[:, None])
    if errors_s.min(axis=1).max() > 0.4 * step_s:
        return []
    return [frames[index] for index in errors_s.argmin(axis=1)]


def _forecast_sample(
    forecaster: Forecaster, frames: list[IsovistFrame], variant: _Variant
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Observe the first half of `frames` only, and yield a job's arrays for each of the rest."""
    inputs, outputs = frames[: len(frames) // 2], frames[len(frames) // 2 :]
    world_from_reference = _get_sensor_pose(inputs[-1])

    def to_reference_frame(frame: IsovistFrame, points: np.ndarray) -> np.ndarray:
        return transform_points(
            points, compute_relative_pose(world_from_reference, frame.world_from_isovist)
        )

    world_model = WorldModel(forecaster)
    for frame in inputs:
        world_model.observe(frame)
    input_points = np.concatenate(
        [to_reference_frame(frame, _remove_vehicle(frame, variant)) for frame in inputs]
    )
    for frame in outputs:
        if len(points := _remove_vehicle(frame, variant)) and len(input_points):
            directions = points / np.linalg.norm(points, axis=1, keepdims=True)
            delay_s = (frame.stamp_ns - inputs[-1].stamp_ns) / SECOND_NS
            ranges = world_model.forecast_rays(frame.world_from_isovist, directions, delay_s).depth
            origin = compute_relative_pose(world_from_reference, frame.world_from_isovist)[:3, 3]
            ranges = np.minimum(ranges, NO_RETURN_RANGE_M)
            yield input_points, origin, to_reference_frame(frame, points), ranges


def _get_sensor_pose(frame: IsovistFrame) -> Pose:
    """Return the pose with the sensor's position and the vehicle's orientation, tilt included."""
    pose = frame.world_from_base.copy()
    pose[:3, 3] = frame.world_from_isovist[:3, 3]
    return pose


def _remove_vehicle(frame: IsovistFrame, variant: _Variant) -> np.ndarray:
    """Return the frame's (N, 3) points that lie outside the vehicle's footprint."""
    sensor_from_isovist = compute_relative_pose(_get_sensor_pose(frame), frame.world_from_isovist)
    x, y, _ = transform_points(frame.points, sensor_from_isovist).T
    rear, front = variant.vehicle_x_m
    return frame.points[(x < rear) | (x > front) | (np.abs(y) > variant.vehicle_half_width_m)]


def _score_job(job: _ScoringJob) -> tuple[_ScoringJob, dict[str, dict[str, float]]]:
    all_ranges = job.forecast_ranges, trace_rays(job.origin, job.true_points, job.input_points)
    scores = (score_forecast(job.origin, job.true_points, ranges) for ranges in all_ranges)
    return job, dict(zip(METHODS, scores, strict=True))


def _is_in_volume(points: np.ndarray) -> np.ndarray:
    return (np.abs(points) <= VOLUME_HALF_SIZE_M).all(axis=1)


def _compute_chamfer(first: np.ndarray, second: np.ndarray) -> float:
    """Return half the sum of both mean squared distances in m², or 0 if a cloud is empty."""
    if not len(first) or not len(second):
        return 0.0
    pairs = (first, second), (second, first)
    means = [PointTree(a).compute_squared_distances(b).mean(dtype=float) for a, b in pairs]
    return float(np.mean(means))
