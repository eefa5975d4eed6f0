"""`isovist-wm evaluate`: forecast scores on a bag, or on scenes and datasets."""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from isovist_wm_ros.cli import options, output_formats
from isovist_wm_ros.cli.outputs import list_input_paths, reserve_outputs
from isovist_wm_ros.errors import InputError

if TYPE_CHECKING:
    from isovist_wm_ros.recordings import Recording


class Protocol(Enum):
    LIDAR = "lidar"
    OCCUPANCY_4D = "4d-occ"


def run_command(
    sources: Annotated[
        list[str], typer.Argument(help="One recording, or scenes and datasets, which are pooled.")
    ],
    model: Annotated[
        str | None,
        typer.Option(help="city, lidar or a checkpoint file. [default: by the source's grid]"),
    ] = None,
    json: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write all scores as JSON.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write an HTML report.")
    ] = None,
    walks: Annotated[int, typer.Option(min=1, max=20_000, help="Walks to score, in total.")] = 200,
    seed: Annotated[int, typer.Option(min=0, help="Random seed for the walks.")] = 0,
    box: Annotated[
        str | None, typer.Option(help="Cities: walk only in WEST,SOUTH,EAST,NORTH (degrees).")
    ] = None,
    memory: Annotated[
        bool,
        typer.Option(
            "--memory", help="Scenes: also score memory across walks and the predicted map."
        ),
    ] = False,
    split: Annotated[
        str | None, typer.Option(help="Datasets: [default: test, else validation, else train]")
    ] = None,
    horizon: Annotated[
        list[float] | None,
        typer.Option(
            help="Recordings: seconds ahead; repeatable. [default: 1; also 0.5 and 3 "
            "with --report; 1 and 3 for 4d-occ]"
        ),
    ] = None,
    protocol: Annotated[
        Protocol | None, typer.Option(help="Recordings: 4d-occ pools several. [default: lidar]")
    ] = None,
    topic: options.Topic = None,
    odom_frame: options.OdomFrame = "",
    base_frame: options.BaseFrame = "",
    mount: options.Mount = None,
    self_box: options.SelfBox = None,
    estimate_poses: options.EstimatePoses = False,
) -> None:
    """Score forecasts beside the baselines."""
    from isovist_wm_ros.recordings import Recording, is_recording

    has_bag = any(is_recording(source) for source in sources)
    bag_options = (
        horizon,
        protocol,
        topic,
        odom_frame,
        base_frame,
        mount,
        self_box,
        estimate_poses,
    )
    if not has_bag and any(bag_options):
        raise InputError(
            f"{sources[0]} is not a bag or does not exist, so the options for bags cannot apply"
        )
    if has_bag and len(sources) > 1 and protocol is not Protocol.OCCUPANCY_4D:
        raise InputError(f"a bag must be the only source, got {len(sources)} sources")
    if has_bag and (box or memory or split):
        raise InputError("--box, --memory and --split do not apply to a bag")
    with reserve_outputs(
        (json, output_formats.EVALUATE_JSON),
        (report, output_formats.EVALUATE_REPORT),
        inputs=list_input_paths(sources, model),
    ):
        if has_bag:
            settings = options.make_scan_settings(odom_frame, base_frame, mount, self_box)
            bags = [Recording(source, settings, topic, estimate_poses) for source in sources]
            _evaluate_bags(bags, model or "lidar", protocol, horizon, json, report)
        else:
            _evaluate_walks(sources, model, walks, seed, box, memory, split, json, report)


def _evaluate_bags(
    bags: list["Recording"],
    model: str,
    protocol: Protocol | None,
    horizons: list[float] | None,
    json_path: Path | None,
    report_path: Path | None,
) -> None:
    import torch

    from isovist_wm_ros.evaluation.lidar import occupancy_4d, replay, report
    from isovist_wm_ros.model import Forecaster
    from isovist_wm_ros.visualization.report import show_progress, write_json

    torch.set_num_threads(1)  # the other cores score the baselines
    forecaster, plots = Forecaster.load(model), None
    with show_progress("Scans", sum(bag.scan_count for bag in bags)) as on_scan:
        if protocol is Protocol.OCCUPANCY_4D:
            result = occupancy_4d.evaluate_4d_occupancy(
                bags, forecaster, horizons or [1.0, 3.0], on_scan
            )
        else:
            if report_path:
                from isovist_wm_ros.evaluation.lidar.plots import ReplayPlots

                plots, horizons = ReplayPlots(), horizons or [1.0, 0.5, 3.0]
            static_forecaster = Forecaster.load(model)
            result = replay.evaluate_bag(
                bags[0], forecaster, horizons or [1.0], static_forecaster, on_scan, plots
            )
    report.print_scores(result)
    if json_path:
        write_json(json_path, result | {"checkpoint": model})
    if report_path:
        report.write_report(result, report_path, plots.plot_figures(result) if plots else ())


def _evaluate_walks(
    names: list[str],
    model: str | None,
    walk_count: int,
    seed: int,
    box: str | None,
    memory: bool,
    split: str | None,
    json_path: Path | None,
    report_path: Path | None,
) -> None:
    from isovist_wm_ros.datasets.dataset import Dataset
    from isovist_wm_ros.evaluation.city import clips, forecasts, report
    from isovist_wm_ros.isovist import Grid
    from isovist_wm_ros.model import Forecaster
    from isovist_wm_ros.visualization.report import make_progress_bar, print_notes, write_json

    sources = [clips.open_source(name, box) for name in names]
    datasets = [source for source in sources if isinstance(source, Dataset)]
    if memory and datasets:
        raise InputError("--memory needs scenes: it samples new crossing walks")
    model = model or ("lidar" if datasets and datasets[0].grid == Grid.lidar() else "city")
    forecaster = Forecaster.load(model)
    walks = clips.sample_clips(sources, forecaster.grid, walk_count, seed, split)
    splits = {str(dataset.path): split or clips.select_split(dataset) for dataset in datasets}
    notes = [f"{path}: scored on its {name} split" for path, name in splits.items()]
    notes += clips.collect_notes(sources)
    print_notes(notes)
    result = forecasts.score_walks(forecaster, walks, make_progress_bar("Walks"))
    result |= {"checkpoint": model, "seed": seed, "attribution": clips.collect_attribution(sources)}
    result |= {"splits": splits, "notes": notes}
    if memory:
        from isovist_wm_ros.evaluation.city.occupancy import evaluate_occupancy
        from isovist_wm_ros.evaluation.city.revisits import evaluate_memory

        scenes = [source for source in sources if not isinstance(source, Dataset)]
        result["memory"] = evaluate_memory(
            forecaster, scenes, walk_count, seed, make_progress_bar("Memory")
        )
        result["hidden"] = evaluate_occupancy(
            forecaster, scenes, walk_count, seed, make_progress_bar("Map")
        )
    for table in report.build_tables(result):
        table.print()
    if json_path:
        write_json(json_path, result)
    if report_path:
        report.write_report(report_path, result, forecaster, walks)
