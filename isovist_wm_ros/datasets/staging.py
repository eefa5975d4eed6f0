"""An unfinished dataset: the state that resumes it, and its publication as a finished one."""

import ast
import re
import shutil
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Literal

from pydantic import BaseModel

from isovist_wm_ros.datasets.dataset import STAGING_DIRECTORY_NAME, is_dataset
from isovist_wm_ros.datasets.manifest import (
    MANIFEST_NAME,
    Manifest,
    ShardEntry,
    SourceDescription,
    SourceEntry,
    is_manifest,
    read_json,
    read_model,
    write_model,
)
from isovist_wm_ros.datasets.readme import README_TITLE, format_readme
from isovist_wm_ros.datasets.settings import DatasetSettings, list_source_files
from isovist_wm_ros.datasets.shards import SHARD_ENTRY_NAME, SHARDS_DIRECTORY_NAME, Shard
from isovist_wm_ros.errors import FileFormatError, InputError
from isovist_wm_ros.files import write_atomically
from isovist_wm_ros.parallel import map_stream

_PROVENANCE_NAME = "provenance.json"
_VERSION1_PROVENANCE_NAME = "order.json"
_README_NAME = "README.md"
_PUBLISHED_NAMES = (MANIFEST_NAME, _README_NAME, SHARDS_DIRECTORY_NAME)
_SHARD_PATH_PATTERN = re.compile(r"\d+-\d+(/(shard\.json|(depth|poses|actions|times|solid)\.npy))?")


class SourceFingerprint(BaseModel):
    """Identifies a source's content, so that a run does not resume after the source changed."""

    name: str
    files: list[tuple[int, int]]  # size in bytes and modification time in ns
    nested_files_crc32: int | None = None  # of the same, in subdirectories; None in version 1

    @classmethod
    def from_source(cls, name: str) -> "SourceFingerprint":
        roots = list_source_files(name)
        paths = [path for root in roots for path in [root, *sorted(root.glob("*"))]]
        directories = [path for path in paths if path not in roots and path.is_dir()]
        nested_paths = [path for root in directories for path in sorted(root.rglob("*"))]
        crc32 = zlib.crc32(str(_read_file_stats(nested_paths)).encode())
        return cls(name=name, files=_read_file_stats(paths), nested_files_crc32=crc32)


class Provenance(BaseModel):
    """The inputs of a run. Only a run with equal inputs resumes its unfinished dataset."""

    version: Literal[2] = 2
    settings: DatasetSettings
    sources: list[SourceFingerprint]

    def can_resume(self, stored: "Provenance") -> bool:
        """Return whether this run has the same inputs as `stored`, as far as that records them."""
        return (
            self.settings == stored.settings
            and len(self.sources) == len(stored.sources)
            and all(
                old.model_dump(exclude_none=True).items() <= new.model_dump().items()
                for old, new in zip(stored.sources, self.sources, strict=True)
            )
        )


class StagedSource(SourceDescription):
    """A source's manifest entry with shard names only: the shards may not be written yet."""

    shards: list[str]
    scene_checksum: str | None = None  # covers the files that a scene's own file refers to


@dataclass(frozen=True)
class StagingArea:
    """The subdirectory of `output_directory` in which a dataset is built."""

    output_directory: Path

    @property
    def directory(self) -> Path:
        return self.output_directory / STAGING_DIRECTORY_NAME

    @property
    def shards_directory(self) -> Path:
        return self.directory / SHARDS_DIRECTORY_NAME

    def get_source_path(self, source_index: int) -> Path:
        """Return the path of a source's StagedSource file."""
        return self.directory / f"source-{source_index}.json"

    def prepare(self, provenance: Provenance, overwrite: bool) -> None:
        """Keep the intact staged shards if they have this `provenance`; otherwise start empty."""
        self._check_output_directory(overwrite)
        shard_directories = list(self.shards_directory.glob("[0-9]*"))
        if (stored := self._read_provenance()) and provenance.can_resume(stored):
            for partial_directory in list(self.directory.glob("**/.partial-*")):
                shutil.rmtree(partial_directory)
            list(map_stream(_remove_if_damaged, shard_directories))
            return
        if shard_directories and not overwrite:
            raise InputError(
                f"{self.output_directory} holds an unfinished dataset with other sources or "
                "options. Repeat its command to resume, or add --overwrite to start again"
            )
        shutil.rmtree(self.directory, ignore_errors=True)
        write_model(self.directory / _PROVENANCE_NAME, provenance)

    def publish(self, provenance: Provenance) -> None:
        """Complete the staged dataset, and replace the output directory's dataset with it."""
        sources = [self._read_source_entry(index) for index in range(len(provenance.sources))]
        manifest = _build_manifest(provenance.settings, sources)
        with write_atomically(self.directory / _README_NAME) as temporary_path:
            temporary_path.write_bytes(format_readme(manifest).encode(errors="backslashreplace"))
        write_model(self.directory / MANIFEST_NAME, manifest)

        # Only renames follow. The manifest marks a finished dataset: it leaves first, enters last.
        replaced_directory = Path(mkdtemp(prefix="replaced-", dir=self.directory))
        for name in _PUBLISHED_NAMES:
            if (path := self.output_directory / name).exists():
                shutil.copymode(path, self.directory / name)
                path.rename(replaced_directory / name)
        for name in reversed(_PUBLISHED_NAMES):
            (self.directory / name).rename(self.output_directory / name)
        shutil.rmtree(self.directory)

    def _check_output_directory(self, overwrite: bool) -> None:
        output = self.output_directory
        manifest_path, readme_path = output / MANIFEST_NAME, output / _README_NAME
        holds_dataset = (
            is_manifest(manifest_path) if manifest_path.is_file() else is_dataset(output)
        )
        if not holds_dataset and any(output.iterdir()):
            raise InputError(
                f"{output} holds files that are not a dataset. Choose a new or empty directory"
            )
        if manifest_path.exists() and not overwrite:
            raise InputError(f"{output} already holds a dataset. Add --overwrite to replace it")
        if readme_path.exists() and not readme_path.read_bytes().startswith(README_TITLE.encode()):
            raise InputError(f"{readme_path} was not written by `isovist-wm dataset`. Rename it")
        for path in filter(Path.is_symlink, (output / name for name in _PUBLISHED_NAMES)):
            raise InputError(f"{path} is a symbolic link. Remove it, or choose another directory")
        shards_directory = output / SHARDS_DIRECTORY_NAME
        for path in shards_directory.rglob("[!.]*"):
            if not _SHARD_PATH_PATTERN.fullmatch(str(path.relative_to(shards_directory))):
                raise InputError(f"{path} was not written by `isovist-wm dataset`. Move it")

    def _read_provenance(self) -> Provenance | None:
        """Return the stored provenance with defaults filled in; None if absent or unreadable."""
        try:
            if (path := self.directory / _VERSION1_PROVENANCE_NAME).exists():
                content = ast.literal_eval(read_json(path))  # the repr of a dict, as a JSON string
                return Provenance(settings=content["recipe"], sources=content["sources"])
            return read_model(self.directory / _PROVENANCE_NAME, Provenance)
        except (SyntaxError, ValueError):
            return None

    def _read_source_entry(self, source_index: int) -> SourceEntry:
        source = read_model(self.get_source_path(source_index), StagedSource)
        shards = [
            read_model(self.shards_directory / name / SHARD_ENTRY_NAME, ShardEntry)
            for name in source.shards
        ]
        return SourceEntry(**source.model_dump(exclude={"shards", "scene_checksum"}), shards=shards)


def _read_file_stats(paths: list[Path]) -> list[tuple[int, int]]:
    """Return the size in bytes and the modification time in ns of each regular file."""
    stats = (path.stat() for path in paths if path.is_file())
    return [(stat.st_size, stat.st_mtime_ns) for stat in stats]


def _remove_if_damaged(shard_directory: Path) -> None:
    try:
        Shard(shard_directory, read_model(shard_directory / SHARD_ENTRY_NAME, ShardEntry)).check()
    except FileFormatError:  # a power loss can leave a renamed directory with unwritten files
        shutil.rmtree(shard_directory)


def _build_manifest(settings: DatasetSettings, sources: Sequence[SourceEntry]) -> Manifest:
    return Manifest(
        attribution=sorted({source.attribution for source in sources} - {""}),
        settings=settings.model_dump(exclude={"grid"}),
        grid=settings.grid,
        sources=list(sources),
    )
