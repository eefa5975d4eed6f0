"""Paired episodes that measure whether planning on the predicted map shortens paths."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from isovist_wm_ros.evaluation.bootstrap import (
    BootstrapAccumulator,
    divide_or_nan,
    summarize_estimates,
)
from isovist_wm_ros.evaluation.city.clips import collect_notes, divide_evenly
from isovist_wm_ros.evaluation.navigation.agent import (
    CELL_SIZE_M,
    CostPolicy,
    NavigationEpisode,
    run_episode,
    sample_episode,
)
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.parallel import map_jobs
from isovist_wm_ros.planning.grid_search import compute_path_length
from isovist_wm_ros.scenes import load_scene
from isovist_wm_ros.scenes.routes import RouteSampler, find_walkable_streets
from isovist_wm_ros.scenes.scene import Scene
from isovist_wm_ros.visualization.report import ProgressDisplay


@dataclass(frozen=True)
class EpisodeJob:
    """One episode, run with every policy. Each worker loads and caches the scene and the model."""

    source: str
    model: str
    seed: tuple[int, int]
    policies: tuple[CostPolicy, ...]

    def load_inputs(self) -> tuple[Scene, NavigationEpisode, Forecaster]:
        scene, sampler = load_route_sampler(self.source)
        episode = sample_episode(scene, sampler.streets.nodes, np.random.default_rng(self.seed))
        return scene, episode, load_forecaster(self.model)


def create_jobs(
    sources: Sequence[str],
    model: str,
    policies: Sequence[CostPolicy],
    episode_count: int,
    seed: int = 0,
) -> list[EpisodeJob]:
    return [
        EpisodeJob(source, model, (seed, index), tuple(dict.fromkeys(policies)))
        for source, count in zip(sources, divide_evenly(episode_count, len(sources)), strict=True)
        for index in range(count)
    ]


def run_episodes(
    run_job: Callable[[Any], dict[str, Any]],
    jobs: Sequence[Any],
    worker_count: int | None,
    scheduler: str | None,
    show_progress: ProgressDisplay,
) -> tuple[list[dict[str, Any]], list[str]]:
    """Return each job's result without its `notes`, and the distinct notes of all jobs."""
    results = map_jobs(run_job, jobs, worker_count, scheduler)
    episodes = [result for _, result in zip(show_progress(jobs), results, strict=True)]
    notes = dict.fromkeys(note for episode in episodes for note in episode.pop("notes"))
    return episodes, list(notes)


def evaluate_navigation(
    jobs: Sequence[EpisodeJob],
    worker_count: int | None = None,
    scheduler: str | None = None,
    show_progress: ProgressDisplay = iter,
) -> dict[str, Any]:
    """Return each policy's detour over the shortest path, and the fraction saved by prediction."""
    policies, accumulator = jobs[0].policies, BootstrapAccumulator(len(jobs))
    episodes, notes = run_episodes(_run_job, jobs, worker_count, scheduler, show_progress)
    for index, episode in enumerate(episodes):
        for name, run in episode["trips"].items():
            detour = run["length"] - episode["shortest"], episode["shortest"]
            accumulator.add_scores(index, (), {name: detour})

    def summarize_policy(policy: CostPolicy) -> dict[str, Any]:
        runs = [episode["trips"][policy.name] for episode in episodes]
        detour = accumulator.compute_means(policy.name)
        savings = {
            baseline.name: 1 - divide_or_nan(detour, accumulator.compute_means(baseline.name))
            for baseline in policies
            if policy.uses_prediction and not baseline.uses_prediction
        }
        return summarize_estimates(detour=detour) | {
            "arrived": sum(run["arrived"] for run in runs),
            "collisions": sum(run["collisions"] for run in runs),
            "detour_saved": summarize_estimates(**savings),
        }

    summaries = {policy.name: summarize_policy(policy) for policy in policies}
    return {"planners": summaries, "episodes": episodes, "notes": notes}


def _run_job(job: EpisodeJob) -> dict[str, Any]:
    torch.set_num_threads(1)  # there is one worker for each core
    scene, episode, forecaster = job.load_inputs()
    runs = {policy.name: run_episode(scene, episode, policy, forecaster) for policy in job.policies}
    shortest_m = CELL_SIZE_M * compute_path_length(episode.shortest_path)
    return {
        "source": scene.name,
        "shortest": shortest_m,
        "trips": runs,
        "notes": collect_notes([scene]),
    }


@lru_cache(maxsize=1)
def load_route_sampler(source: str) -> tuple[Scene, RouteSampler]:
    """Return the plain scene and a sampler of its walkable streets."""
    scene = load_scene(source, plain=True)
    return scene, RouteSampler(find_walkable_streets(scene), scene.name)


@lru_cache(maxsize=1)
def load_forecaster(model: str) -> Forecaster:
    return Forecaster.load(model)
