"""`isovist-wm probe`: the cross-city signature."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from isovist_wm_ros.cli import output_formats
from isovist_wm_ros.cli.outputs import list_input_paths, reserve_outputs
from isovist_wm_ros.errors import InputError


def run_command(
    sources: Annotated[
        list[str],
        Argument(
            metavar="NAME=SOURCE...",
            help="Scenes or datasets of two or more cities. A name may repeat.",
        ),
    ],
    model: Annotated[str, Option(help="city, lidar or a checkpoint file.")] = "city",
    walks: Annotated[int, Option(min=20, max=20_000, help="Walks per city.")] = 400,
    frames: Annotated[
        int, Option(min=2, max=64, help="Frames per walk, 5 m apart in a scene.")
    ] = 16,
    seed: Annotated[int, Option(min=0, help="Random seed for the walks.")] = 0,
    json: Annotated[Path | None, Option(dir_okay=False, help="Write all scores as JSON.")] = None,
    report: Annotated[Path | None, Option(dir_okay=False, help="Write an HTML report.")] = None,
) -> None:
    """Classify cities from the model's temporal latent, beside baselines and controls."""
    sources_by_city: dict[str, list[str]] = {}
    for text in sources:
        name, _, source = text.partition("=")
        if not name or not source or "@" in name:
            raise InputError(f"{text!r} is not NAME=SOURCE, such as paris=centre.osm.pbf")
        sources_by_city.setdefault(name, []).append(source)
    if len(sources_by_city) < 2:
        raise InputError(f"a probe needs at least two city names, got {len(sources_by_city)}")

    source_names = [source for names in sources_by_city.values() for source in names]
    with reserve_outputs(
        (json, output_formats.PROBE_JSON),
        (report, output_formats.PROBE_REPORT),
        inputs=list_input_paths(source_names, model),
    ):
        _classify_cities(sources_by_city, model, walks, frames, seed, json, report)


def _classify_cities(
    sources_by_city: dict[str, list[str]],
    model: str,
    walk_count: int,
    frame_count: int,
    seed: int,
    json_path: Path | None,
    report_path: Path | None,
) -> None:
    from isovist_wm_ros.evaluation.city import clips
    from isovist_wm_ros.evaluation.probe import report
    from isovist_wm_ros.evaluation.probe.experiment import run_probe
    from isovist_wm_ros.evaluation.probe.features import extract_features
    from isovist_wm_ros.evaluation.probe.walks import sample_probe_dataset
    from isovist_wm_ros.model import Forecaster
    from isovist_wm_ros.visualization.report import (
        format_notes,
        make_progress_bar,
        print_notes,
        write_json,
    )

    forecaster = Forecaster.load(model)
    cities = {city: list(map(clips.open_source, names)) for city, names in sources_by_city.items()}
    sources = [source for city_sources in cities.values() for source in city_sources]
    attribution, notes = clips.collect_attribution(sources), clips.collect_notes(sources)
    print_notes(notes)
    dataset = sample_probe_dataset(cities, forecaster.grid, walk_count, frame_count, seed)
    features = extract_features(forecaster, dataset.clips, seed, make_progress_bar("Walks"))
    results = run_probe(dataset, features, seed, make_progress_bar("Probes"))
    report.build_table(results.scores).print()
    if json_path:
        metadata = {"checkpoint": model, "seed": seed, "attribution": attribution, "notes": notes}
        write_json(json_path, results.scores | metadata)
    if report_path:
        footer = [*format_notes(notes), *attribution]
        report.write_report(report_path, dataset, features["latent"], results, footer)
