"""The training state file, from which an interrupted run resumes exactly."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

from isovist_wm_ros.archive import ArchiveFormat, add_prefix, select_prefix
from isovist_wm_ros.errors import SettingsError
from isovist_wm_ros.model.checkpoint import check_constants
from isovist_wm_ros.model.constants import get_constants
from isovist_wm_ros.model.network import Network
from isovist_wm_ros.model.weights import get_weights, set_weights
from isovist_wm_ros.training.losses import TrainingLoss
from isovist_wm_ros.training.migrations import migrate_training_state
from isovist_wm_ros.training.settings import TrainingSettings

STATE_FORMAT = ArchiveFormat("training state", 2, {1: migrate_training_state})


@dataclass
class TrainingProgress:
    """Checkpoints store these fields in their provenance."""

    step: int = 0
    seconds: float = 0.0  # spent in training steps, including `waiting`
    waiting: float = 0.0  # s spent waiting for samples
    curves: list[dict[str, float]] = field(default_factory=list)  # one row for each validation


class DatasetSummary(BaseModel):
    name: str
    settings: dict[str, Any]
    sources: list[str]
    frames: int
    attribution: list[str]
    # Version 1 has neither of these.
    notes: list[str] | None = None  # guessed heights and skipped data
    checksum: str | None = None


class Provenance(BaseModel):
    """Everything that determines the result of a run."""

    settings: TrainingSettings
    data: list[DatasetSummary]
    started_from: (
        dict[str, Any] | None
    )  # the initial checkpoint's provenance and `weights` checksum


class _StateHeader(BaseModel):
    provenance: Provenance
    progress: TrainingProgress
    constants: dict[str, float]
    max_map_weight: float


def get_state_path(checkpoint_path: Path) -> Path:
    return checkpoint_path.with_name(f"{checkpoint_path.name}.state")


def save_state(
    path: Path,
    provenance: Provenance,
    progress: TrainingProgress,
    loss: TrainingLoss,
    optimizers: list[torch.optim.Optimizer],
) -> None:
    arrays = add_prefix("weights", get_weights(loss.network))
    for optimizer in optimizers:
        names = _list_parameter_names(loss.network, optimizer)
        for index, moments in optimizer.state_dict()["state"].items():
            values = {name: moment.cpu().numpy() for name, moment in moments.items()}
            arrays |= add_prefix(f"optimizer/{names[index]}", values)
    header = _StateHeader(
        provenance=provenance,
        progress=progress,
        constants=get_constants(),
        max_map_weight=loss.max_map_weight,
    )
    STATE_FORMAT.write(path, header, arrays)


def load_state(
    path: Path, provenance: Provenance, loss: TrainingLoss, optimizers: list[torch.optim.Optimizer]
) -> TrainingProgress:
    """Restore the network and the optimizers, and return the run's progress.

    Raises SettingsError, having changed nothing, if the state is of another run.
    """
    header, arrays = STATE_FORMAT.read(path, _StateHeader)
    check_constants(path, header.constants)
    if difference := _find_difference(header.provenance, provenance):
        raise SettingsError(
            f"{path} is an unfinished run with other {difference}. "
            "Repeat its command to resume, or add --overwrite to start again"
        )
    set_weights(loss.network, select_prefix("weights", arrays))
    loss.max_map_weight = header.max_map_weight
    tensors = {
        name: torch.tensor(array) for name, array in select_prefix("optimizer", arrays).items()
    }
    for optimizer in optimizers:
        names = _list_parameter_names(loss.network, optimizer)
        state = {index: select_prefix(name, tensors) for index, name in enumerate(names)}
        state = {index: moments for index, moments in state.items() if moments}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return header.progress


def _find_difference(stored: Provenance, current: Provenance) -> str:
    """Return a description of what differs between two runs, or "" if nothing does."""
    if names := [
        name for name, value in stored.settings if value != getattr(current.settings, name)
    ]:
        return f"settings ({', '.join(names)})"
    has_checksums = all(dataset.checksum for dataset in stored.data)
    ignored = {"notes"} if has_checksums else {"notes", "checksum"}
    stored_data, current_data = (
        [dataset.model_dump(exclude=ignored) for dataset in run.data] for run in (stored, current)
    )
    if stored_data != current_data:
        return "data"
    stored_weights, current_weights = (
        (run.started_from or {}).get("weights") for run in (stored, current)
    )
    return "initial weights (--from)" if stored_weights != current_weights else ""


def _list_parameter_names(network: Network, optimizer: torch.optim.Optimizer) -> list[str]:
    """Return the names of the optimizer's parameters, in the order of its state indices."""
    names = {parameter: name for name, parameter in network.named_parameters()}
    return [names[parameter] for group in optimizer.param_groups for parameter in group["params"]]
