"""`isovist-wm measure`: isovist measures along streets or on a lattice."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from isovist_wm_ros.cli import output_formats
from isovist_wm_ros.cli.outputs import list_input_paths, reserve_outputs


def run_command(
    source: Annotated[str, Argument(help="A city, a mesh, a world or procedural:SEED.")],
    out: Annotated[
        list[Path],
        Option(
            help="Points (.geojson .gpkg .csv) or heat maps (.png .pdf .svg .html). Repeatable."
        ),
    ],
    spacing: Annotated[
        float | None, Option(help="Meters between viewpoints. [default: 10, less in a small scene]")
    ] = None,
    lattice: Annotated[
        bool, Option("--lattice", help="Cover all open ground, not only the streets.")
    ] = False,
    max_range: Annotated[float, Option(min=1, max=10_000, help="Maximum range in meters.")] = 100,
    rows: Annotated[
        int, Option(min=8, max=1024, help="Rows of the ray grid; it has twice as many columns.")
    ] = 64,
    surprise: Annotated[
        bool, Option("--surprise", help="Add the forecast error at each viewpoint. Slow.")
    ] = False,
    model: Annotated[str, Option(help="The checkpoint for --surprise.")] = "city",
    plain: Annotated[bool, Option("--plain", help="Bare prisms on flat ground.")] = False,
    workers: Annotated[int | None, Option(min=1, max=1024, help="[default: one per core]")] = None,
    scheduler: Annotated[str | None, Option(help="Address of a Dask scheduler.")] = None,
) -> None:
    """Measure isovists (volume, sky view, area, occlusivity...) for a GIS or as heat maps."""
    from isovist_wm_ros.evaluation.measures import export, sampling
    from isovist_wm_ros.isovist import Grid
    from isovist_wm_ros.scenes import load_scene
    from isovist_wm_ros.visualization.report import make_progress_bar, print_notes

    surprise_model = model if surprise else None
    outputs = dict.fromkeys(out, output_formats.MEASURE_OUTPUT)
    for path in outputs:
        export.check_suffix(path)
    with reserve_outputs(*outputs.items(), inputs=list_input_paths([source], surprise_model)):
        scene = load_scene(source, plain=plain)
        print_notes(scene.import_report.format_warnings())
        if scene.georeference is None:
            print_notes(["the scene is not georeferenced, so positions are its x and y in meters"])
        viewpoints = sampling.sample_viewpoints(scene, spacing, lattice)
        measures = sampling.measure_scene(
            scene,
            viewpoints,
            Grid(rows, 2 * rows, max_range),
            model=surprise_model,
            worker_count=workers,
            scheduler=scheduler,
            show_progress=make_progress_bar("Measuring"),
        )
        export.build_summary_table(measures).print()
        for path in outputs:
            export.write_measures(path, scene, viewpoints, measures)
            print(f"Wrote {path}")
