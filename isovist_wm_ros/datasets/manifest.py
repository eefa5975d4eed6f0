"""The schema of `dataset.json`, and reading and writing of a dataset's JSON files."""

import json
import re
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from pydantic import BaseModel, Field, ValidationError, model_validator

from isovist_wm_ros.errors import FileFormatError
from isovist_wm_ros.files import write_atomically
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.settings import format_validation_error

FORMAT = "isovist-dataset"
VERSION = 1
MANIFEST_NAME = "dataset.json"

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)

Model = TypeVar("Model", bound=BaseModel)


class WalkEntry(BaseModel):
    frames: int = Field(ge=1)
    split: Split
    sensor: str  # "ideal", the name of a LiDAR model, or "recorded"
    partner: int | None = Field(ge=0)  # index in the same shard of the walk that crosses this one


class ShardEntry(BaseModel):
    """One shard in the manifest. The shard's own `shard.json` holds a copy."""

    name: str = Field(pattern=r"^\w[\w.-]*$")
    solid: bool  # whether the shard has footprint masks
    moving: bool = False  # whether it has masks of moving cells
    walks: list[WalkEntry] = Field(min_length=1)
    crc32: dict[str, str] = {}  # of each array's file, by array name; older datasets have none

    @model_validator(mode="after")
    def _check_partners(self) -> "ShardEntry":
        if any((walk.partner or 0) >= len(self.walks) for walk in self.walks):
            raise ValueError(f"has a partner index beyond its {len(self.walks)} walks")
        return self


class SourceDescription(BaseModel):
    name: str
    attribution: str = ""
    notes: list[str] = []  # what was guessed, estimated or skipped
    import_report: dict[str, Any] | None = None  # the counts behind a scene's notes


class SourceEntry(SourceDescription):
    shards: list[ShardEntry]


class Manifest(BaseModel):
    format: str = FORMAT
    version: int = VERSION
    attribution: list[str]
    settings: dict[str, Any]  # DatasetSettings without `grid`
    grid: Grid
    sources: list[SourceEntry]

    @property
    def notes(self) -> list[str]:
        return [f"{source.name}: {note}" for source in self.sources for note in source.notes]


def is_manifest(path: Path) -> bool:
    """Return whether the file at `path` starts as a manifest. The rest may be damaged."""
    with path.open("rb") as file:
        return bool(re.match(rf'\s*{{\s*"format"\s*:\s*"{FORMAT}"'.encode(), file.read(256)))


def read_manifest(path: Path) -> Manifest:
    """Return the manifest at `path`. Raise FileFormatError for another format or version."""
    content = read_json(path)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise FileFormatError(f"{path} was not written by `isovist-wm dataset`")
    if content.get("version") != VERSION:
        raise FileFormatError(
            f"{path} has format version {content.get('version')}, and this release reads "
            f"version {VERSION}. Upgrade, or generate the dataset again"
        )
    return _validate_content(path, content, Manifest)


def read_model(path: Path, model_type: type[Model]) -> Model:
    """Return the JSON file at `path` as `model_type`, or raise FileFormatError."""
    return _validate_content(path, read_json(path), model_type)


def write_model(path: Path, model: BaseModel) -> None:
    """Write `model` to `path` as JSON, atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(model.model_dump()) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError) as error:
        raise make_damage_error(path, str(error)) from error


def make_damage_error(path: Path, cause: str) -> FileFormatError:
    return FileFormatError(
        f"{path} is missing or damaged ({cause}). Copy or generate the dataset again"
    )


def _validate_content(path: Path, content: Any, model_type: type[Model]) -> Model:
    try:
        return model_type.model_validate(content)
    except ValidationError as error:
        raise make_damage_error(path, format_validation_error(error, model_type)) from None
