"""`isovist-wm info`: a summary of a scene, bag or dataset."""

from pathlib import Path
from typing import Annotated, Any

import typer

from isovist_wm_ros.cli import options, output_formats
from isovist_wm_ros.cli.outputs import list_input_paths, reserve_outputs
from isovist_wm_ros.errors import InputError


def run_command(
    source: Annotated[
        str, typer.Argument(help="A scene file, procedural:SEED, a recording or a dataset.")
    ],
    plain: Annotated[bool, typer.Option("--plain", help="One bare prism per footprint.")] = False,
    picture: Annotated[
        Path | None, typer.Option(help="Draw the scene and some walks to a .png, .pdf or .svg.")
    ] = None,
    json: Annotated[Path | None, typer.Option(help="Also write the summary to this file.")] = None,
    topic: options.Topic = None,
    odom_frame: options.OdomFrame = "",
    base_frame: options.BaseFrame = "",
    mount: options.Mount = None,
) -> None:
    """Summarize a source, including skipped data and guessed values."""
    from isovist_wm_ros.datasets.dataset import Dataset, is_dataset
    from isovist_wm_ros.recordings import Recording, is_recording
    from isovist_wm_ros.visualization.report import Table, print_notes, write_json

    with reserve_outputs(
        (json, output_formats.INFO_JSON),
        (picture, output_formats.INFO_IMAGE),
        inputs=list_input_paths([source]),
    ):
        summary: dict[str, Any]
        if is_dataset(source) or is_recording(source):
            if picture:
                raise InputError(f"--picture applies to scenes, and {source} is a bag or a dataset")
            settings = options.make_scan_settings(odom_frame, base_frame, mount)
            reader = Dataset(source) if is_dataset(source) else Recording(source, settings, topic)
            if isinstance(reader, Dataset):
                reader.check()
            summary = reader.summarize()
        else:
            from isovist_wm_ros.scenes import load_scene

            scene = load_scene(source, plain=plain)
            summary = scene.summarize()
            print_notes(scene.import_report.format_warnings())
            if picture:
                from isovist_wm_ros.visualization.scene_plot import save_scene_plot

                save_scene_plot(scene, picture)

        rows = [
            (name, "\n".join(map(str, value)) if isinstance(value, list) else value)
            for name, value in summary.items()
        ]
        Table("", ("source", Path(source).name), rows).print()
        if json:
            write_json(json, summary)
