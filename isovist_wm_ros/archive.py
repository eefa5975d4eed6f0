"""Safetensors files with a versioned JSON header, a checksum, and migrations between versions."""

import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from isovist_wm_ros.errors import FileFormatError, InputError
from isovist_wm_ros.files import expand_user_path, write_atomically
from isovist_wm_ros.settings import format_validation_error

Arrays = dict[str, np.ndarray]
# A list of equally shaped arrays is stored stacked along a new first axis, without a copy.
ChunkedArray = np.ndarray | list[np.ndarray]
Migration = Callable[[dict[str, Any], Arrays], tuple[dict[str, Any], Arrays]]
Header = TypeVar("Header", bound=BaseModel)
Value = TypeVar("Value")

_MAX_INDEX_BYTES = 100_000_000  # the safetensors limit on the JSON that precedes the arrays


@dataclass(frozen=True)
class ArchiveFormat:
    kind: str
    version: int
    migrations: Mapping[int, Migration] = field(default_factory=dict)  # from version v to v + 1

    @property
    def name(self) -> str:
        return f"isovist-{self.kind}"

    def write(
        self, path: str | Path, header: BaseModel, arrays: Mapping[str, ChunkedArray]
    ) -> None:
        """Write the file atomically."""
        metadata = {
            "format": self.name,
            "version": str(self.version),
            "header": json.dumps(header.model_dump()),
        }
        metadata["crc32"] = _compute_file_checksum(metadata, arrays)
        with write_atomically(expand_user_path(path)) as partial, partial.open("wb") as file:
            _write_safetensors(file, metadata, arrays)

    def read(self, path: str | Path, header_type: type[Header]) -> tuple[Header, Arrays]:
        """Return the validated header and the arrays, migrated to the current version."""
        path = expand_user_path(path)
        if not path.is_file():
            raise InputError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
        metadata = read_metadata(path)
        version = self._check_version(path, metadata)
        try:
            with safe_open(path, "numpy") as file:
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise FileFormatError(f"{path} is damaged: {error}") from error
        if _compute_file_checksum(metadata, arrays) != metadata.get("crc32"):
            raise FileFormatError(f"{path} is damaged: its checksum does not match")
        header = json.loads(metadata["header"])
        for source_version in range(version, self.version):
            header, arrays = self.migrations[source_version](header, arrays)
        try:
            return header_type.model_validate(header), arrays
        except ValidationError as error:
            problem = format_validation_error(error, header_type)
            raise FileFormatError(f"{path} has an invalid header: {problem}") from error

    def check_replaceable(self, path: str | Path) -> None:
        """Raise FileFormatError if `path` is a non-empty file of another format."""
        path = expand_user_path(path)
        if path.is_file() and path.stat().st_size and read_format_name(path) != self.name:
            raise FileFormatError(f"{path} exists and is not a {self.kind}. Choose another name")

    def _check_version(self, path: Path, metadata: Mapping[str, str]) -> int:
        """Return the file's version, if it is of this format and can be migrated."""
        if "format" not in metadata or not metadata.get("version", "0").isdecimal():
            raise FileFormatError(f"{path} is damaged, or is not a {self.kind}")
        if metadata["format"] != self.name:
            raise FileFormatError(
                f"{path} is not a {self.kind} of this package: its format is {metadata['format']}"
            )
        version = int(metadata.get("version", 0))
        if not 1 <= version <= self.version:
            raise FileFormatError(
                f"{path} is in {self.kind} format {version}, and this release reads formats 1 to "
                f"{self.version}. Upgrade isovist_wm_ros"
            )
        return version


def read_metadata(path: Path) -> dict[str, str]:
    """Return a safetensors file's metadata, even if it is truncated; {} for any other file."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        index = file.read(size) if size <= _MAX_INDEX_BYTES else b""
    try:
        return json.loads(index).get("__metadata__", {}) if index.startswith(b"{") else {}
    except ValueError:
        return {}


def read_format_name(path: Path) -> str | None:
    """Return the `format` in a file's metadata, such as "isovist-map", or None."""
    return read_metadata(path).get("format")


def compute_checksum(arrays: Mapping[str, ChunkedArray], text: str = "") -> str:
    """Return the hexadecimal CRC-32 of `text` and of each array's name, dtype, shape and bytes."""
    crc = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        dtype, shape, chunks = _describe_array(array)
        crc = zlib.crc32(f"{name} {dtype} {shape}".encode(), crc)
        for chunk in chunks:
            crc = zlib.crc32(_get_bytes(chunk), crc)
    return f"{crc:08x}"


def add_prefix(prefix: str, values: Mapping[str, Value]) -> dict[str, Value]:
    """Return `values` with each key changed to "PREFIX/KEY"."""
    return {f"{prefix}/{name}": value for name, value in values.items()}


def select_prefix(prefix: str, values: Mapping[str, Value]) -> dict[str, Value]:
    """Return the entries whose key is "PREFIX/KEY", under KEY."""
    start = f"{prefix}/"
    return {name[len(start) :]: value for name, value in values.items() if name.startswith(start)}


def _compute_file_checksum(metadata: Mapping[str, str], arrays: Mapping[str, ChunkedArray]) -> str:
    version = metadata["version"]  # not covered in version 1
    return compute_checksum(arrays, metadata.get("header", "") + version * (version != "1"))


def _write_safetensors(
    file: BinaryIO, metadata: Mapping[str, str], arrays: Mapping[str, ChunkedArray]
) -> None:
    """Stream the arrays to `file`. The library's writer needs a contiguous copy of each."""
    index: dict[str, object] = {"__metadata__": metadata}
    all_chunks, offset = [], 0
    descriptions = {name: _describe_array(array) for name, array in arrays.items()}
    # The widest types go first, which aligns every array.
    for name in sorted(arrays, key=lambda name: -descriptions[name][0].itemsize):
        dtype, shape, chunks = descriptions[name]
        code = "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"
        end = offset + sum(chunk.nbytes for chunk in chunks)
        index[name] = {"dtype": code, "shape": shape, "data_offsets": [offset, end]}
        all_chunks += chunks
        offset = end
    encoded = json.dumps(index, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)
    file.write(len(encoded).to_bytes(8, "little") + encoded)
    file.writelines(map(_get_bytes, all_chunks))


def _describe_array(array: ChunkedArray) -> tuple[np.dtype, tuple[int, ...], list[np.ndarray]]:
    """Return the dtype and shape as stored, and the chunks in storage order."""
    if isinstance(array, list) and array:
        return array[0].dtype, (len(array), *array[0].shape), array
    array = np.asarray(array)
    return array.dtype, array.shape, [array]


def _get_bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
