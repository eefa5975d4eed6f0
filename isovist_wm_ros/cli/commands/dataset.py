"""`isovist-wm dataset`: isovist sequences from scenes and bags."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from isovist_wm_ros.cli import options
from isovist_wm_ros.cli.outputs import check_outside_inputs, list_input_paths
from isovist_wm_ros.errors import InputError
from isovist_wm_ros.files import expand_user_path, resolve_symlinks


def run_command(
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...",
            help="Cities, meshes, worlds, recordings, procedural:SEED or procedural:FIRST-LAST. "
            "CITY@box=W,S,E,N keeps everything seen inside those degrees.",
        ),
    ],
    out: Annotated[Path, Option(help="The dataset's directory.")],
    sensor: Annotated[
        str, Option(help="ideal, random (one for each pair of walks) or a model, such as vlp16.")
    ] = "ideal",
    grid: Annotated[
        str | None,
        Option(help="city, lidar or a checkpoint. [default: lidar for a sensor or bag]"),
    ] = None,
    plain: Annotated[bool, Option("--plain", help="Bare prisms on flat ground.")] = False,
    clutter: Annotated[
        bool | None,
        Option(help="Plants, street furniture, windows and traffic. [default: with a sensor]"),
    ] = None,
    varied: Annotated[
        bool | None,
        Option(
            "--varied/--protocol",
            help="Random steps and mounts, or the city protocol's. [default: varied with a sensor]",
        ),
    ] = None,
    pairs: Annotated[bool, Option("--pairs/--singles", help="Walks in crossing pairs.")] = True,
    walks: Annotated[int, Option(help="Walks in each scene.")] = 64,
    walks_per_km: Annotated[
        float | None, Option(help="Walks for each kilometer of street, instead of --walks.")
    ] = None,
    frames: Annotated[int, Option(help="Frames in each walk.")] = 32,
    split: Annotated[
        str | None,
        Option(help="Put every walk in train, validation or test. [default: by district]"),
    ] = None,
    seed: Annotated[int, Option(help="Random seed; generation is deterministic.")] = 0,
    workers: Annotated[int | None, Option(min=1, max=1024, help="[default: one per core]")] = None,
    scheduler: Annotated[str | None, Option(help="Address of a Dask scheduler.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a dataset in --out.")] = False,
    topic: options.Topic = None,
    odom_frame: options.OdomFrame = "",
    base_frame: options.BaseFrame = "",
    mount: options.Mount = None,
    self_box: options.SelfBox = None,
    estimate_poses: options.EstimatePoses = False,
) -> None:
    """Generate a dataset of isovist sequences. Run it again to resume after an interruption."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from isovist_wm_ros.datasets.dataset import STAGING_DIRECTORY_NAME
    from isovist_wm_ros.datasets.generation import generate_dataset
    from isovist_wm_ros.datasets.settings import IDEAL, DatasetSettings
    from isovist_wm_ros.datasets.shards import SHARDS_DIRECTORY_NAME
    from isovist_wm_ros.isovist import Grid
    from isovist_wm_ros.recordings import is_recording

    out, input_paths = expand_user_path(out), list_input_paths(sources)
    check_outside_inputs(out, input_paths)  # generate_dataset checks and locks its contents
    replaced_directories = [
        resolve_symlinks(out / name) for name in (SHARDS_DIRECTORY_NAME, STAGING_DIRECTORY_NAME)
    ]
    for path in filter(Path.exists, input_paths):
        if any(map(resolve_symlinks(path).is_relative_to, replaced_directories)):
            raise InputError(f"the source {path} is inside the output {out}. Choose another --out")

    is_simulated = sensor != IDEAL
    grid = grid or ("lidar" if is_simulated or any(map(is_recording, sources)) else "city")
    grids = {"city": Grid(), "lidar": Grid.lidar()}
    if grid not in grids:
        from isovist_wm_ros.model.checkpoint import read_checkpoint_grid

        grids[grid] = read_checkpoint_grid(grid)
    settings = DatasetSettings(
        grid=grids[grid],
        sensor=sensor,
        plain=plain,
        clutter=is_simulated if clutter is None else clutter,
        varied=is_simulated if varied is None else varied,
        pairs=pairs,
        walks=walks,
        walks_per_km=walks_per_km,
        frames=frames,
        split=split,  # type: ignore[arg-type]  # validated by DatasetSettings
        seed=seed,
        scan_settings=options.make_scan_settings(odom_frame, base_frame, mount, self_box),
        topic=topic,
        estimate_poses=estimate_poses,
    )
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True)) as progress_bar:
        task = progress_bar.add_task("Sources and shards", total=None)
        dataset = generate_dataset(
            sources,
            out,
            settings,
            workers=workers,
            scheduler=scheduler,
            overwrite=overwrite,
            progress=lambda done, total: progress_bar.update(task, completed=done, total=total),
        )
    print(f"Wrote {out}")
    for name, value in dataset.summarize().items():
        print(f"  {name}: {value}")
