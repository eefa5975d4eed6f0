"""ROS 1 bag files, with or without an index."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from io import BufferedReader, BytesIO

from rosbags.rosbag1 import reader as rosbag1

from isovist_wm_ros.errors import FileFormatError
from isovist_wm_ros.recordings.bag.storage import SerializedRecord, Storage
from isovist_wm_ros.recordings.messages import Topic
from isovist_wm_ros.recordings.parsing import convert_parser_errors

_MAGIC = b"#ROSBAG V2.0\n"


class Ros1Storage(Storage):
    """A file without an index is read sequentially, in the recorder's order, up to the damage."""

    def _read_index(self) -> None:
        self.is_ros1 = True
        try:
            with convert_parser_errors(), rosbag1.Reader(self.path) as reader:
                self.start_time_ns, self.end_time_ns = reader.start_time, reader.end_time - 1
                for item in reader.connections:
                    self.message_counts[Topic(item.topic, item.msgtype)] += item.msgcount
        except FileFormatError:
            self.is_truncated, log_times_ns = True, []
            for topic, log_time_ns, _ in self._read_sequentially():
                self.message_counts[topic] += 1
                log_times_ns.append(log_time_ns)
            if not log_times_ns:
                raise
            self.start_time_ns, self.end_time_ns = min(log_times_ns), max(log_times_ns)

    def read_records(self, topics: Collection[Topic]) -> Iterator[SerializedRecord]:
        if self.is_truncated:
            yield from (record for record in self._read_sequentially() if record[0] in topics)
            return
        with convert_parser_errors(), rosbag1.Reader(self.path) as reader:
            connections = [c for c in reader.connections if (c.topic, c.msgtype) in topics]
            for connection, log_time_ns, data in reader.messages(connections):
                yield Topic(connection.topic, connection.msgtype), log_time_ns, data

    def _read_sequentially(self) -> Iterator[SerializedRecord]:
        with self.path.open("rb") as file, suppress(FileFormatError), convert_parser_errors():
            if file.read(len(_MAGIC)) == _MAGIC:
                yield from _parse_records(file, {})


def _parse_records(file: BufferedReader, topics: dict[int, Topic]) -> Iterator[SerializedRecord]:
    """Yield the messages in the rest of `file`, and add its connections to `topics` by id."""
    while file.peek(1):
        header = rosbag1.Header.read(file)
        record_type = header.get_uint8("op")
        if record_type == rosbag1.RecordType.CONNECTION:
            type_name = rosbag1.Header.read(file).get_string("type").replace("/", "/msg/")
            name = rosbag1.normalize(header.get_string("topic"))
            topics[header.get_uint32("conn")] = Topic(name, type_name)
            continue
        byte_count = rosbag1.read_uint32(file)
        if record_type == rosbag1.RecordType.CHUNK and header.get_string("compression") == "none":
            continue  # its records follow, even if the recorder never wrote their size
        data = rosbag1.read_bytes(file, byte_count)
        if record_type == rosbag1.RecordType.CHUNK:
            data = rosbag1.decompressors[header.get_string("compression")](data)
            yield from _parse_records(BufferedReader(BytesIO(data)), topics)
        elif record_type == rosbag1.RecordType.MSGDATA:
            yield topics[header.get_uint32("conn")], header.get_time("time"), data
