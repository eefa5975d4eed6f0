"""`isovist-wm navigate`: closed loops that use the predicted map or the recommended speed."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from isovist_wm_ros.cli import output_formats
from isovist_wm_ros.cli.outputs import list_input_paths, reserve_outputs
from isovist_wm_ros.errors import InputError

# Chosen on the training and validation cities.
UNKNOWN_COST = 2.0
SOLID_COST = 25.0
MAX_SPEEDS_M_S = (0.6, 1.0, 1.8)
DETOUR_EPISODE_COUNT, SPEED_EPISODE_COUNT = 200, 20


def run_command(
    scenes: Annotated[list[str], typer.Argument(help="Scene files or procedural:SEED, pooled.")],
    pedestrians: Annotated[
        int | None,
        typer.Option(min=1, max=100, help="Compare speed policies among this many people."),
    ] = None,
    max_speed: Annotated[
        list[float] | None,
        typer.Option(
            min=0.2,
            max=3.0,
            help=f"A top speed among people, m/s; repeat to sweep. [default: {MAX_SPEEDS_M_S}]",
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="city, lidar or a checkpoint file. [default: city; lidar with --pedestrians]"
        ),
    ] = None,
    episodes: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=100_000,
            help=f"Total over all scenes. [default: {DETOUR_EPISODE_COUNT}; "
            f"{SPEED_EPISODE_COUNT} with --pedestrians]",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Random seed for the episodes.")] = 0,
    unknown_cost: Annotated[
        list[float] | None,
        typer.Option(
            help=f"Cost of an unobserved cell; repeat to compare. [default: {UNKNOWN_COST}]"
        ),
    ] = None,
    solid_cost: Annotated[
        list[float] | None,
        typer.Option(
            help=f"Cost of a cell predicted solid; repeat to compare. [default: {SOLID_COST}]"
        ),
    ] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="[default: one per core]")] = None,
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler's address.")] = None,
    json: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write all results as JSON.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write an HTML report.")
    ] = None,
) -> None:
    """Measure whether the predicted map shortens a path, or the recommended speed avoids people."""
    if pedestrians and (unknown_cost or solid_cost):
        raise InputError("--unknown-cost and --solid-cost do not apply with --pedestrians")
    if max_speed and not pedestrians:
        raise InputError("--max-speed applies only with --pedestrians")
    from isovist_wm_ros.evaluation.navigation import report as detour_report
    from isovist_wm_ros.evaluation.navigation import speed_report
    from isovist_wm_ros.evaluation.navigation.agent import CostPolicy
    from isovist_wm_ros.evaluation.navigation.episodes import create_jobs, evaluate_navigation
    from isovist_wm_ros.evaluation.navigation.speed_sweep import (
        create_sweep_jobs,
        evaluate_speed_policies,
    )
    from isovist_wm_ros.visualization.report import make_progress_bar, print_notes, write_json

    model = model or ("lidar" if pedestrians else "city")
    execution = workers, scheduler, make_progress_bar("Episodes")
    with reserve_outputs(
        (json, output_formats.NAVIGATE_JSON),
        (report, output_formats.NAVIGATE_REPORT),
        inputs=list_input_paths(scenes, model),
    ):
        if pedestrians:
            speeds, count = max_speed or MAX_SPEEDS_M_S, episodes or SPEED_EPISODE_COUNT
            sweep_jobs = create_sweep_jobs(scenes, model, pedestrians, speeds, count, seed)
            result = evaluate_speed_policies(sweep_jobs, *execution)
            tables, write_report = speed_report.build_tables(result), speed_report.write_report
        else:
            policies = [CostPolicy(cost) for cost in (1.0, *(unknown_cost or [UNKNOWN_COST]))]
            policies += [
                CostPolicy(cost, uses_prediction=True) for cost in solid_cost or [SOLID_COST]
            ]
            jobs = create_jobs(scenes, model, policies, episodes or DETOUR_EPISODE_COUNT, seed)
            result = evaluate_navigation(jobs, *execution)
            tables = detour_report.build_tables(result)
            write_report = partial(detour_report.write_report, jobs=jobs)
        for table in tables:
            table.print()
        print_notes(result["notes"])
        if json:
            write_json(json, result | {"checkpoint": model, "seed": seed})
        if report:
            write_report(report, result)
