"""Reading of ROS 1 and ROS 2 bags from their storage files, whatever `metadata.yaml` holds."""

import heapq
import re
import shutil
import weakref
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain, pairwise
from operator import attrgetter
from pathlib import Path
from tempfile import mkdtemp

import zstandard
from pydantic import BaseModel
from ruamel.yaml import YAML

from isovist_wm_ros.errors import FileFormatError, InputError
from isovist_wm_ros.recordings.bag.mcap_storage import McapStorage
from isovist_wm_ros.recordings.bag.ros1_storage import Ros1Storage
from isovist_wm_ros.recordings.bag.storage import SqliteStorage, Storage
from isovist_wm_ros.recordings.bag.write_ahead_log import get_log_path
from isovist_wm_ros.recordings.messages import CLOUD_TYPE, Record, Topic, load_typestore
from isovist_wm_ros.recordings.parsing import convert_parser_errors

_METADATA_NAME = "metadata.yaml"
_STORAGE_TYPES: dict[str, type[Storage]] = {
    ".bag": Ros1Storage,
    ".bag.active": Ros1Storage,  # left by a killed ROS 1 recorder
    ".db3": SqliteStorage,
    ".mcap": McapStorage,
}
# A recorder's split: a prefix, the start time (which is optional), the index and the suffixes.
_SPLIT_NAME = re.compile(r"(.*?)(\d{4}(?:[_-]\d\d){5})?_(\d{1,4})(\.[a-z3]+)[.a-z]*", re.IGNORECASE)
_ZSTD_SUFFIXES = (".zstd", ".zst")
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # a CDR message starts with a zero byte


class _Metadata(BaseModel):
    """The fields of `metadata.yaml` that reveal a missing storage file."""

    relative_file_paths: list[str] = []
    message_count: int = 0


def has_bag_files(path: Path) -> bool:
    """Return whether `path` is a bag's directory, its `metadata.yaml` or one storage file."""
    return (
        path.name == _METADATA_NAME
        or (path / _METADATA_NAME).is_file()
        or bool(_list_storage_paths(path))
    )


class BagReader:
    """The MessageReader of a bag. A compressed file is decompressed once, to a temporary file."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        path = path.parent if path.name == _METADATA_NAME else path
        self._problems: list[str] = []
        metadata = _read_metadata(path / _METADATA_NAME)
        listed_names = {_get_storage_name(Path(name)) for name in metadata.relative_file_paths}
        storage_paths = _list_storage_paths(path)
        storages = list(filter(None, map(self._open_storage, storage_paths)))
        log_paths = {get_log_path(storage.path).resolve() for storage in storages}
        self._problems += [
            f"ignoring the write-ahead log {file.name}, which belongs to no readable .db3 file"
            for file in sorted(path.glob("[!.]*-wal"))
            if file.is_file() and file.stat().st_size and file.resolve() not in log_paths
        ]
        if not storages:
            raise FileFormatError(
                "; ".join(self._problems)
                or f"{path} holds no message in a .mcap, .db3 or .bag file"
            )
        self._storages = self._remove_duplicates(storages, listed_names)
        self.message_counts = sum((s.message_counts for s in self._storages), Counter[Topic]())
        end_time_ns = max(storage.end_time_ns for storage in self._storages)
        self.duration_ns = end_time_ns - self._storages[0].start_time_ns
        if (message_count := self.message_counts.total()) < metadata.message_count:
            missing_names = sorted(listed_names - set(map(_get_storage_name, storage_paths)))
            self._problems.append(
                f"the storage files hold {message_count} of the {metadata.message_count} messages "
                f"in {_METADATA_NAME}" + "".join(f"; {name} is missing" for name in missing_names)
            )
        self._problems += _list_missing_splits(
            path.resolve().name, listed_names | set(map(_get_storage_name, storage_paths))
        )

    @property
    def notes(self) -> list[str]:
        notes = list(self._problems)
        for storage in self._storages:
            if storage.is_truncated:
                notes.append(
                    f"{storage.path.name} is truncated or damaged; reading its "
                    f"{storage.message_counts.total()} recoverable messages"
                )
            if count := len(storage.damaged_keys):
                notes.append(f"skipped damaged chunks or messages of {storage.path.name}: {count}")
        return notes

    def read_records(self, topics: Collection[Topic]) -> Iterator[Record]:
        storages = [s for s in self._storages if any(s.message_counts[topic] for topic in topics)]
        streams = [_deserialize_records(storage, topics) for storage in storages]
        if all(a.end_time_ns <= b.start_time_ns for a, b in pairwise(storages)):
            return chain(*streams)  # opens one file at a time
        return heapq.merge(*streams, key=attrgetter("log_time_ns"))

    def _open_storage(self, path: Path) -> Storage | None:
        """Return the storage at `path`. If no message is readable, record why and return None."""
        storage_type = _get_storage_type(path)
        assert storage_type
        try:
            if not path.exists():
                raise FileFormatError("it is a broken symbolic link")
            storage = storage_type(self._decompress(path) if _is_compressed(path) else path)
            if storage.message_counts.total():
                return storage
            if storage.is_truncated or storage.damaged_keys:
                raise FileFormatError("it has no intact message")
        except FileFormatError as error:
            self._problems.append(_describe_unreadable_file(path, error))
        return None

    def _decompress(self, path: Path) -> Path:
        """Return the path of a decompressed copy, which is removed with this reader."""
        directory = Path(mkdtemp(prefix="isovist-bag-"))
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        copy_path = directory / path.stem
        try:
            with path.open("rb") as source, copy_path.open("wb") as target:
                zstandard.ZstdDecompressor().copy_stream(source, target)
        except zstandard.ZstdError as error:
            self._problems.append(f"{path.name} decompresses only in part: {error}")
        except OSError as error:
            advice = f"cannot decompress {path} to {directory.parent} (TMPDIR): {error.strerror}"
            raise OSError(error.errno, advice) from error
        return copy_path

    def _remove_duplicates(self, storages: list[Storage], listed_names: set[str]) -> list[Storage]:
        """Return `storages` by start time, without copies such as the output of `mcap recover`.

        Of two simultaneous files, one is left out if the metadata lists only the other, or if both
        start with the same cloud.
        """

        def is_duplicate(storage: Storage, original: Storage) -> bool:
            center_time_ns = (storage.start_time_ns + storage.end_time_ns) // 2
            return (
                storage.path.name not in listed_names
                and original.start_time_ns <= center_time_ns <= original.end_time_ns
                and (original.path.name in listed_names or _has_same_first_cloud(storage, original))
            )

        storages.sort(key=lambda s: (s.path.name not in listed_names, -s.message_counts.total()))
        originals: list[Storage] = []
        for storage in storages:
            if original := next((s for s in originals if is_duplicate(storage, s)), None):
                self._problems.append(
                    f"ignoring {storage.path.name}, which covers the same time as "
                    f"{original.path.name}"
                )
            else:
                originals.append(storage)
        return sorted(originals, key=attrgetter("start_time_ns"))


def _list_missing_splits(bag_name: str, file_names: Collection[str]) -> list[str]:
    """Return a note for each gap in the numbering of `file_names`.

    Splits that are named after the bag's directory start at 0. A missing last one leaves no gap.
    """
    indices: dict[tuple[str, str], set[int]] = defaultdict(set)
    for match in filter(None, map(_SPLIT_NAME.fullmatch, file_names)):
        prefix = match[1] + ("*" if match[2] else "")
        indices[prefix, match[4]] |= {int(match[3]), *([-1] if prefix == bag_name else [])}
    return [
        f"{prefix}_{before + 1}{suffix} is missing"
        if after - before == 2
        else f"{prefix}_{before + 1}{suffix} to {prefix}_{after - 1}{suffix} are missing"
        for (prefix, suffix), found in sorted(indices.items())
        for before, after in pairwise(sorted(found))
        if after - before > 1
    ]


def _has_same_first_cloud(a: Storage, b: Storage) -> bool:
    topics = [t for t in a.message_counts & b.message_counts if t.type_name == CLOUD_TYPE]
    return bool(topics) and next(a.read_records(topics), None) == next(b.read_records(topics), None)


def _deserialize_records(storage: Storage, topics: Collection[Topic]) -> Iterator[Record]:
    store = load_typestore(storage.is_ros1)
    deserialize = store.deserialize_ros1 if storage.is_ros1 else store.deserialize_cdr
    try:
        for topic, log_time_ns, data in storage.read_records(topics):
            try:
                with convert_parser_errors():
                    if not storage.is_ros1 and data.startswith(_ZSTD_MAGIC):
                        data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
                    message = deserialize(data, topic.type_name)
            except FileFormatError:
                storage.damaged_keys.add((topic, log_time_ns))
            else:
                yield Record(topic, log_time_ns, message)
    except FileFormatError as error:
        raise FileFormatError(_describe_unreadable_file(storage.path, error)) from error


def _describe_unreadable_file(path: Path, error: FileFormatError) -> str:
    is_ros1 = _get_storage_type(path) is Ros1Storage
    command = "`rosbag reindex`" if is_ros1 else "`mcap recover` or `ros2 bag reindex`"
    return f"cannot read {path}: {error}. If the recording was interrupted, try {command}"


def _read_metadata(path: Path) -> _Metadata:
    """Return the metadata at `path`, or the defaults if it is missing or invalid."""
    with suppress(FileFormatError, PermissionError), convert_parser_errors():
        content = YAML(typ="safe").load(path.read_bytes())
        return _Metadata.model_validate(content["rosbag2_bagfile_information"])
    return _Metadata()


def _list_storage_paths(path: Path) -> list[Path]:
    """Return the storage files in a directory, or `path` itself if it names one."""
    if not path.is_dir():
        return [path] if _get_storage_type(path) else []
    # A recorder removes an uncompressed file only after it has finished the compressed one.
    paths = {_get_storage_name(file): file for file in sorted(path.glob("[!.]*"), reverse=True)}
    return sorted(file for file in paths.values() if _get_storage_type(file) and not file.is_dir())


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _ZSTD_SUFFIXES


def _get_storage_name(path: Path) -> str:
    return path.stem if _is_compressed(path) else path.name


def _get_storage_type(path: Path) -> type[Storage] | None:
    name = _get_storage_name(path).lower()
    return next((type_ for suffix, type_ in _STORAGE_TYPES.items() if name.endswith(suffix)), None)
