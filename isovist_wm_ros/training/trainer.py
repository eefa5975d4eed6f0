"""Training, resuming and fine-tuning."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import count, islice
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from isovist_wm_ros.datasets.dataset import Dataset, Walk
from isovist_wm_ros.errors import ExecutionError, FileFormatError, InputError, SettingsError
from isovist_wm_ros.model.checkpoint import (
    Checkpoint,
    compute_weights_checksum,
    to_storage_precision,
)
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.network import Network
from isovist_wm_ros.model.weights import build_network, get_weights, set_weights
from isovist_wm_ros.parallel import get_core_count
from isovist_wm_ros.training.device_check import create_loss
from isovist_wm_ros.training.distributed import DistributedContext, join_process_group
from isovist_wm_ros.training.losses import Batch, move_batch
from isovist_wm_ros.training.optimizers import build_optimizers
from isovist_wm_ros.training.samples import TrainingDataset
from isovist_wm_ros.training.settings import TrainingSettings
from isovist_wm_ros.training.state import (
    DatasetSummary,
    Provenance,
    TrainingProgress,
    get_state_path,
    load_state,
    save_state,
)
from isovist_wm_ros.training.validation import calibrate_spread, compute_validation_scores

# Called after each round with the completed fraction of the schedule.
ProgressCallback = Callable[[float, TrainingProgress], None]

_WARMUP_FRACTION = 0.02  # of the schedule
_GROUND_ELEVATION_RAD = math.radians(-22.5)  # outdoors, little but the ground lies below it
_SAVE_INTERVAL_S = 60.0  # the state is also saved at each validation


def train(
    datasets: Sequence[Dataset],
    output_path: Path,
    settings: TrainingSettings,
    *,
    start_from: str | None = None,
    device: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    report: ProgressCallback = lambda fraction, progress: None,
) -> Checkpoint | None:
    """Train a model, or resume the run that the same call began, and write its checkpoint.

    Under `torchrun`, only rank 0 reports and writes; the other ranks return None.
    """
    state_path = get_state_path(output_path)
    if output_path.is_dir() or (output_path.exists() and not overwrite and not state_path.exists()):
        remedy = "Name a file" if output_path.is_dir() else "Add --overwrite to replace it"
        raise InputError(f"{output_path} already exists. {remedy}")
    initial = Checkpoint.load(start_from) if start_from else None
    design = _select_design(datasets, initial, settings)
    for dataset in datasets:
        dataset.check()  # in a loader's worker, the message would be wrapped in a traceback
    provenance = Provenance(
        settings=settings,
        data=[_summarize_dataset(dataset) for dataset in datasets],
        started_from={"weights": compute_weights_checksum(initial.weights), **initial.provenance}
        if initial
        else None,
    )
    with join_process_group(device) as context:
        torch.manual_seed(settings.seed)
        network = build_network(replace(initial, design=design)) if initial else Network(design)
        trainer = Trainer(network, datasets, provenance, context, workers)
        try:
            if state_path.exists():
                trainer.resume(state_path)
        except (FileFormatError, SettingsError):  # it is damaged, or of another run
            if not overwrite:
                raise
        trainer.run_training(state_path, report)
        if context.rank:
            return None
    checkpoint = trainer.create_checkpoint()
    checkpoint.save(output_path)
    state_path.unlink(missing_ok=True)
    return checkpoint


class Trainer:
    """One process's part of a training run."""

    def __init__(
        self,
        network: Network,
        datasets: Sequence[Dataset],
        provenance: Provenance,
        context: DistributedContext,
        worker_count: int | None,
    ) -> None:
        self.provenance, self.settings, self.context = provenance, provenance.settings, context
        if self.settings.batch % context.world_size:
            raise SettingsError(
                f"batch must be a multiple of the process count {context.world_size}, "
                f"got {self.settings.batch}"
            )
        if not (walks := _collect_walks(datasets, "train")):
            raise InputError(
                "no dataset has a walk in its train split. Make one with --split train"
            )
        is_cuda = torch.backends.cudnn.benchmark = context.device.type == "cuda"
        core_count = max(get_core_count() // context.local_world_size, 1)
        default_worker_count = core_count - 1 if is_cuda else core_count // 2
        self.worker_count = default_worker_count if worker_count is None else worker_count

        self.network, self.progress = network.to(context.device), TrainingProgress()
        samples = TrainingDataset(
            walks,
            network.design,
            self.settings.seed,
            augment=True,
            long_horizon_fraction=self.settings.long_horizon_fraction,
            map_sample_count=self.settings.map_samples,
        )
        self.loss = create_loss(network, self.settings, samples)
        self.distributed_loss = context.wrap_module(self.loss)
        self.optimizers = build_optimizers(network, self.settings.weight_decay)
        pack_frames = self.loss.reprojector is not None
        self.samples = replace(samples, pack_frames=pack_frames)
        validation_walks = _collect_walks(datasets, "validation")
        self.validation_split = "validation" if validation_walks else "train"
        held_out = TrainingDataset(
            validation_walks or walks, network.design, 0, augment=False, pack_frames=pack_frames
        )
        indices = range(self.settings.validation_samples if context.rank == 0 else 0)
        self.validation_batches = list(self._iter_batches(held_out, indices))

    @property
    def completed_fraction(self) -> float:
        """Of the schedule, which ends at `steps` or at `minutes`, whichever comes first."""
        time_limit_s = 60 * self.settings.minutes or math.inf
        return min(
            max(self.progress.step / self.settings.steps, self.progress.seconds / time_limit_s), 1
        )

    def resume(self, state_path: Path) -> None:
        self.progress = load_state(state_path, self.provenance, self.loss, self.optimizers)

    def run_training(self, state_path: Path, report: ProgressCallback) -> None:
        """Train to the end of the schedule, validating and saving the state on the way."""
        settings, progress, context = self.settings, self.progress, self.context
        first_index = progress.step // settings.reuse * settings.batch + context.rank
        batches = self._iter_batches(self.samples, count(first_index, context.world_size))
        saved_at_s = -math.inf
        while self.completed_fraction < 1:
            training_loss = self._train_round(batches)
            if context.rank:
                continue
            should_validate = (
                self.completed_fraction * settings.validations >= len(progress.curves) + 1
            )
            if should_validate:
                scores = compute_validation_scores(self.loss, self.validation_batches)
                progress.curves.append(
                    {"step": progress.step, "training_loss": training_loss, **scores}
                )
            if should_validate or progress.seconds > saved_at_s + _SAVE_INTERVAL_S:
                save_state(state_path, self.provenance, progress, self.loss, self.optimizers)
                saved_at_s = progress.seconds
            report(self.completed_fraction, progress)

    def create_checkpoint(self) -> Checkpoint:
        """Round the weights to their stored precision, and return them with a calibrated spread."""
        # The interval on an exact wall is narrow enough for that rounding to change its coverage.
        set_weights(self.network, to_storage_precision(get_weights(self.network)))
        design, device = self.network.design, self.context.device
        if "spread" not in self.settings.model:
            design = design.replace(spread=calibrate_spread(self.loss, self.validation_batches))
        provenance = (
            self.provenance.model_dump()
            | asdict(self.progress)
            | {
                "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
                "processes": self.context.world_size,
                "validated_on": self.validation_split,
            }
        )
        return Checkpoint(design, get_weights(self.network), provenance)

    def _train_round(self, batches: Iterator[Batch]) -> float:
        """Train on the next `round_batches` batches, `reuse` times, and return the mean loss."""
        settings, progress, start_s = self.settings, self.progress, time.monotonic()
        step_count = min(settings.round_batches * settings.reuse, settings.steps - progress.step)
        round_batches, losses = [], []
        for step in range(step_count):
            if step < settings.round_batches:
                wait_start_s = time.monotonic()
                round_batches.append(move_batch(next(batches), self.context.device))
                progress.waiting += time.monotonic() - wait_start_s
            losses.append(self._train_step(round_batches[step % settings.round_batches]))
        mean_loss = self.context.average_value(float(torch.stack(losses).mean()))
        if not math.isfinite(mean_loss):
            raise ExecutionError(f"training diverged by step {progress.step}. Lower learning_rate")
        progress.seconds += self.context.average_value(time.monotonic() - start_s)
        return mean_loss

    def _train_step(self, batch: Batch) -> torch.Tensor:
        fraction = self.completed_fraction
        warmup = min(max(fraction / _WARMUP_FRACTION, (self.progress.step + 1) / 200), 1)
        rate_factor = min(warmup, (1.01 - fraction) / 0.7)  # constant, then a linear decay
        loss = self.distributed_loss(batch, fraction, self._select_row_count()).scores["loss"]
        self.network.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = rate_factor * self.settings.learning_rate
            with self.loss.autocast():
                optimizer.step()
        self.progress.step += 1
        return loss.detach()

    def _select_row_count(self) -> int | None:
        """Return the rows that this step trains on, or None for all, as inference uses."""
        is_full_step = self.progress.step % 4 == 0 or self.completed_fraction > 0.9
        if is_full_step or not self.settings.skip_ground:
            return None
        design = self.network.design
        stride = design.patch[0] * 2 ** (len(design.widths) - 1)
        return stride * math.ceil((design.grid.elevations > _GROUND_ELEVATION_RAD).sum() / stride)

    def _iter_batches(self, samples: TrainingDataset, indices: Iterable[int]) -> Iterator[Batch]:
        batch_size, remaining = self.settings.batch // self.context.world_size, iter(indices)
        prefetch_count = max(2, math.ceil(self.settings.round_batches / max(self.worker_count, 1)))
        loader = DataLoader(
            samples,
            batch_sampler=iter(lambda: list(islice(remaining, batch_size)), []),
            num_workers=self.worker_count,
            prefetch_factor=prefetch_count if self.worker_count else None,
            pin_memory=self.context.device.type == "cuda",
        )
        return iter(loader)


def _collect_walks(datasets: Sequence[Dataset], split: str) -> list[Walk]:
    return [walk for dataset in datasets for walk in dataset.get_walks(split) if len(walk) > 1]


def _select_design(
    datasets: Sequence[Dataset], initial: Checkpoint | None, settings: TrainingSettings
) -> Design:
    """Return the initial or the default design, with `settings.model` applied."""
    if initial:
        design = initial.design.replace(**settings.model)
    else:
        design = Design.from_grid(datasets[0].grid, **settings.model)
    for dataset in datasets:
        if dataset.grid != design.grid:
            raise InputError(
                f"{dataset.path} is on {dataset.grid}, and the model on {design.grid}. "
                "Make the dataset again with the model's --grid"
            )
    return design


def _summarize_dataset(dataset: Dataset) -> DatasetSummary:
    walks = dataset.get_walks("train")
    return DatasetSummary(
        name=dataset.path.resolve().name,
        settings=dataset.settings,
        sources=list(dict.fromkeys(walk.source for walk in walks)),
        frames=sum(map(len, walks)),
        attribution=dataset.attribution,
        notes=dataset.notes,
        checksum=dataset.checksum,
    )
