"""The checkpoint file: a design, its weights and their provenance. Reading it needs no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from isovist_wm_ros.archive import ArchiveFormat, Arrays, compute_checksum
from isovist_wm_ros.errors import FileFormatError, InputError
from isovist_wm_ros.files import expand_user_path
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.model.constants import get_constants
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.migrations import migrate_checkpoint, to_version1_names

SHIPPED_MODELS = ("city", "lidar")
CHECKPOINT_FORMAT = ArchiveFormat("checkpoint", 2, {1: migrate_checkpoint})
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


class _CheckpointHeader(BaseModel):
    design: Design
    constants: dict[str, float]
    provenance: dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    design: Design
    weights: Arrays
    provenance: dict[str, Any]  # the training settings, datasets and validation curves

    @classmethod
    def load(cls, name: str | Path) -> "Checkpoint":
        """Return the checkpoint "city" or "lidar", or the one at a path."""
        path = locate_checkpoint(name)
        header, weights = CHECKPOINT_FORMAT.read(path, _CheckpointHeader)
        check_constants(path, header.constants)
        if not all(np.isfinite(weight).all() for weight in weights.values()):
            raise FileFormatError(f"{path} holds weights that are not finite")
        return cls(header.design, weights, header.provenance)

    def save(self, path: str | Path) -> None:
        header = _CheckpointHeader(
            design=self.design, constants=get_constants(), provenance=self.provenance
        )
        CHECKPOINT_FORMAT.write(path, header, to_storage_precision(self.weights))


def to_storage_precision(weights: Arrays) -> Arrays:
    """Return `weights` with matrices and kernels in float16, which halves the file."""
    return {
        name: weight.astype(np.float16) if weight.ndim > 1 else weight
        for name, weight in weights.items()
    }


def compute_weights_checksum(weights: Arrays) -> str:
    """Return the identifier by which maps and training states refer to these weights.

    It uses the version 1 names, so that renaming a module invalidates no stored file.
    """
    return compute_checksum(to_version1_names(weights))


def check_constants(path: Path, stored: dict[str, float]) -> None:
    """Raise FileFormatError if the weights at `path` were trained with other model constants."""
    for name, expected in get_constants().items():
        if stored.get(name) != expected:
            raise FileFormatError(
                f"{path} was trained with the constant {name} = {stored.get(name)}, "
                f"but this release uses {expected}"
            )


def read_checkpoint_grid(name: str | Path) -> Grid:
    return Checkpoint.load(name).design.grid


def locate_checkpoint(name: str | Path) -> Path:
    """Return the file of the model "city" or "lidar", or `name` as an existing path."""
    if name in SHIPPED_MODELS:  # inside the package if installed, and beside it in a checkout
        installed = _PACKAGE_DIRECTORY / "models" / f"{name}.safetensors"
        return (
            installed
            if installed.exists()
            else _PACKAGE_DIRECTORY.parent / "models" / installed.name
        )
    if not (path := expand_user_path(name)).exists():
        raise InputError(f"model must be city, lidar or an existing checkpoint, got {str(name)!r}")
    return path
