"""The LiDAR protocol: replays a recording through the predictor's runtime and scores each scan."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from isovist_wm_ros.errors import InputError, SettingsError
from isovist_wm_ros.evaluation.bootstrap import (
    BootstrapAccumulator,
    divide_or_nan,
    summarize_estimates,
)
from isovist_wm_ros.evaluation.lidar.boxes import BOXES_FILE_NAME, TrackScorer, read_boxes
from isovist_wm_ros.evaluation.lidar.labels import (
    LABEL_FIELD,
    MAX_OBJECT_RANGE_M,
    LabeledScan,
    add_lookahead,
    label_scans,
)
from isovist_wm_ros.evaluation.lidar.moving import (
    MOVING_METHODS,
    extrapolate_tracks,
    score_moving_rays,
)
from isovist_wm_ros.evaluation.lidar.scores import (
    MAX_RANGE_M,
    MIN_RANGE_M,
    NO_RETURN_RANGE_M,
    ScoredRays,
)
from isovist_wm_ros.evaluation.metrics import SumAndCount
from isovist_wm_ros.isovist import reproject
from isovist_wm_ros.isovist.frames import Forecast, IsovistFrame
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.parallel import map_stream
from isovist_wm_ros.recordings import Recording
from isovist_wm_ros.runtime.world_model import WorldModel
from isovist_wm_ros.sensing.messages import SECOND_NS, to_nanoseconds
from isovist_wm_ros.tracking import Track

if TYPE_CHECKING:  # Matplotlib is optional
    from isovist_wm_ros.evaluation.lidar.plots import ReplayPlots

METHODS = ("model", "reprojection", "pooled", "copy_last")
CHAMFER_DEFINITION = "half the sum of the two mean squared nearest-neighbour distances, in m²"
CHAMFER_PERIOD = 10  # in scans, since it costs more than all other scores together
WARM_UP_SCAN_COUNT = 8  # of each epoch, which the scores of moving objects and tracks exclude
_POOLED_SCAN_COUNT = 5
SEGMENT_COUNT = 10  # consecutive parts of a recording: the clusters of the bootstrap
_MAX_HORIZON_S = 30.0

_Scores = dict[str, dict[str, SumAndCount]]  # by method and name


class _ScoringJob(NamedTuple):
    """The forecasts of one target scan, which a worker thread scores beside the baselines."""

    segment_index: int
    horizon_s: float
    history: list[IsovistFrame]
    tracks: Sequence[Track]
    target: LabeledScan
    rays: ScoredRays
    forecast: Forecast  # (N,) along `rays`
    is_moving: np.ndarray  # (N,) the M rays that are scored as moving objects
    static_forecast: Forecast | None  # (M,)
    needs_chamfer: bool


def evaluate_bag(
    bag: Recording | str | Path,
    forecaster: Forecaster,
    horizons: Sequence[float] = (1.0,),
    static_forecaster: Forecaster | None = None,
    on_scan: Callable[[], object] = lambda: None,
    plots: "ReplayPlots | None" = None,
) -> dict[str, Any]:
    """Return mean scores at each of `horizons` (s). The first's are repeated at the top level.

    `static_forecaster` is a second instance of the model, which receives no timestamps. Without
    it, the baselines on moving objects are omitted. `plots` collects the data for a report.
    """
    horizons = validate_horizons(horizons)
    bag = bag if isinstance(bag, Recording) else Recording(bag)
    track_scorer = _create_track_scorer(bag)
    jobs = _replay_bag(bag, forecaster, static_forecaster, horizons, track_scorer, plots, on_scan)
    accumulator, is_automatic = BootstrapAccumulator(SEGMENT_COUNT), False
    for job, ranges, scores in map_stream(_score_job, jobs):
        if plots and job.horizon_s == horizons[0]:
            plots.add_forecast(job.target.stamp_ns, job.rays, job.forecast, ranges)
        is_automatic |= job.target.is_automatic
        for method, method_scores in scores.items():
            accumulator.add_scores(job.segment_index, (job.horizon_s, method), method_scores)

    if not accumulator.get_count(horizons[0], "model", "mae"):
        raise InputError(
            f"nothing to score: none of the {bag.scan_count} scans on {bag.topic} is followed "
            f"{horizons[0]:g} s later by one with returns from {MIN_RANGE_M:g} to {MAX_RANGE_M:g} "
            f"m. The bag lasts {bag.duration_s:.1f} s: record more, or choose another --horizon"
        )
    results = [_summarize_horizon(accumulator, horizon) for horizon in horizons]
    return results[0] | {
        "horizons": results,
        "moving_labels": "automatic" if is_automatic else "field",
        "tracks": track_scorer.summarize() if track_scorer else None,
        "protocol": "lidar",
        "chamfer_is": CHAMFER_DEFINITION,
        "bag": bag.summarize(),
    }


def validate_horizons(horizons: Sequence[float]) -> list[float]:
    """Return `horizons` without repeats, or raise SettingsError if one is out of range."""
    if not horizons or not all(0 < horizon <= _MAX_HORIZON_S for horizon in horizons):
        raise SettingsError(f"--horizon must be in (0, {_MAX_HORIZON_S:g}] s, got {list(horizons)}")
    return list(dict.fromkeys(horizons))


def _create_track_scorer(bag: Recording) -> TrackScorer | None:
    """Return None without a boxes file, or if estimated poses define another world frame."""
    path = (bag.path.parent if bag.path.is_file() else bag.path) / BOXES_FILE_NAME
    if not path.is_file() or bag.summarize()["poses"] == "KISS-ICP":
        return None
    boxes = read_boxes(path)
    headers = [item.message.header for item in bag.read_messages() if item.kind == "points"]
    stamps_ns = [
        to_nanoseconds(header.stamp) for header in headers if header.frame_id == headers[0].frame_id
    ]
    return TrackScorer(boxes, stamps_ns, SEGMENT_COUNT)


def _replay_bag(
    bag: Recording,
    forecaster: Forecaster,
    static_forecaster: Forecaster | None,
    horizons: list[float],
    track_scorer: TrackScorer | None,
    plots: "ReplayPlots | None",
    on_scan: Callable[[], object],
) -> Iterator[_ScoringJob]:
    """Observe each scan, and yield its forecast at each horizon that has a recorded scan."""
    grid, world_model = forecaster.grid, WorldModel(forecaster)
    scan_count, forecast_counts = 0, Counter[float]()
    for _, frames in groupby(bag.read_frames(grid, LABEL_FIELD), lambda frame: frame.epoch):
        history: list[IsovistFrame] = []
        if static_forecaster:
            static_forecaster.reset()
        scans = add_lookahead(label_scans(grid, frames), max(horizons))
        for index, ((frame, _, _), later_scans) in enumerate(scans):
            world_model.observe(frame)
            if static_forecaster:
                static_forecaster.observe(
                    frame.depth, frame.world_from_isovist, points=frame.points
                )
            history, tracks = [*history, frame][-_POOLED_SCAN_COUNT:], forecaster.get_tracks()
            segment_index = min(scan_count * SEGMENT_COUNT // bag.scan_count, SEGMENT_COUNT - 1)
            is_warm = index >= WARM_UP_SCAN_COUNT
            if track_scorer and is_warm:
                track_scorer.add_scan(segment_index, frame, tracks)
            if plots:
                plots.add_scan(world_model)
            for horizon in horizons:
                target = _find_target_scan(frame, later_scans, horizon)
                if not target or not (rays := ScoredRays(grid, target.frame.points)):
                    continue
                pose = target.frame.world_from_isovist
                delay_s = (target.stamp_ns - frame.stamp_ns) / SECOND_NS
                forecast = world_model.forecast_rays(pose, rays.directions, delay_s)
                is_moving = (
                    target.is_moving[rays.mask] & (rays.ranges <= MAX_OBJECT_RANGE_M) & is_warm
                )
                static_forecast = None
                if static_forecaster and is_moving.any():
                    static_forecast = static_forecaster.forecast_rays(
                        pose, rays.directions[is_moving]
                    )
                yield _ScoringJob(
                    segment_index,
                    horizon,
                    history,
                    tracks,
                    target,
                    rays,
                    forecast,
                    is_moving,
                    static_forecast,
                    needs_chamfer=forecast_counts[horizon] % CHAMFER_PERIOD == 0,
                )
                forecast_counts[horizon] += 1
            scan_count += 1
            on_scan()


def _find_target_scan(
    frame: IsovistFrame, later_scans: Sequence[LabeledScan], horizon_s: float
) -> LabeledScan | None:
    """Return the scan nearest to the horizon, or None if the recording ends or has a gap there."""
    if not later_scans:
        return None
    delays_s = np.array([scan.stamp_ns - frame.stamp_ns for scan in later_scans]) / SECOND_NS
    index = int(np.abs(delays_s - horizon_s).argmin())
    period_s = delays_s[-1] / len(delays_s)
    if delays_s[-1] + period_s / 2 < horizon_s or abs(delays_s[index] - horizon_s) > horizon_s / 2:
        return None
    return later_scans[index]


def _score_job(job: _ScoringJob) -> tuple[_ScoringJob, dict[str, np.ndarray], _Scores]:
    """Return the job, each method's (N,) ranges along its rays, and their scores."""
    rays, last_frame = job.rays, job.history[-1]
    world_from_target = job.target.frame.world_from_isovist
    reprojected = reproject(
        rays.grid, last_frame.depth, last_frame.world_from_isovist, world_from_target
    )
    ranges = {
        "model": np.minimum(job.forecast.depth, NO_RETURN_RANGE_M),
        "reprojection": rays.sample_depth(reprojected),
        "pooled": rays.compute_pooled_ranges(job.history, world_from_target),
        "copy_last": rays.sample_depth(last_frame.depth),
    }
    return job, ranges, _score_all_rays(job, ranges) | _score_moving_rays(job)


def _score_all_rays(job: _ScoringJob, ranges: dict[str, np.ndarray]) -> _Scores:
    """Return each method's means over the rays, with a count of one: scans have equal weight."""
    rays, (_, lower, upper) = job.rays, np.minimum(job.forecast, NO_RETURN_RANGE_M)
    means = {method: rays.score_ranges(ranges[method]) for method in METHODS}
    means["model"] |= rays.score_interval(lower, upper)
    for method in METHODS if job.needs_chamfer else ():
        means[method]["chamfer"] = rays.compute_chamfer_distance(ranges[method])
    return {method: {name: (mean, 1) for name, mean in means[method].items()} for method in METHODS}


def _score_moving_rays(job: _ScoringJob) -> _Scores:
    """Return each method's sums over the rays on moving objects: rays have equal weight."""
    forecasts = {
        "model": np.minimum([ranges[job.is_moving] for ranges in job.forecast], NO_RETURN_RANGE_M)
    }
    if job.static_forecast:
        forecasts["static"] = np.minimum(job.static_forecast, NO_RETURN_RANGE_M)
        forecasts["constant_velocity"] = extrapolate_tracks(
            job.history[-1],
            job.tracks,
            job.target.frame,
            job.rays.directions[job.is_moving],
            forecasts["static"][0],
        )[None]
    true_ranges = job.rays.ranges[job.is_moving]
    return {
        f"moving/{method}": score_moving_rays(true_ranges, *forecast)
        for method, forecast in forecasts.items()
    }


def _summarize_horizon(accumulator: BootstrapAccumulator, horizon_s: float) -> dict[str, Any]:
    frame_count = accumulator.get_count(horizon_s, "model", "mae")
    pooled_mae = accumulator.compute_means(horizon_s, "pooled", "mae")
    result: dict[str, Any] = {"seconds": horizon_s, "frames": frame_count}
    for method in METHODS:
        names = ["mae", "absrel", "chamfer"] + ["coverage", "width"] * (method == "model")
        means = {name: accumulator.compute_means(horizon_s, method, name) for name in names}
        result[method] = summarize_estimates(
            **means, over_pooled=divide_or_nan(means["mae"], pooled_mae)
        )
    return result | {"moving": _summarize_moving_rays(accumulator, horizon_s)}


def _summarize_moving_rays(
    accumulator: BootstrapAccumulator, horizon_s: float
) -> dict[str, Any] | None:
    """Return the ray count and the scores that each method has, or None if no ray is moving."""
    result: dict[str, Any] = {"rays": accumulator.get_count(horizon_s, "moving/model", "mae")}
    for method in MOVING_METHODS:
        keys = [(horizon_s, f"moving/{method}", name) for name in ("miss_rate", "mae", "coverage")]
        means = {
            key[2]: accumulator.compute_means(*key) for key in keys if accumulator.get_count(*key)
        }
        if means:
            result[method] = summarize_estimates(**means)
    return result if result["rays"] else None
