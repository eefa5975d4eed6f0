"""The table, the plot and the HTML report of `navigate --pedestrians`."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from isovist_wm_ros.evaluation.navigation.closed_loop import MIN_MOVING_SPEED_M_S, SpeedPolicy
from isovist_wm_ros.visualization.report import (
    Block,
    ReportImage,
    Table,
    format_estimate,
    format_notes,
    write_page,
)

_LEGEND = (
    f"A collision is a contact that begins while the robot moves at {MIN_MOVING_SPEED_M_S:g} m/s "
    "or more; in a frontal one, the person is ahead of its center. The ratios compare them "
    "with the constant speed of equal mean trip time, and with the best one that is no slower. "
    "Values are means per trip, and "
    "brackets are 95% confidence intervals, bootstrapped over episodes."
)


def build_tables(result: dict[str, Any]) -> list[Table]:
    episode_count = len(result["episodes"])
    rows = [
        [
            f"{scores['policy']}, {scores['max_speed']:g} m/s",
            f"{scores['arrived']}/{episode_count}",
            scores["duration_s"],
            format_estimate(scores, "collision_count"),
            format_estimate(scores, "equal_time_ratio"),
            format_estimate(scores, "collision_count_ratio"),
            format_estimate(scores, "frontal_collision_count_ratio"),
            scores["stationary_contact_count"],
        ]
        for scores in result["planners"]
    ]
    header = [
        "policy",
        "arrived",
        "time (s)",
        "collisions",
        "over equal time",
        "over best",
        "frontal, over best",
        "at rest",
    ]
    return [Table(f"{episode_count} paired episodes", header, rows)]


def plot_collisions(result: dict[str, Any]) -> Figure:
    """Return each policy's collisions against its trip time, over its top speeds."""
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for policy in SpeedPolicy:
        rows = [scores for scores in result["planners"] if scores["policy"] == policy.value]
        times, counts, intervals = (
            np.array([row[name] for row in rows])
            for name in ("duration_s", "collision_count", "collision_count_ci")
        )
        errors = np.abs(intervals.T - counts)
        axes.errorbar(
            times, counts, errors, marker="o", capsize=3, elinewidth=0.7, label=policy.value
        )
        for row, time_s, count in zip(rows, times, counts, strict=True):
            axes.annotate(
                f"{row['max_speed']:g}", (time_s, count), (5, 5), textcoords="offset points"
            )
    axes.set(xlabel="Trip time (s)", ylabel="Collisions while moving, per trip", ylim=(0, None))
    axes.legend()
    return figure


def write_report(path: Path, result: dict[str, Any]) -> None:
    caption = "Each point is labeled with its top speed in m/s."
    blocks: list[Block] = [
        _LEGEND,
        *format_notes(result["notes"]),
        ReportImage.from_figure(plot_collisions(result), caption),
        *build_tables(result),
    ]
    source_names = ", ".join(dict.fromkeys(episode["source"] for episode in result["episodes"]))
    write_page(path, f"Navigation in {source_names}", blocks)
