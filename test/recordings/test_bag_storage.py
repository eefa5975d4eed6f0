"""Bags in the states that interrupted recorders, copies and edits leave."""

import shutil
import sqlite3
import tempfile
from contextlib import closing

import numpy as np
import pytest
import zstandard
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer
from rosbags import rosbag1
from synthetic_recording import MessageBuilder, SyntheticRecording, write_bag

from isovist_wm_ros.errors import FileFormatError, InputError
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.recordings import Recording
from isovist_wm_ros.recordings.messages import load_typestore

SCAN_COUNT = 12
ITEMS = SyntheticRecording().generate_messages(SCAN_COUNT)
CLOUD_TIMES_NS = [time_ns for topic, time_ns, _ in ITEMS if topic == "/points"]


def read_cloud_times(path):
    """Return the log time of each cloud that is read, and the notes as one string."""
    bag = Recording(path)
    times_ns = [time_ns for kind, time_ns, _ in bag.read_messages() if kind == "points"]
    return times_ns, "\n".join(bag.notes)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def write_mcap(path, items=ITEMS, chunk_size=50_000, **options):
    """Write one MCAP file, by default with a chunk per cloud."""
    with path.open("wb") as file:
        writer, channel_ids = Writer(file, chunk_size=chunk_size, **options), {}
        writer.start("ros2")
        for topic, time_ns, message in items:
            if topic not in channel_ids:
                schema_id = writer.register_schema(message.__msgtype__, "ros2msg", b"")
                channel_ids[topic] = writer.register_channel(topic, "cdr", schema_id)
            data = bytes(load_typestore().serialize_cdr(message, message.__msgtype__))
            writer.add_message(channel_ids[topic], time_ns, data, time_ns)
        writer.finish()
    return path


def write_database(directory, compression=None):
    return next(write_bag(directory / "bag", ITEMS, "SQLITE3", compression).glob("*.db3*"))


def write_splits(directory):
    """Write run_0.mcap to run_2.mcap with four clouds each, and their metadata.yaml."""
    boundaries = [0, CLOUD_TIMES_NS[4], CLOUD_TIMES_NS[8], np.inf]
    for index in range(3):
        items = [item for item in ITEMS if boundaries[index] <= item[1] < boundaries[index + 1]]
        write_mcap(directory / f"run_{index}.mcap", items)
    write_metadata(directory, ["run_0.mcap", "run_1.mcap", "run_2.mcap"], len(ITEMS))


def write_metadata(directory, names, message_count):
    fields = f"relative_file_paths: {names}, message_count: {message_count}"
    (directory / "metadata.yaml").write_text(f"rosbag2_bagfile_information: {{{fields}}}")


def truncate_file(path, fraction):
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])


def compress_file(path):
    path.with_name(f"{path.name}.zstd").write_bytes(zstandard.compress(path.read_bytes()))
    return path


HARMLESS_EDITS = {
    "no metadata": lambda path: (path / "metadata.yaml").unlink(),
    "empty metadata": lambda path: (path / "metadata.yaml").write_text(""),
    "binary metadata": lambda path: (path / "metadata.yaml").write_bytes(b"\0\xff{[" * 9),
    "stale metadata": lambda path: write_metadata(path, ["run_0.mcap"], 3),
    "renamed file": lambda path: (path / "run_0.mcap").rename(path / "start.MCAP"),
    "compressed file": lambda path: compress_file(path / "run_1.mcap").unlink(),
    "upper-case compressed file": lambda path: (
        compress_file(path / "run_1.mcap").unlink(),
        (path / "run_1.mcap.zstd").rename(path / "RUN_1.MCAP.ZST"),
    ),
    "interrupted compression": lambda path: truncate_file(
        compress_file(path / "run_2.mcap").with_suffix(".mcap.zstd"), 0.5
    ),
    "resource fork": lambda path: (path / "._run_0.mcap").write_bytes(b"\0\5\26\7"),
}


@pytest.mark.parametrize("edit", HARMLESS_EDITS)
def test_all_intact_files_are_read(edit, tmp_path):
    write_splits(tmp_path)
    HARMLESS_EDITS[edit](tmp_path)
    assert read_cloud_times(tmp_path) == (CLOUD_TIMES_NS, "")


@pytest.mark.parametrize("is_deleted", [True, False])
def test_missing_or_empty_split_is_named(is_deleted, tmp_path):
    write_splits(tmp_path)
    (tmp_path / "run_1.mcap").unlink() if is_deleted else truncate_file(tmp_path / "run_1.mcap", 0)
    times_ns, notes = read_cloud_times(tmp_path)
    assert times_ns == CLOUD_TIMES_NS[:4] + CLOUD_TIMES_NS[8:]
    assert "run_1.mcap" in notes and f"of the {len(ITEMS)} messages" in notes


@pytest.mark.parametrize(
    ("names", "expected_notes"),
    [
        (["run_0.mcap", "run_2.mcap"], "run_1.mcap is missing"),
        (["bag_1.mcap", "bag_2.mcap"], "bag_0.mcap is missing"),
        (["run_9.mcap", "run_13.mcap"], "run_10.mcap to run_12.mcap are missing"),
        (["2024-05-01-10-00-00_0.mcap", "2024-05-01-10-02-00_2.mcap"], "*_1.mcap is missing"),
        (["run_1.mcap", "run_2.mcap"], ""),
        (["run_20240501.mcap", "run_20240503.mcap"], ""),
    ],
)
def test_missing_split_is_named_without_metadata(names, expected_notes, tmp_path):
    write_splits(tmp_path)
    (directory := tmp_path / "bag").mkdir()
    for index, name in zip((0, 2), names, strict=True):
        (tmp_path / f"run_{index}.mcap").rename(directory / name)
    assert read_cloud_times(directory) == (CLOUD_TIMES_NS[:4] + CLOUD_TIMES_NS[8:], expected_notes)


@pytest.mark.parametrize("has_metadata", [True, False])
def test_copy_of_a_storage_file_is_ignored(has_metadata, tmp_path):
    write_splits(tmp_path)
    shutil.copy(tmp_path / "run_1.mcap", tmp_path / "run_1_recovered.mcap")
    if not has_metadata:
        (tmp_path / "metadata.yaml").unlink()
    times_ns, notes = read_cloud_times(tmp_path)
    assert times_ns == CLOUD_TIMES_NS and "ignoring run_1_recovered.mcap" in notes


@pytest.mark.parametrize("options", [{}, {"use_chunking": False}, {"use_statistics": False}])
def test_mcap_written_topic_by_topic_is_read_in_time_order(options, tmp_path):
    path = write_mcap(tmp_path / "run.mcap", sorted(ITEMS, key=lambda item: item[0]), **options)
    times_ns = [
        time_ns for kind, time_ns, _ in Recording(path).read_messages() if kind != "tf_static"
    ]
    assert times_ns == [time_ns for topic, time_ns, _ in ITEMS if topic != "/tf_static"]


@pytest.mark.parametrize("zero_count", [0, 100_000])
@pytest.mark.parametrize(
    "write_file",
    [
        write_database,
        lambda directory: write_mcap(directory / "run.mcap"),
        lambda directory: write_mcap(directory / "run.mcap", use_chunking=False),
    ],
)
def test_truncated_file_is_read_up_to_the_damage(write_file, zero_count, tmp_path):
    path = write_file(tmp_path)
    truncate_file(path, 0.55)
    path.write_bytes(path.read_bytes() + bytes(zero_count))
    times_ns, notes = read_cloud_times(path)
    assert times_ns == CLOUD_TIMES_NS[: len(times_ns)] and 5 <= len(times_ns) <= 7
    assert f"{path.name} is truncated" in notes


@pytest.mark.parametrize("compression", CompressionType)
def test_complete_messages_of_a_truncated_chunk_are_read(compression, tmp_path):
    path = write_mcap(tmp_path / "run.mcap", chunk_size=10**8, compression=compression)
    truncate_file(path, 0.7)
    times_ns, notes = read_cloud_times(path)
    assert times_ns == CLOUD_TIMES_NS[: len(times_ns)] and 5 <= len(times_ns) <= 8
    assert "run.mcap is truncated" in notes


def test_damaged_chunk_loses_only_its_own_messages(tmp_path):
    path = write_mcap(tmp_path / "run.mcap")
    with path.open("r+b") as file:
        file.seek(make_reader(file).get_summary().chunk_indexes[3].chunk_start_offset + 999)
        file.write(bytes(100))
    times_ns, notes = read_cloud_times(path)
    assert times_ns == CLOUD_TIMES_NS[:3] + CLOUD_TIMES_NS[4:] and notes.endswith("run.mcap: 1")


def test_undecodable_message_is_skipped_and_counted(tmp_path):
    path = write_database(tmp_path)
    with closing(sqlite3.connect(path)) as database, database:
        condition = f"length(data) > 9999 AND timestamp = {CLOUD_TIMES_NS[0]}"
        database.execute(f"UPDATE messages SET data = substr(data, 1, 500) WHERE {condition}")
    times_ns, notes = read_cloud_times(path)
    assert times_ns == CLOUD_TIMES_NS[1:] and notes.endswith(f"{path.name}: 1")


def write_logged_database(directory, suffixes=("", "-wal"), page_size=4096):
    """Return a database with five clouds, whose log has one transaction per later message."""
    path, copy_directory = write_database(directory), directory / "run #1 at 50%?"
    copy_directory.mkdir()
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        selection = f"FROM messages WHERE timestamp >= {CLOUD_TIMES_NS[5]}"
        rows = database.execute(f"SELECT * {selection}").fetchall()
        database.executescript(
            f"DELETE {selection}; PRAGMA page_size = {page_size}; VACUUM;"
            "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0"
        )
        # Leaves checkpointed pages beyond the end of the current log.
        database.executescript(
            "CREATE TABLE padding AS SELECT zeroblob(2000000); PRAGMA wal_checkpoint(RESTART)"
        )
        database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
        for suffix in suffixes:  # before closing, which would merge the log
            shutil.copy(f"{path}{suffix}", copy_directory)
    return copy_directory / path.name


@pytest.mark.parametrize("page_size", [1024, 65536])
@pytest.mark.parametrize("suffixes", [("", "-wal"), ("", "-wal", "-shm")])
def test_write_ahead_log_is_read_without_changing_a_file(suffixes, page_size, tmp_path):
    directory = write_logged_database(tmp_path, suffixes, page_size).parent
    expected_files = read_files(directory)
    assert read_cloud_times(directory) == (CLOUD_TIMES_NS, "")
    assert read_files(directory) == expected_files


LOG_EDITS = {
    "truncated": lambda log: log[:200_000],
    "damaged page": lambda log: log[:200_000] + bytes([log[200_000] ^ 1]) + log[200_001:],
    "damaged header": lambda log: bytes(32) + log[32:],
    "no commit": lambda log: log[:100],
}


@pytest.mark.parametrize("edit", LOG_EDITS)
def test_damaged_write_ahead_log_is_reported_and_kept(edit, tmp_path):
    path = write_logged_database(tmp_path)
    log_path = path.with_name(f"{path.name}-wal")
    log_path.write_bytes(LOG_EDITS[edit](log_path.read_bytes()))
    expected_files = read_files(path.parent)
    times_ns, notes = read_cloud_times(path.parent)
    assert times_ns == CLOUD_TIMES_NS[: len(times_ns)] and 5 <= len(times_ns) < SCAN_COUNT
    assert "truncated or damaged" in notes and read_files(path.parent) == expected_files


def test_write_ahead_log_of_a_renamed_database_is_named(tmp_path):
    path = write_logged_database(tmp_path)
    path.rename(path.with_name("renamed.db3"))
    times_ns, notes = read_cloud_times(path.parent)
    assert times_ns == CLOUD_TIMES_NS[:5] and f"{path.name}-wal" in notes


def test_write_ahead_log_of_an_empty_database_is_kept(tmp_path):
    path = write_logged_database(tmp_path)
    path.write_bytes(b"")
    expected_files = read_files(path.parent)
    with pytest.raises(FileFormatError, match="empty"):
        Recording(path)
    assert read_files(path.parent) == expected_files


def test_database_truncated_within_its_last_page_is_reported(tmp_path):
    path = write_database(tmp_path)
    path.write_bytes(path.read_bytes()[:-700])
    assert "truncated" in read_cloud_times(path)[1]


@pytest.mark.parametrize("compression", ["FILE", "MESSAGE"])
def test_compressed_storage_file_is_read_without_metadata(compression, tmp_path):
    path = write_database(tmp_path, compression)
    path.with_name("metadata.yaml").unlink()
    assert read_cloud_times(path) == (CLOUD_TIMES_NS, "")


def test_compressed_bag_is_decompressed_once_and_the_copy_removed(tmp_path, monkeypatch):
    path = write_database(tmp_path, "FILE")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    bag = Recording(path.parent)
    path.unlink()
    assert len(list(bag.read_frames(Grid()))) == SCAN_COUNT
    assert len(list(tmp_path.glob("isovist-bag-*/*.db3"))) == 1
    del bag
    assert not list(tmp_path.glob("isovist-bag-*"))


@pytest.mark.parametrize("name", ["run.mcap", "run.db3", "run.bag", "run.db3.zstd"])
@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_unreadable_file_error_names_the_file(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FileFormatError, match=f"cannot read .*{name}"):
        Recording(tmp_path)


@pytest.mark.parametrize("compression", [None, "BZ2", "LZ4"])
def test_truncated_ros1_bag_is_read_up_to_the_damage(compression, tmp_path):
    writer = rosbag1.Writer(path := tmp_path / "run.bag")
    writer.chunk_threshold = 50_000
    if compression:
        writer.set_compression(writer.CompressionFormat[compression])
    store, connections = load_typestore(True), {}
    items = SyntheticRecording().generate_messages(SCAN_COUNT, MessageBuilder(ros1=True))
    with writer:
        for topic, time_ns, message in items:
            type_name = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, type_name, typestore=store)
            writer.write(connections[topic], time_ns, store.serialize_ros1(message, type_name))
    truncate_file(path, 0.55)
    times_ns, notes = read_cloud_times(path)
    assert times_ns == CLOUD_TIMES_NS[: len(times_ns)] and 5 <= len(times_ns) <= 7
    assert "run.bag is truncated" in notes


@pytest.mark.parametrize("write_file", [write_database, lambda path: write_mcap(path / "run.mcap")])
def test_random_damage_raises_only_input_errors(write_file, tmp_path):
    path, rng = write_file(tmp_path), np.random.default_rng(0)
    content, readable_count = path.read_bytes(), 0
    for index in range(60):
        offset = rng.integers(len(content))
        offset = [offset, offset % 30_000, len(content) - offset % 2000][index % 3]
        path.write_bytes(content[:offset] + rng.bytes(64) + content[offset + 64 :])
        try:
            times_ns, notes = read_cloud_times(path)
        except InputError:
            continue
        readable_count += 1
        assert len(times_ns) == SCAN_COUNT or notes
    assert readable_count > 30  # a third of the offsets are near /tf_static or the schema
