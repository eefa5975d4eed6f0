"""`isovist-wm train`: train, resume or fine-tune a model."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from isovist_wm_ros.cli import output_formats
from isovist_wm_ros.cli.outputs import check_outside_inputs, list_input_paths, reserve_outputs
from isovist_wm_ros.files import expand_user_path

if TYPE_CHECKING:
    from isovist_wm_ros.training.state import TrainingProgress

_FINE_TUNING_DEFAULTS = {"steps": 300, "batch": 2, "learning_rate": 3e-4, "validation_samples": 16}


def run_command(
    datasets: Annotated[list[Path], Argument(metavar="DATASET...", help="Datasets on one grid.")],
    out: Annotated[Path, Option(help="The checkpoint to write.")],
    config: Annotated[Path | None, Option(help="A YAML file of settings.")] = None,
    start_from: Annotated[
        str | None, Option("--from", help="Fine-tune city, lidar or a checkpoint.")
    ] = None,
    steps: Annotated[int | None, Option(help="[default: 2000, or 300 with --from]")] = None,
    minutes: Annotated[
        float | None, Option(help="End the schedule after this many minutes.")
    ] = None,
    device: Annotated[str | None, Option(help="[default: CUDA if available]")] = None,
    workers: Annotated[
        int | None, Option(min=0, max=256, help="Processes that prepare samples.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a checkpoint or an unfinished run at --out.")
    ] = False,
) -> None:
    """Train a model. Run it again to resume after an interruption."""
    out = expand_user_path(out)
    outputs = [
        (out, output_formats.CHECKPOINT),
        (Path(f"{out}.state"), output_formats.TRAINING_STATE),
        (Path(f"{out}.csv"), output_formats.TRAINING_CURVES),
    ]
    inputs = [*datasets, *filter(None, [config]), *list_input_paths([], start_from)]
    check_outside_inputs(out, inputs)  # even a new file, since resuming has to replace files there
    is_writer = os.environ.get("WORLD_SIZE", "1") == "1" or os.environ.get("RANK") == "0"
    with reserve_outputs(*outputs if is_writer else (), inputs=inputs):
        from isovist_wm_ros.datasets.dataset import Dataset
        from isovist_wm_ros.training.settings import TrainingSettings, read_settings
        from isovist_wm_ros.training.trainer import train
        from isovist_wm_ros.visualization.report import print_notes

        settings = TrainingSettings().replace(**_FINE_TUNING_DEFAULTS if start_from else {})
        settings = read_settings(config, settings) if config else settings
        overrides = {"steps": steps, "minutes": minutes}
        settings = settings.replace(
            **{name: value for name, value in overrides.items() if value is not None}
        )
        opened_datasets = [Dataset(path) for path in datasets]
        if is_writer:
            print_notes(note for dataset in opened_datasets for note in dataset.notes)
        with _report_progress(out) as on_progress:
            checkpoint = train(
                opened_datasets,
                out,
                settings,
                start_from=start_from,
                device=device,
                workers=workers,
                overwrite=overwrite,
                report=on_progress,
            )
    if checkpoint:
        provenance = checkpoint.provenance
        waiting_fraction = provenance["waiting"] / provenance["seconds"]
        print(
            f"Wrote {out}: {provenance['step']:,} steps in {provenance['seconds'] / 60:.1f} min "
            f"on {provenance['device']}, {waiting_fraction:.0%} of it waiting for samples"
        )
        if provenance["validated_on"] == "train":
            print("No dataset has a validation split, so the scores above are on training walks")


@contextmanager
def _report_progress(
    checkpoint_path: Path,
) -> Iterator[Callable[[float, "TrainingProgress"], None]]:
    """Yield a callback that updates a progress bar, and prints and stores each validation."""
    from rich.console import Console
    from rich.progress import Progress

    from isovist_wm_ros.training.curves import write_curves

    with Progress(console=Console(stderr=True), transient=True) as progress_bar:
        task, printed_steps = progress_bar.add_task("Training", total=1.0), set()

        def on_progress(fraction: float, progress: "TrainingProgress") -> None:
            progress_bar.update(task, completed=fraction)
            if progress.curves and (latest := progress.curves[-1])["step"] not in printed_steps:
                printed_steps.add(latest["step"])
                scores = (f"{name} {value:.5g}" for name, value in latest.items())
                print("  ".join(scores), flush=True)
                write_curves(checkpoint_path, progress.curves)

        yield on_progress
