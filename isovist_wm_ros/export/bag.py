"""The nodes' outputs as a ROS 2 bag in one MCAP file."""

import json
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import BinaryIO, NamedTuple

from mcap.writer import CompressionType, Writer

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.export import TAG
from isovist_wm_ros.export.threads import WriterThread
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.recordings.messages import load_typestore, make_message, register_package_types
from isovist_wm_ros.runtime.outputs.isovists import IsovistOutputs
from isovist_wm_ros.runtime.outputs.predictor import PredictorOutputs
from isovist_wm_ros.runtime.world_model import WorldModel
from isovist_wm_ros.sensing.message_fields import Fields, make_header, make_transform
from isovist_wm_ros.sensing.messages import SECOND_NS

ISOVIST_FRAME_ID = "isovist"
MAP_PERIOD_NS = SECOND_NS // 2


class _ChannelOutput(NamedTuple):
    publish: Callable[[Callable[[], Fields]], None]


class McapSink:
    """The OutputSink that writes `/tf` and the topics that match one of the shell `patterns`."""

    marker_lifetime_s = 2.0

    def __init__(self, file: BinaryIO, thread: WriterThread, patterns: Sequence[str]) -> None:
        register_package_types()
        self.log_time_ns, self._thread = 0, thread
        self._patterns = ["tf", *(pattern.lstrip("/") for pattern in patterns)]
        self._topics: list[str] = []
        self._schema_ids: dict[str, int] = {}
        self._writer = Writer(file, compression=CompressionType.LZ4)
        self._writer.start(profile="ros2", library=TAG)

    def add_output(
        self, type_name: str, topic: str, *, is_latched: bool = False, is_lazy: bool = True
    ) -> _ChannelOutput:
        self._topics.append(topic)
        if not any(fnmatchcase(topic, pattern) for pattern in self._patterns):
            return _ChannelOutput(lambda build_fields: None)
        type_name = type_name.replace("/", "/msg/")
        if type_name not in self._schema_ids:
            definition, _ = load_typestore().generate_msgdef(type_name, ros_version=2)
            self._schema_ids[type_name] = self._writer.register_schema(
                type_name, "ros2msg", definition.encode()
            )
        metadata = {"offered_qos_profiles": _format_qos(is_latched)}
        channel_id = self._writer.register_channel(
            f"/{topic}", "cdr", self._schema_ids[type_name], metadata
        )
        return _ChannelOutput(partial(self._write_message, channel_id, type_name))

    def check_patterns(self) -> None:
        """Raise InputError if a pattern matches none of the added outputs."""
        for pattern in self._patterns:
            if not any(fnmatchcase(topic, pattern) for topic in self._topics):
                choices = ", ".join(sorted(self._topics))
                raise InputError(f"--only {pattern!r} matches no topic; choose from {choices}")

    def finish(self) -> None:
        self._thread.wait_for_calls()
        self._writer.finish()

    def _write_message(
        self, channel_id: int, type_name: str, build_fields: Callable[[], Fields]
    ) -> None:
        data = load_typestore().serialize_cdr(make_message(type_name, build_fields()), type_name)
        time_ns = self.log_time_ns
        self._thread.enqueue(self._writer.add_message, channel_id, time_ns, data, time_ns)


class BagExport:
    """Runs `world_model` as the nodes do, and writes their outputs with the robot's TF."""

    def __init__(
        self, sink: McapSink, world_model: WorldModel, horizons: Sequence[float], base_frame_id: str
    ) -> None:
        self._sink, self._base_frame_id = sink, base_frame_id
        self._tf = sink.add_output("tf2_msgs/TFMessage", "tf")
        self._isovist_outputs = IsovistOutputs(sink, world_model.forecaster.grid)
        self._predictor_outputs = PredictorOutputs(sink, world_model, horizons)
        self._map_time_ns = -MAP_PERIOD_NS  # of the latest maps
        sink.check_patterns()

    def process_frame(self, frame: IsovistFrame, log_time_ns: int) -> None:
        self._sink.log_time_ns = log_time_ns
        self._tf.publish(partial(self._make_transforms, frame))
        self._isovist_outputs.publish(frame)
        self._predictor_outputs.process_frame(frame, frame.stamp_ns / SECOND_NS)
        if log_time_ns >= self._map_time_ns + MAP_PERIOD_NS:
            self._predictor_outputs.publish_maps()
            self._map_time_ns = log_time_ns

    def finish(self) -> None:
        """Write the maps of the last scan, and the file's index."""
        if self._map_time_ns != self._sink.log_time_ns:
            self._predictor_outputs.publish_maps()
        self._sink.finish()

    def _make_transforms(self, frame: IsovistFrame) -> Fields:
        header = make_header(frame.stamp_ns, frame.world_frame_id)
        poses = {
            ISOVIST_FRAME_ID: frame.world_from_isovist,
            self._base_frame_id: frame.world_from_base,
        }
        poses.pop(frame.world_frame_id, None)  # a stationary sensor's base may be the world frame
        return {"transforms": [make_transform(header, *item) for item in poses.items()]}


def _format_qos(is_latched: bool) -> str:
    """Return a reliable profile as YAML, with the integer policies that every rosbag2 reads."""
    unlimited = {"sec": 0, "nsec": 0}
    profile = {
        "history": 1,
        "depth": 10,
        "reliability": 1,
        "durability": 1 if is_latched else 2,
        "deadline": unlimited,
        "lifespan": unlimited,
        "liveliness": 1,
        "liveliness_lease_duration": unlimited,
        "avoid_ros_namespace_conventions": False,
    }
    return json.dumps([profile])
