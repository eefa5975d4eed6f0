"""Paired episodes that compare the collisions of speed policies at equal trip time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from isovist_wm_ros.evaluation.bootstrap import (
    BootstrapAccumulator,
    divide_or_nan,
    summarize_estimates,
)
from isovist_wm_ros.evaluation.city.clips import collect_notes, divide_evenly
from isovist_wm_ros.evaluation.navigation.closed_loop import TIMEOUT_S, SpeedPolicy, run_trip
from isovist_wm_ros.evaluation.navigation.crossings import sample_crossing_episode
from isovist_wm_ros.evaluation.navigation.episodes import (
    load_forecaster,
    load_route_sampler,
    run_episodes,
)
from isovist_wm_ros.visualization.report import ProgressDisplay

# The baseline is cheap to simulate, and has to span the trip times of all other policies.
CONSTANT_SPEEDS_M_S = (0.25, 0.35, 0.5, 0.7, 1.0, 1.5, 2.0)
_COUNTS = ("collision_count", "frontal_collision_count")


@dataclass(frozen=True)
class SweepJob:
    """One episode, run with every policy at each of its top speeds."""

    source: str
    model: str
    seed: tuple[int, int, int]
    pedestrian_count: int
    max_speeds: tuple[float, ...]  # m/s, of the policies that predict

    @property
    def variants(self) -> list[tuple[SpeedPolicy, float]]:
        return [
            (policy, speed)
            for policy in SpeedPolicy
            for speed in (
                CONSTANT_SPEEDS_M_S if policy is SpeedPolicy.CONSTANT else self.max_speeds
            )
        ]


def create_sweep_jobs(
    sources: Sequence[str],
    model: str,
    pedestrian_count: int,
    max_speeds: Sequence[float],
    episode_count: int,
    seed: int = 0,
) -> list[SweepJob]:
    speeds = tuple(sorted(set(max_speeds)))
    return [
        SweepJob(
            sources[source_index], model, (seed, source_index, index), pedestrian_count, speeds
        )
        for source_index, count in enumerate(divide_evenly(episode_count, len(sources)))
        for index in range(count)
    ]


def evaluate_speed_policies(
    jobs: Sequence[SweepJob],
    worker_count: int | None = None,
    scheduler: str | None = None,
    show_progress: ProgressDisplay = iter,
) -> dict[str, Any]:
    """Return every trip, and the summary of each policy at each top speed."""
    episodes, notes = run_episodes(_run_job, jobs, worker_count, scheduler, show_progress)
    return {"planners": summarize_trips(episodes), "episodes": episodes, "notes": notes}


def summarize_trips(episodes: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return means per trip, and the ratios of collisions to those of the constant speeds."""
    accumulator, variants = BootstrapAccumulator(len(episodes)), episodes[0]["trips"]
    for episode_index, episode in enumerate(episodes):
        for index, trip in enumerate(episode["trips"]):
            scores = {name: (trip[name], 1) for name in ("duration_s", *_COUNTS)}
            accumulator.add_scores(episode_index, (index,), scores)
    means = {
        name: np.array([accumulator.compute_means(index, name) for index in range(len(variants))])
        for name in ("duration_s", *_COUNTS)
    }
    is_constant = np.array([trip["policy"] == SpeedPolicy.CONSTANT.value for trip in variants])
    durations = means["duration_s"]
    for ratio_name, name, compute_baselines in (
        ("equal_time_ratio", "collision_count", _interpolate_counts),
        ("collision_count_ratio", "collision_count", _find_best_counts),
        ("frontal_collision_count_ratio", "frontal_collision_count", _find_best_counts),
    ):
        curves = durations[is_constant].T, means[name][is_constant].T
        baselines = np.array(list(map(compute_baselines, durations.T, *curves))).T
        means[ratio_name] = divide_or_nan(means[name], baselines)
    return [
        {
            "policy": trips[0]["policy"],
            "max_speed": trips[0]["max_speed"],
            "arrived": sum(trip["duration_s"] < TIMEOUT_S for trip in trips),
            "stationary_contact_count": np.mean(
                [trip["stationary_contact_count"] for trip in trips]
            ),
            **summarize_estimates(**{name: values[index] for name, values in means.items()}),
        }
        for index, trips in enumerate(zip(*(episode["trips"] for episode in episodes), strict=True))
    ]


def _interpolate_counts(times: np.ndarray, durations: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the curve of `counts` over `durations` at `times`, which are clamped to its ends."""
    order = np.argsort(durations)
    return np.interp(times, durations[order], counts[order])


def _find_best_counts(
    time_limits: np.ndarray, durations: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Return the minimum of the interpolated curve of `counts` up to each of `time_limits`."""
    faster_counts = np.where(durations <= time_limits[:, None], counts, np.inf).min(axis=1)
    return np.minimum(_interpolate_counts(time_limits, durations, counts), faster_counts)


def _run_job(job: SweepJob) -> dict[str, Any]:
    torch.set_num_threads(1)  # there is one worker for each core
    scene, sampler = load_route_sampler(job.source)
    rng, forecaster = np.random.default_rng(job.seed), load_forecaster(job.model)
    episode = sample_crossing_episode(scene, sampler, job.pedestrian_count, rng)
    trips = [
        {"policy": policy.value, "max_speed": speed}
        | run_trip(episode, policy, speed, forecaster)._asdict()
        for policy, speed in job.variants
    ]
    return {"source": scene.name, "trips": trips, "notes": collect_notes([scene])}
