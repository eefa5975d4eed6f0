"""MCAP storage files of ROS 2 or ROS 1 messages, with or without an index."""

import heapq
import os
import struct
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import BinaryIO, NamedTuple

import lz4.frame
import zstandard
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, DataEnd, McapRecord, Message, Schema
from mcap.stream_reader import MAGIC_SIZE, StreamReader, breakup_chunk, read_magic

from isovist_wm_ros.errors import FileFormatError
from isovist_wm_ros.recordings.bag.storage import SerializedRecord, Storage
from isovist_wm_ros.recordings.messages import Topic
from isovist_wm_ros.recordings.parsing import convert_parser_errors

_RECORD_HEADER = struct.Struct("<BQ")  # opcode and length
_CHUNK_HEADER = struct.Struct("<28xI")  # times, size and CRC, then the compression name's length
_DECOMPRESSORS = {
    b"": bytes,
    b"lz4": lambda data: lz4.frame.LZ4FrameDecompressor().decompress(data),
    b"zstd": lambda data: zstandard.ZstdDecompressor().decompressobj().decompress(data),
}


class _Block(NamedTuple):
    """A chunk, or a message outside any chunk."""

    start_time_ns: int
    offset: int  # in the file, bytes
    channel_ids: Collection[int]


class McapStorage(Storage):
    """Reads chunk by chunk, so that a damaged chunk or a missing index loses no other message."""

    def _read_index(self) -> None:
        with self.path.open("rb") as file:
            with convert_parser_errors():
                read_magic(file)  # type: ignore[arg-type]
            file.seek(0)
            summary = None
            with suppress(FileFormatError), convert_parser_errors():
                summary = SeekingReader(file).get_summary()
            statistics = summary and summary.statistics
            if not (
                summary
                and statistics
                and summary.chunk_indexes
                and summary.schemas
                and summary.channels
                and statistics.channel_message_counts
            ):
                self._rebuild_index(file)
                return
        self.start_time_ns = statistics.message_start_time
        self.end_time_ns = statistics.message_end_time
        self._set_topics(summary.schemas, summary.channels, statistics.channel_message_counts)
        self._blocks = [
            _Block(
                index.message_start_time,
                index.chunk_start_offset,
                tuple(index.message_index_offsets or summary.channels),
            )
            for index in summary.chunk_indexes
        ]

    def read_records(self, topics: Collection[Topic]) -> Iterator[SerializedRecord]:
        channel_ids = {key for key, topic in self._topics.items() if topic in topics}
        blocks = [block for block in self._blocks if not channel_ids.isdisjoint(block.channel_ids)]
        heap: list[tuple[int, int, SerializedRecord]] = []  # the blocks' time spans may overlap
        sequence_numbers = count()
        with self.path.open("rb") as file:
            for block in sorted(blocks):
                while heap and heap[0][0] <= block.start_time_ns:
                    yield heapq.heappop(heap)[2]
                for message in self._read_block(file, block.offset):
                    if isinstance(message, Message) and message.channel_id in channel_ids:
                        record = self._topics[message.channel_id], message.log_time, message.data
                        heapq.heappush(heap, (message.log_time, next(sequence_numbers), record))
        yield from (record for _, _, record in sorted(heap))

    def _rebuild_index(self, file: BinaryIO) -> None:
        """Read every record, as for a file whose recorder was killed before it wrote the index."""
        schemas, channels, counts = dict[int, Schema](), dict[int, Channel](), Counter[int]()
        self._blocks, offset = [], MAGIC_SIZE
        while True:
            try:
                outer_record = _read_record(file, offset)
            except FileFormatError:
                self.is_truncated = True
                break
            if isinstance(outer_record, DataEnd):
                break
            records = self._unpack_record(outer_record, offset)
            schemas |= {record.id: record for record in records if isinstance(record, Schema)}
            channels |= {record.id: record for record in records if isinstance(record, Channel)}
            if messages := [record for record in records if isinstance(record, Message)]:
                channel_ids = [message.channel_id for message in messages]
                log_times_ns = [message.log_time for message in messages]
                counts.update(channel_ids)
                self._blocks.append(_Block(min(log_times_ns), offset, tuple(set(channel_ids))))
                self.end_time_ns = max(self.end_time_ns, *log_times_ns)
            offset = file.tell()
        self.start_time_ns = min((block.start_time_ns for block in self._blocks), default=0)
        self._set_topics(schemas, channels, counts)

    def _set_topics(
        self,
        schemas: Mapping[int, Schema],
        channels: Mapping[int, Channel],
        message_counts: Mapping[int, int],
    ) -> None:
        self._topics: dict[int, Topic] = {}
        for key, channel in channels.items():
            type_name = schemas[channel.schema_id].name if channel.schema_id in schemas else ""
            if channel.message_encoding == "ros1":
                self.is_ros1, type_name = True, type_name.replace("/", "/msg/")
            self._topics[key] = Topic(channel.topic, type_name)
            self.message_counts[self._topics[key]] += message_counts.get(key, 0)

    def _read_block(self, file: BinaryIO, offset: int) -> list[McapRecord]:
        try:
            return self._unpack_record(_read_record(file, offset), offset)
        except FileFormatError:
            self.damaged_keys.add(offset)
            return []

    def _unpack_record(self, record: McapRecord, offset: int) -> list[McapRecord]:
        """Return a chunk's records, none for a damaged chunk, and any other record itself."""
        if not isinstance(record, Chunk):
            return [record]
        with suppress(FileFormatError), convert_parser_errors():
            return breakup_chunk(record, validate_crc=True)
        self.damaged_keys.add(offset)
        return []


def _read_record(file: BinaryIO, offset: int) -> McapRecord:
    """Return the record at `offset`, and leave `file` positioned after it."""
    file.seek(offset)
    with convert_parser_errors():
        opcode, length = _RECORD_HEADER.unpack(file.read(_RECORD_HEADER.size))
        if opcode == 0:  # the library would skip a zeroed region as unknown records
            raise FileFormatError(f"no record starts at byte {offset}")
        if opcode == Opcode.CHUNK and file.tell() + length > os.fstat(file.fileno()).st_size:
            return _read_truncated_chunk(file)
        file.seek(offset)
        return next(StreamReader(file, skip_magic=True, emit_chunks=True).records)


def _read_truncated_chunk(file: BinaryIO) -> Chunk:
    """Return an uncompressed chunk with the complete records of the chunk in which `file` ends."""
    (name_length,) = _CHUNK_HEADER.unpack(file.read(_CHUNK_HEADER.size))
    decompress = _DECOMPRESSORS[file.read(name_length)]
    data, end = decompress(file.read(int.from_bytes(file.read(8), "little"))), 0
    while end + _RECORD_HEADER.size <= len(data):
        next_end = end + _RECORD_HEADER.size + _RECORD_HEADER.unpack_from(data, end)[1]
        if next_end > len(data):
            break
        end = next_end
    return Chunk(
        compression="",
        data=data[:end],
        message_start_time=0,
        message_end_time=0,
        uncompressed_crc=0,
        uncompressed_size=end,
    )
