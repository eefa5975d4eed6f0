"""The interface of a bag's storage files, and its implementation for SQLite files."""

import sqlite3
from abc import ABC, abstractmethod
from array import array
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from isovist_wm_ros.errors import FileFormatError
from isovist_wm_ros.recordings.bag.write_ahead_log import get_log_path, read_log_status
from isovist_wm_ros.recordings.messages import Topic
from isovist_wm_ros.recordings.parsing import convert_parser_errors

SerializedRecord = tuple[Topic, int, bytes]  # the integer is the log time in ns


class Storage(ABC):
    """One storage file, open only while it is read. Construction reads or rebuilds its index."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_ros1 = False
        self.message_counts: Counter[Topic] = Counter()
        self.start_time_ns = self.end_time_ns = 0  # the first and last log time
        self.is_truncated = False
        self.damaged_keys: set[object] = set()  # one per chunk or message that failed to read
        self._read_index()

    @abstractmethod
    def _read_index(self) -> None:
        """Set the attributes, or raise FileFormatError."""

    @abstractmethod
    def read_records(self, topics: Collection[Topic]) -> Iterator[SerializedRecord]:
        """Yield the intact messages of `topics` in order of log time."""


class SqliteStorage(Storage):
    """Uses sqlite3 directly: rosbags ignores a write-ahead log and rejects a damaged table."""

    def _read_index(self) -> None:
        if not (byte_count := self.path.stat().st_size):
            raise FileFormatError("it is empty")  # SQLite would delete its log
        self._log_status = read_log_status(get_log_path(self.path))
        with convert_parser_errors(), closing(self._connect()) as database:
            topic_rows = database.execute("SELECT id, name, type FROM topics").fetchall()
            (page_size,) = database.execute("PRAGMA page_size").fetchone()
        self._topics = {
            topic_id: Topic(name, type_name) for topic_id, name, type_name in topic_rows
        }
        rows = self._read_message_rows("ASC")
        if self.is_truncated:  # the rows after a damaged page are reachable from the other end
            rows = np.unique(np.vstack([rows, self._read_message_rows("DESC")]), axis=0)
        # SQLite pads a partial last page with zeros.
        self.is_truncated |= bool(byte_count % page_size) or not self._log_status.is_complete
        self._rows = rows[np.argsort(rows[:, 2], kind="stable")]
        for topic_id, topic in self._topics.items():
            self.message_counts[topic] += int(np.count_nonzero(rows[:, 1] == topic_id))
        if len(rows):
            self.start_time_ns, self.end_time_ns = self._rows[[0, -1], 2].tolist()

    def read_records(self, topics: Collection[Topic]) -> Iterator[SerializedRecord]:
        topic_ids = [topic_id for topic_id, topic in self._topics.items() if topic in topics]
        with closing(self._connect()) as database:
            for row in self._rows[np.isin(self._rows[:, 1], topic_ids)]:
                message_id, topic_id, log_time_ns = row.tolist()
                result = None
                with suppress(sqlite3.DatabaseError):
                    query = "SELECT data FROM messages WHERE id = ?"
                    result = database.execute(query, [message_id]).fetchone()
                if result:
                    yield self._topics[topic_id], log_time_ns, result[0]
                else:
                    self.damaged_keys.add(message_id)

    def _read_message_rows(self, direction: str) -> np.ndarray:
        """Return (N, 3) message id, topic id and log time in id order, up to a damaged page."""
        values = array("q")
        query = (
            "SELECT id, topic_id, timestamp FROM messages WHERE typeof(topic_id) = 'integer' "
            f"AND typeof(timestamp) = 'integer' ORDER BY id {direction}"
        )
        with closing(self._connect()) as database:
            try:
                for row in database.execute(query):
                    values.extend(row)
            except sqlite3.DatabaseError:
                self.is_truncated = True
        return np.array(values, np.int64).reshape(-1, 3)

    def _connect(self) -> sqlite3.Connection:
        """Return a connection that creates, locks and modifies no file."""
        # With no locks and an exclusive locking mode, the log's index is in memory, not in a file.
        options = "vfs=unix-none" if self._log_status.has_commit else "immutable=1"
        uri = f"{self.path.resolve().as_uri()}?mode=ro&{options}"
        database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        # Accepts a file that is shorter than its header states.
        database.execute("PRAGMA writable_schema = ON")
        return database
