"""A recording as a stream of messages or isovist frames, with automatic topic selection."""

from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from isovist_wm_ros.errors import FileFormatError, InputError, PoseError, SensorDataError
from isovist_wm_ros.files import expand_user_path
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.recordings.bag.reader import BagReader, has_bag_files
from isovist_wm_ros.recordings.bag.topics import (
    list_cloud_streams,
    rank_odometry_topics,
    select_fused_streams,
    select_tf_topics,
)
from isovist_wm_ros.recordings.messages import (
    CLOUD_TYPE,
    ODOMETRY_TOPIC,
    ODOMETRY_TYPE,
    MessageReader,
    Record,
    Topic,
    make_tf_message,
)
from isovist_wm_ros.recordings.scan_matching import ScanMatcher
from isovist_wm_ros.recordings.sequences.kitti import (
    is_kitti_odometry,
    is_kitti_raw,
    open_kitti_odometry,
    open_kitti_raw,
)
from isovist_wm_ros.recordings.sequences.nuscenes import is_nuscenes, open_nuscenes
from isovist_wm_ros.recordings.sequences.scan_directory import (
    is_scan_directory,
    open_scan_directory,
)
from isovist_wm_ros.sensing.messages import SECOND_NS, normalize_frame_id, to_nanoseconds
from isovist_wm_ros.sensing.pipeline import ScanPipeline
from isovist_wm_ros.sensing.pose_resolver import NoOdometryError, PoseResolver, TransformChain
from isovist_wm_ros.sensing.settings import ScanSettings

_MAX_POSE_DELAY_S = 10.0  # by which poses may have been recorded after their clouds
_QUEUE_SIZE = 200
_MAX_SAME_CLOCK_OFFSET_NS = 3600 * SECOND_NS

# A predicate and a constructor for each format. The first match is used.
_FORMATS: list[tuple[Callable[[Path], bool], Callable[[Path], MessageReader]]] = [
    (has_bag_files, BagReader),
    (is_kitti_odometry, open_kitti_odometry),
    (is_kitti_raw, open_kitti_raw),
    (is_nuscenes, open_nuscenes),
    (is_scan_directory, open_scan_directory),
]

MessageKind = Literal["points", "tf", "tf_static", "odom"]


class BagMessage(NamedTuple):
    kind: MessageKind
    log_time_ns: int  # on the recorder's clock
    message: Any


def is_recording(path: str | Path) -> bool:
    """Return whether `path` is a recording that `Recording` opens."""
    return any(has_format(expand_user_path(path)) for has_format, _ in _FORMATS)


class Recording:
    """A recording: a ROS 1 or ROS 2 bag, a KITTI sequence, a nuScenes scene or scan files.

    `topic` names one cloud topic, or several separated by commas. By default, all LiDARs of one
    robot are fused.
    """

    def __init__(
        self,
        path: str | Path,
        settings: ScanSettings | None = None,
        topic: str | None = None,
        estimate_poses: bool = False,
    ) -> None:
        self.path = expand_user_path(path)
        self.settings = settings or ScanSettings()
        self._notes: list[str] = []
        self._reader = _open_reader(self.path)
        requested_names = (topic or "").replace(",", " ").split()
        odom_frame = normalize_frame_id(self.settings.odom_frame)
        self._streams = list_cloud_streams(self._reader, requested_names, odom_frame)
        self._reference = self._streams[0]

        tf_topics = select_tf_topics(self._reader, self._reference.topic.name)
        static_topics = [topic for topic in tf_topics if _get_kind(topic) == "tf_static"]
        self._static_records = list(self._reader.read_records(static_topics))
        self._motion_topics = [topic for topic in tf_topics if _get_kind(topic) == "tf"]
        self._chain = None if estimate_poses else self._find_transform_chain(odom_frame)
        if self._chain is None:
            self._motion_topics = []
            self._add_note(
                "poses are estimated from the clouds with KISS-ICP, not read from the recording"
            )
        if not requested_names and len(self._streams) > 1:
            self._select_streams()

    @property
    def topic(self) -> str:
        """The selected cloud topics, separated by commas."""
        return ",".join(stream.topic.name for stream in self._streams)

    @property
    def scan_count(self) -> int:
        """The number of clouds of the main sensor."""
        return self._reader.message_counts[self._reference.topic]

    @property
    def base_frame_id(self) -> str:
        """The robot's frame."""
        sensor = self._reference.frame_id
        if self._chain:
            return self._chain.base
        return self._create_resolver().find_base_frame(sensor, sensor)

    @property
    def duration_s(self) -> float:
        """Seconds, on the recorder's clock."""
        return self._reader.duration_ns / SECOND_NS

    @property
    def notes(self) -> list[str]:
        """What was guessed, estimated or skipped so far. Reading can add to it."""
        return self._reader.notes + self._notes

    def read_messages(self) -> Iterator[BagMessage]:
        """Yield a live node's inputs: all static transforms, then the rest in recorded order.

        The clouds are for one topic, on which only the frame tells sensors apart. So each further
        sensor in the same frame gets a child frame at the same pose.
        """
        child_frame_ids: dict[Topic, str] = {}
        for index, stream in enumerate(self._streams):
            if stream.frame_id in (other.frame_id for other in self._streams[:index]):
                child_id = child_frame_ids[stream.topic] = f"{stream.frame_id}_copy{index}"
                tf = make_tf_message(stream.frame_id, child_id, np.eye(4))
                yield BagMessage("tf_static", self._reference.first_log_time_ns, tf)
        for topic, log_time_ns, message in self._read_records():
            if topic in child_frame_ids:
                message.header.frame_id = child_frame_ids[topic]
            yield BagMessage(_get_kind(topic), log_time_ns, message)

    def read_frames(
        self, grid: Grid, label_field: str | None = None
    ) -> Generator[IsovistFrame, None, None]:
        """Yield every usable scan as an isovist on `grid`, paired with its pose by header stamp.

        Several sensors are fused into one frame. `label_field` names the point field that becomes
        the frames' `labels`.
        """
        settings = self.settings.replace(max_wait=_MAX_POSE_DELAY_S, queue_size=_QUEUE_SIZE)
        pipeline = ScanPipeline(grid, settings, label_field=label_field)
        frame = None
        try:
            for frame in self._run_pipeline(pipeline):
                yield frame
        finally:  # also if the caller stops early
            self._add_pipeline_notes(pipeline)
        if frame is None:
            causes = "; ".join([pipeline.problem, *self._reader.notes])
            raise SensorDataError(f"no scan on {self.topic} can be used: {causes}")

    def summarize(self) -> dict[str, Any]:
        """Return the selected topics and frames, the size and the notes, for display."""
        frames, pose_source = ", ".join(stream.frame_id for stream in self._streams), "KISS-ICP"
        if self._chain:
            frames += f" on {self._chain.base} in {self._chain.world}"
            pose_topics = self._motion_topics or {record.topic for record in self._static_records}
            pose_source = ", ".join(topic.name for topic in pose_topics)
        cloud = self._reference.first_cloud
        return {
            "path": str(self.path),
            "topic": self.topic,
            "scans": self.scan_count,
            "seconds": round(self.duration_s, 2),
            "points in the first scan": cloud.height * cloud.width,
            "fields": " ".join(field.name for field in cloud.fields),
            "frames": frames,
            "poses": pose_source,
            "notes": self.notes,
        }

    def _add_note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)

    def _add_pipeline_notes(self, pipeline: ScanPipeline) -> None:
        for warning in pipeline.warnings.values():
            self._add_note(warning)
        cloud_count = sum(self._reader.message_counts[stream.topic] for stream in self._streams)
        for reason, count in pipeline.drops.items():
            self._add_note(f"skipped {count} of {cloud_count} scans: {reason}")

    def _read_records(self) -> Iterator[Record]:
        matcher = None if self._chain else ScanMatcher(self._get_mount(), self.settings.min_range)
        static_records = list(self._static_records)
        cloud_topics = [stream.topic for stream in self._streams]
        for record in self._reader.read_records(cloud_topics + self._motion_topics):
            while static_records:
                yield static_records.pop(0)._replace(log_time_ns=record.log_time_ns)
            if matcher and record.topic == self._reference.topic:
                for odometry in matcher.register_cloud(record.message):
                    yield Record(ODOMETRY_TOPIC, record.log_time_ns, odometry)
            yield record

    def _run_pipeline(self, pipeline: ScanPipeline) -> Iterator[IsovistFrame]:
        for topic, _, message in self._read_records():
            kind = _get_kind(topic)
            if kind == "points":
                pipeline.add_cloud(message, topic.name)
            elif kind == "odom":
                pipeline.add_odometry(message)
            else:
                pipeline.add_tf(message, static=kind == "tf_static")
            yield from iter(pipeline.poll, None)
        while frame := pipeline.poll(flush=True):
            yield frame

    def _select_streams(self) -> None:
        """Keep the streams to fuse, and name the others in a note."""
        all_streams, resolver = self._streams, self._create_resolver()
        self._streams = [self._reference]
        if not self.settings.mount:  # which describes one sensor
            self._streams = select_fused_streams(all_streams, resolver.tf, self.settings.base_frame)
        if names := [stream.topic.name for stream in all_streams if stream not in self._streams]:
            self._add_note(f"reading {self.topic}; choose others with --topic: {', '.join(names)}")

    def _create_resolver(self) -> PoseResolver:
        """Return a PoseResolver that holds the static transforms."""
        resolver = PoseResolver(self.settings)
        for record in self._static_records:
            resolver.tf.add_tf(record.message, static=True)
        return resolver

    def _add_odometry_topic(self, resolver: PoseResolver, odom_frame: str) -> None:
        """Select the best odometry topic that shares a frame or a clock with the clouds, if any.

        Its first message is added to `resolver`: it may start later than TF and take precedence.
        """
        reference = self._reference
        connected_frames = resolver.tf.list_connected_frames(reference.frame_id)
        cloud_stamp_ns = to_nanoseconds(reference.first_cloud.header.stamp)
        for topic, odometry in rank_odometry_topics(self._reader, reference.topic.name, odom_frame):
            odometry_stamp_ns = to_nanoseconds(odometry.header.stamp)
            if (
                abs(odometry_stamp_ns - cloud_stamp_ns) < _MAX_SAME_CLOCK_OFFSET_NS
                or normalize_frame_id(odometry.child_frame_id) in connected_frames
            ):
                self._motion_topics.append(topic)
                resolver.add_odometry(odometry)
                return
            self._add_note(
                f"ignoring {topic.name}: no transform links it to {reference.frame_id!r}, and "
                f"it starts at {odometry_stamp_ns / SECOND_NS:.0f} s while the clouds start at "
                f"{cloud_stamp_ns / SECOND_NS:.0f} s"
            )

    def _find_transform_chain(self, odom_frame: str) -> TransformChain | None:
        """Read poses until they link the sensor to a fixed frame. Return None without odometry."""
        resolver = self._create_resolver()
        self._add_odometry_topic(resolver, odom_frame)
        records = self._reader.read_records(self._motion_topics)
        while True:
            try:
                return resolver.resolve_chain(self._reference.frame_id)
            except PoseError as error:
                if (record := next(records, None)) is None:
                    if isinstance(error, NoOdometryError) and not odom_frame:
                        return None
                    raise PoseError("; ".join([f"{self.path}: {error}", *self.notes])) from None
            if _get_kind(record.topic) == "odom":
                resolver.add_odometry(record.message)
            else:
                resolver.tf.add_tf(record.message)

    def _get_mount(self) -> Pose:
        """Return `base_from_sensor`, with which estimated odometry starts level."""
        resolver, sensor = self._create_resolver(), self._reference.frame_id
        return resolver.tf.lookup(resolver.find_base_frame(sensor, sensor), sensor)


def _open_reader(path: Path) -> MessageReader:
    for has_format, open_reader in _FORMATS:
        if has_format(path):
            return open_reader(path)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    raise FileFormatError(
        f"{path} is not a bag (a directory, or a .mcap, .db3 or .bag file), a KITTI sequence, "
        "a nuScenes directory or a directory of numbered .pcd, .ply or .bin scans"
    )


def _get_kind(topic: Topic) -> MessageKind:
    if topic.type_name == CLOUD_TYPE:
        return "points"
    if topic.type_name == ODOMETRY_TYPE:
        return "odom"
    return "tf_static" if topic.name.endswith("tf_static") else "tf"
