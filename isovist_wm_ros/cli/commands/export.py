"""`isovist-wm export`: a recording's results as files for other tools."""

from pathlib import Path
from typing import Annotated

import typer

from isovist_wm_ros.cli import options, output_formats
from isovist_wm_ros.cli.outputs import check_outside_inputs, list_input_paths, reserve_outputs
from isovist_wm_ros.errors import InputError
from isovist_wm_ros.files import expand_user_path

_FIELDS_BY_SUFFIX = {
    ".mcap": "bag",
    ".yaml": "map_yaml",
    ".yml": "map_yaml",
    ".pcd": "pcd",
    ".ply": "ply",
}


def run_command(
    source: Annotated[
        str, typer.Argument(metavar="RECORDING", help="A bag, KITTI, nuScenes or scan files.")
    ],
    output_paths: Annotated[
        list[Path],
        typer.Option(
            "--out",
            dir_okay=False,
            help="Repeatable. .mcap: the nodes' outputs; .yaml: a map_server pair; "
            ".pcd or .ply: the static points.",
        ),
    ],
    model: Annotated[str, typer.Option(help="lidar or a checkpoint file.")] = "lidar",
    start: Annotated[float, typer.Option(help="Seconds after the first scan.")] = 0.0,
    end: Annotated[float | None, typer.Option(help="Seconds after the first scan.")] = None,
    horizon: Annotated[
        list[float] | None, typer.Option(help="Bag: seconds ahead; repeatable. [default: 1]")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(help="Bag: a topic or a pattern such as 'bev/*'; repeatable. [default: all]"),
    ] = None,
    resolution: Annotated[float, typer.Option(help="Map: side of a cell in meters.")] = 0.2,
    robot_height: Annotated[
        float, typer.Option(help="Map: higher surfaces are ceilings; meters.")
    ] = 1.8,
    step_height: Annotated[
        float, typer.Option(help="Map: lower obstacles are drivable; meters.")
    ] = 0.15,
    voxel_size: Annotated[float, typer.Option(help="Points: their spacing in meters.")] = 0.1,
    topic: options.Topic = None,
    odom_frame: options.OdomFrame = "",
    base_frame: options.BaseFrame = "",
    mount: options.Mount = None,
    self_box: options.SelfBox = None,
    estimate_poses: options.EstimatePoses = False,
) -> None:
    """Write a recording's forecasts, tracks, map or static points to files."""
    paths, input_paths = _assign_paths(output_paths), list_input_paths([source], model)
    for path in paths.values():  # even a new bag or cloud file would become part of the recording
        check_outside_inputs(path, input_paths)
    outputs = [(path, output_formats.EXPORT_OUTPUT) for path in paths.values()]
    with reserve_outputs(*outputs, inputs=input_paths):
        import torch

        from isovist_wm_ros.export.replay import ExportPaths, export_recording
        from isovist_wm_ros.export.settings import ExportSettings
        from isovist_wm_ros.mapping import MapSettings
        from isovist_wm_ros.model import Forecaster
        from isovist_wm_ros.recordings import Recording
        from isovist_wm_ros.visualization.report import print_notes, show_progress

        settings = ExportSettings(
            start=start,
            end=end,
            horizons=tuple(horizon or [1.0]),
            topic_patterns=tuple(only or ["*"]),
            voxel_size=voxel_size,
            map=MapSettings(
                resolution=resolution, robot_height=robot_height, step_height=step_height
            ),
        )
        scan_settings = options.make_scan_settings(odom_frame, base_frame, mount, self_box)
        recording = Recording(source, scan_settings, topic, estimate_poses)
        torch.set_num_threads(1)  # as in the predictor node
        with show_progress("Scans", recording.scan_count) as on_scan:
            result = export_recording(
                recording, Forecaster.load(model), ExportPaths(**paths), settings, on_scan
            )
    print_notes(result.notes)
    print(f"{result.scan_count} scans, in the frame {result.world_frame_id!r}:")
    for path in paths.values():
        print(f"  {path}: {expand_user_path(path).stat().st_size / 1e6:,.1f} MB")


def _assign_paths(output_paths: list[Path]) -> dict[str, Path]:
    """Return the fields of ExportPaths."""
    paths: dict[str, Path] = {}
    for path in output_paths:
        if not (name := _FIELDS_BY_SUFFIX.get(path.suffix.lower())):
            raise InputError(f"--out must end in one of {', '.join(_FIELDS_BY_SUFFIX)}, got {path}")
        if name in paths:
            raise InputError(f"--out takes one file of each format, got {paths[name]} and {path}")
        paths[name] = path
        if name == "map_yaml":
            paths["map_image"] = path.with_suffix(".pgm")
    return paths
