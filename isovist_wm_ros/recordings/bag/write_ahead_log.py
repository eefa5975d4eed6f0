"""Inspection of SQLite's write-ahead log: https://sqlite.org/fileformat.html#walformat.

SQLite drops the damaged end of a log without an error, and deletes a log with no usable
transaction even from a read-only connection. The log is therefore checked before SQLite sees it.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

_MAGIC = 0x377F0682  # the lowest bit is set if checksums read the data as big-endian
_HEADER_WORD_COUNT = 8
_FRAME_HEADER_WORD_COUNT = 6
_PAGE_SIZES = [2**exponent for exponent in range(9, 17)]


class LogStatus(NamedTuple):
    has_commit: bool  # whether SQLite reads at least one transaction from the log
    is_complete: bool  # whether no damaged or uncommitted page follows the last one


def get_log_path(database_path: Path) -> Path:
    """Return where SQLite looks for the log: beside the target of any symbolic link."""
    return Path(f"{database_path.resolve()}-wal")


def read_log_status(log_path: Path) -> LogStatus:
    """Return the status of the log at `log_path`. A missing or empty log is complete."""
    byte_count = log_path.stat().st_size if log_path.is_file() else 0
    if byte_count < 4 * _HEADER_WORD_COUNT:
        return LogStatus(False, byte_count == 0)
    words = np.memmap(log_path, ">u4", "r", shape=byte_count // 4)
    header, body = np.split(np.asarray(words), [_HEADER_WORD_COUNT])
    magic, _, page_size = header[:3].tolist()
    checksum_dtype = ">u4" if magic & 1 else "<u4"
    header_checksum = _extend_checksums(np.zeros((1, 2)), header[None, :6].view(checksum_dtype))
    if (
        magic & ~1 != _MAGIC
        or page_size not in _PAGE_SIZES
        or (header_checksum != header[6:]).any()
    ):
        return LogStatus(False, False)

    # A frame is a page number, a size that is nonzero at a commit, two salts, a checksum, a page.
    frame_word_count = _FRAME_HEADER_WORD_COUNT + page_size // 4
    frame_count, remainder = divmod(len(body), frame_word_count)
    frames = body[: len(body) - remainder].reshape(frame_count, frame_word_count)
    checksums = np.vstack([header[6:], frames[:, 4:6]])[:-1]  # each continues the previous one
    for data in (frames[:, :2], frames[:, _FRAME_HEADER_WORD_COUNT:]):
        checksums = _extend_checksums(checksums, data.view(checksum_dtype))
    is_current = (frames[:, 2:4] == header[4:6]).all(axis=1)  # others were already checkpointed
    is_valid = np.logical_and.accumulate(is_current & (checksums == frames[:, 4:6]).all(axis=1))
    committed_count = np.flatnonzero(is_valid & (frames[:, 1] > 0)).max(initial=-1) + 1
    return LogStatus(bool(committed_count), not (remainder or is_current[committed_count:].any()))


def _extend_checksums(checksums: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Return the (N, 2) `checksums` continued over (N, 2K) 32-bit `words`."""
    first, second = checksums.T.astype(np.uint32)
    for index in range(0, words.shape[1], 2):
        first += words[:, index] + second
        second += words[:, index + 1] + first
    return np.column_stack([first, second])
