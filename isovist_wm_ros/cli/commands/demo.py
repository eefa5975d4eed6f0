"""`isovist-wm demo`: the nodes on a simulated drive, a scene or a bag."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from isovist_wm_ros.cli import options, output_formats
from isovist_wm_ros.cli.outputs import list_input_paths, reserve_outputs
from isovist_wm_ros.errors import InputError


def run_command(
    source: Annotated[
        str | None,
        typer.Argument(
            help="A bag, a city, mesh or world file, or procedural:SEED. "
            "[default: a simulated LiDAR in traffic]"
        ),
    ] = None,
    out: Annotated[Path, typer.Option(help="The GIF animation to write.")] = Path(
        "isovist_demo.gif"
    ),
    seconds: Annotated[
        float | None,
        typer.Option(min=2, help="Duration. [default: 20, or the whole of a bag]"),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A checkpoint. [default: city in a scene, else lidar]")
    ] = None,
    topic: options.Topic = None,
    odom_frame: options.OdomFrame = "",
    base_frame: options.BaseFrame = "",
    mount: options.Mount = None,
) -> None:
    """Run the nodes on a scene or a bag, print scores and write an animation."""
    try:
        from isovist_wm_ros.msg import Forecast  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"the demo needs ROS 2 and this package's messages ({error}). In the checkout, run "
            "`make setup` and `source .venv/bin/activate`, or source a colcon install"
        ) from error
    from isovist_wm_ros.nodes.demo.runner import run_demo

    settings = options.make_scan_settings(odom_frame, base_frame, mount)
    input_paths = list_input_paths([] if source is None else [source], model)
    with (
        reserve_outputs((out, output_formats.DEMO_ANIMATION), inputs=input_paths),
        _simulate_drive(seconds) if source is None else nullcontext(source) as source,
    ):
        run_demo(source, out, seconds, model, topic, settings)


@contextmanager
def _simulate_drive(duration_s: float | None) -> Iterator[str]:
    """Yield the path of a temporary bag with a simulated drive."""
    from isovist_wm_ros.datasets.simulated_drive import DEFAULT_DURATION_S, write_simulated_drive

    print("Simulating a LiDAR in traffic (slow the first time)", flush=True)
    with TemporaryDirectory(prefix="isovist-demo-") as directory:
        bag_directory = Path(directory, "drive")
        write_simulated_drive(bag_directory, duration_s=duration_s or DEFAULT_DURATION_S)
        yield str(bag_directory)
