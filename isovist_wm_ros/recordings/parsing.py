"""Conversion of third-party parsers' exceptions to FileFormatError."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from isovist_wm_ros.errors import FileFormatError


@contextmanager
def convert_parser_errors(path: Path | None = None) -> Iterator[None]:
    """Raise FileFormatError, naming `path` if given, for any exception in the block.

    The parsers and their decompressors raise more than a dozen unrelated types for a damaged file.
    The block should contain only their calls.
    """
    try:
        yield
    except (ModuleNotFoundError, PermissionError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".")[:300] or type(error).__name__
        raise FileFormatError(f"cannot read {path}: {cause}" if path else cause) from error
