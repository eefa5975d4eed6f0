"""From cloud and pose messages to level isovists. Live nodes and bags use the same pipeline."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

from isovist_wm_ros.errors import PoseError, SensorDataError
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.sensing.clouds import Cloud, decode_cloud
from isovist_wm_ros.sensing.leveling import LevelFrame, LevelFrameEstimator
from isovist_wm_ros.sensing.messages import SECOND_NS, normalize_frame_id
from isovist_wm_ros.sensing.pose_history import CONFIRMATION_COUNT, PoseExpiredError
from isovist_wm_ros.sensing.pose_resolver import PoseResolver, TransformChain
from isovist_wm_ros.sensing.scans import PosedScan, ScanBuilder
from isovist_wm_ros.sensing.settings import ScanSettings
from isovist_wm_ros.sensing.streams import SensorStream
from isovist_wm_ros.sensing.synchronizer import ScanSynchronizer

MAX_SENSOR_COUNT = 32
_OVERRUN = "scans arrive faster than they are processed"


class ScanPipeline:
    """Add messages as they arrive, and poll for frames. Use it from one thread.

    No message makes it raise or block. Each scan of a reference sensor gives one frame, which
    includes the latest scans of the other sensors. A cloud's `label_field` becomes `labels`.
    """

    def __init__(
        self, grid: Grid, settings: ScanSettings | None = None, label_field: str | None = None
    ) -> None:
        self.grid = grid
        self.settings = settings or ScanSettings()
        self.drops: Counter[str] = Counter()  # unusable clouds, by reason
        self.problem = ""  # why there is no output; cleared by the next frame
        self.warning = ""  # the current faults that do not stop the output
        self.warnings: dict[str, str] = {}  # events to log once, by category
        self._label_field = label_field
        self._resolver = PoseResolver(self.settings)
        self._leveling = LevelFrameEstimator()
        self._streams: dict[tuple[str, str], SensorStream] = {}  # by topic and frame id
        self._synchronizer = ScanSynchronizer(self._streams.values(), self.drops)
        self._late_clouds: list[tuple[SensorStream, Cloud]] = []  # outliers, or a new timeline
        self._drops_since_frame: Counter[SensorStream] = Counter()
        self._segment: tuple[str | int, ...] | None = None  # of the latest frame on this timeline
        self._epoch = -1

    @property
    def level_frame(self) -> LevelFrame | None:
        """The world frame of the latest isovist, if the odometry frame is tilted."""
        return self._leveling.level_frame

    def add_tf(self, message: Any, static: bool = False) -> None:
        self._resolver.tf.add_tf(message, static)

    def add_odometry(self, message: Any) -> None:
        self._resolver.add_odometry(message)

    def add_cloud(self, message: Any, topic: str = "") -> None:
        """Queue a PointCloud2. Each combination of `topic` and frame id is one sensor."""
        stream = self._get_stream(topic, normalize_frame_id(message.header.frame_id))
        stream.message_count += 1
        try:
            cloud = decode_cloud(message, self._label_field)
        except SensorDataError as error:
            self._drop(stream, "malformed", str(error))
            return
        if not len(cloud.points):
            self._drop(stream, "empty", "the cloud has no returns; the sensor may be blind")
            return
        if not self.settings.deskew:
            cloud = replace(cloud, times=None)
        elif cloud.time_problem:
            self.warnings.setdefault("point times", cloud.time_problem)
        self._admit_cloud(stream, cloud)

    def poll(self, newest_only: bool = False, *, flush: bool = False) -> IsovistFrame | None:
        """Return the oldest frame that is ready, or the newest. With `flush`, nothing waits."""
        self._follow_time_jump(flush)
        for stream in self._streams.values():
            self._build_scans(stream, flush)
        scan = self._synchronizer.pop_reference_scan(newest_only, flush)
        frame = self._build_frame(scan) if scan else None
        self.warning = "; ".join(self._list_faults())
        return frame

    def restart(self) -> None:
        """Start a new timeline, as when the clock goes back. Static transforms are kept."""
        self._discard_late_clouds()
        self._clear_timeline(-math.inf)
        self._synchronizer.frame_stamp_ns, self._segment = -math.inf, None

    def _get_stream(self, topic: str, frame: str) -> SensorStream:
        streams = self._streams
        if (topic, frame) not in streams:
            if len(streams) == MAX_SENSOR_COUNT:
                evicted = streams.pop(min(streams, key=lambda key: streams[key].message_count))
                self.drops.update(["too many sensors"] * evicted.clear())
            builder = ScanBuilder(self.grid, self.settings, self._resolver)
            streams[topic, frame] = SensorStream(topic, frame, builder)
        return streams[topic, frame]

    def _drop(self, stream: SensorStream, reason: str, problem: str) -> None:
        self.drops[reason] += 1
        self._report_problem(stream, problem)

    def _report_problem(self, stream: SensorStream, problem: str) -> None:
        """Set `problem` of the stream, and of the pipeline unless other sensors provide frames."""
        stream.problem = problem
        self._drops_since_frame[stream] += 1
        if len(self._streams) == 1 or self._drops_since_frame[stream] > CONFIRMATION_COUNT:
            self.problem = problem

    # Stamps

    def _admit_cloud(self, stream: SensorStream, cloud: Cloud) -> None:
        """Queue `cloud` if its stamp increases; otherwise hold it until later clouds explain it."""
        if stream.stamps_ns and cloud.stamp_ns <= stream.stamps_ns[-1]:
            problem = (
                f"a cloud stamped {cloud.stamp_ns / SECOND_NS:.3f} s came after one stamped "
                f"{stream.stamps_ns[-1] / SECOND_NS:.3f} s; stamps must increase"
            )
            if cloud.stamp_ns == stream.stamps_ns[-1]:
                self._drop(stream, "out of order", problem)
                return
            if self._late_clouds or not stream.is_latest_stamp_outlier(cloud.stamp_ns):
                self._late_clouds.append((stream, cloud))
                self._report_problem(stream, problem)
                self._follow_time_jump()
                return
            stream.stamps_ns.pop()
            if stream.clouds:
                stream.clouds.pop()
                self._drop(stream, "out of order", problem)
        self._discard_late_clouds()
        stream.stamps_ns.append(cloud.stamp_ns)
        stream.clouds.append(cloud)
        if len(stream.clouds) > self.settings.queue_size:
            oldest = stream.clouds.popleft()
            result = self._resolve_chain(oldest, oldest.stamp_ns)
            if isinstance(result, PoseError):
                self._drop(stream, "no pose", str(result))
            else:
                self._drop(stream, "overrun", _OVERRUN)

    def _discard_late_clouds(self) -> None:
        self.drops.update(["out of order"] * len(self._late_clouds))
        self._late_clouds = []

    def _follow_time_jump(self, flush: bool = False) -> None:
        """Start a new timeline at the late clouds if enough confirm it, and the poses do too.

        Any sensor's cloud with an increasing stamp discards them, so all sensors have to agree.
        """
        if not self._late_clouds:
            return
        stream = self._late_clouds[-1][0]
        stamps_ns = [cloud.stamp_ns for source, cloud in self._late_clouds if source is stream]
        if len(stamps_ns) < CONFIRMATION_COUNT or not stream.stamps_ns:
            if flush:
                self._discard_late_clouds()
            return
        boundary_ns = (stamps_ns[-1] + stream.stamps_ns[-1]) / 2  # between the two timelines
        histories = stream.chain.histories if stream.chain else ()
        if not (
            all(history.stamps_ns[-1] < boundary_ns for history in histories)
            or stamps_ns[-1] - stamps_ns[0] > self.settings.max_wait * SECOND_NS
            or len(stamps_ns) >= self.settings.queue_size
            or flush
        ):
            return
        late_clouds, self._late_clouds = self._late_clouds, []
        self._clear_timeline(boundary_ns)
        # If no frame has used the later stamps, those were the outliers and the epoch continues.
        if stamps_ns[0] <= self._synchronizer.frame_stamp_ns:
            self.warnings.setdefault("time jump", "time went back, so a new epoch starts")
            self._synchronizer.frame_stamp_ns, self._segment = -math.inf, None
        for source, cloud in late_clouds:
            self._admit_cloud(source, cloud)

    def _clear_timeline(self, min_pose_stamp_ns: float) -> None:
        self._resolver.tf.clear(min_pose_stamp_ns)
        self._resolver.odometry.clear(min_pose_stamp_ns)
        for stream in self._streams.values():
            self.drops.update(["time jump"] * stream.clear())

    # Poses

    def _resolve_chain(self, cloud: Cloud, *stamps_ns: int) -> TransformChain | PoseError:
        """Return the chain of `cloud` if it has poses at all `stamps_ns`, else the error."""
        if self.settings.mount:
            frames = {stream.frame for stream in self._streams.values() if stream.message_count > 1}
            if other_frames := frames - {cloud.frame_id}:
                return PoseError(
                    f"mount describes one sensor, but clouds arrive in {cloud.frame_id!r} and "
                    f"{min(other_frames)!r}; unset it, and publish each mount on /tf_static"
                )
        try:
            chain = self._resolver.resolve_chain(cloud.frame_id)
            for stamp_ns in stamps_ns:
                self._resolver.require(chain, stamp_ns)
        except PoseError as error:
            return error.with_traceback(None)  # the traceback would keep the cloud in a cycle
        return chain

    def _build_scans(self, stream: SensorStream, flush: bool) -> None:
        """Convert clouds to scans. Each waits for the poses of its sweep, but needs only one."""
        while stream.clouds:
            cloud = stream.clouds[0]
            can_wait = not flush and stream.get_wait_ns(cloud) <= self.settings.max_wait * SECOND_NS
            sweep_end_ns = cloud.stamp_ns + round(max(cloud.sweep_s[1], 0) * SECOND_NS)
            result = self._resolve_chain(cloud, cloud.stamp_ns, sweep_end_ns)
            if isinstance(result, PoseError):
                if can_wait and not isinstance(result, PoseExpiredError):
                    return
                result = self._resolve_chain(cloud, cloud.stamp_ns)
            elif can_wait and not result.histories and stream.has_unconfirmed_gap():
                return  # static poses exist at any stamp, so they cannot expose an outlier
            stream.clouds.popleft()
            if isinstance(result, PoseError):
                self._drop(stream, "no pose", str(result))
            else:
                self._enqueue_scan(stream, cloud, result)

    def _enqueue_scan(self, stream: SensorStream, cloud: Cloud, chain: TransformChain) -> None:
        try:
            scan = stream.builder.build_scan(cloud, chain)
        except (PoseError, SensorDataError) as error:
            self._drop(
                stream, "no pose" if isinstance(error, PoseError) else "unusable", str(error)
            )
            return
        if stream.builder.viewpoint not in ("", cloud.frame_id):
            self.warnings.setdefault(
                "viewpoint",
                f"treating the clouds in {cloud.frame_id!r} as scans from "
                f"{stream.builder.viewpoint!r}; if they merge several LiDARs, use each one's topic",
            )
        stream.scans.append(scan)
        stream.problem, stream.chain, stream.scan_stamp_ns = "", chain, cloud.stamp_ns
        if len(stream.scans) > self.settings.queue_size:
            stream.scans.popleft()
            self.drops["overrun"] += 1

    # Frames

    def _build_frame(self, scan: PosedScan) -> IsovistFrame:
        self._update_epoch(scan)
        self.problem = ""
        self._drops_since_frame.clear()
        if self._resolver.tf.rejected_count or self._resolver.odometry.rejected_count:
            self.warnings.setdefault("bad pose", "ignoring poses with NaN or an invalid quaternion")
        return self._synchronizer.build_frame(scan, self.level_frame, self._epoch)

    def _update_epoch(self, scan: PosedScan) -> None:
        """Start a new epoch if the poses of `scan` are not comparable with the previous frame's."""
        chain, is_new_segment = scan.chain, scan.segment != self._segment
        if is_new_segment:
            if self._segment is not None:
                self.warnings.setdefault("pose jump", "the odometry jumped, so a new epoch starts")
            self._segment, self._leveling = scan.segment, LevelFrameEstimator()
        previous_level_frame = self.level_frame
        if chain.histories and self._resolver.is_base_frame(chain.base):
            mounts = self._resolver.tf.lookup_mounts(chain.base)
            self._leveling.update(chain.world, scan.world_from_base, mounts)
        if is_new_segment or self.level_frame is not previous_level_frame:
            self._epoch += 1

    def _list_faults(self) -> list[str]:
        reference = self._synchronizer.reference
        chain = reference.chain if reference else None
        faults = [
            f"conflicting odometry publishers: the poses of {history.child!r} in "
            f"{history.parent!r} alternate between trajectories; publish them from one node only"
            for history in (chain.histories if chain else ())
            if history.has_conflict()
        ]
        for stream in self._streams.values():
            if fault := stream.describe_fault(self._synchronizer.frame_stamp_ns):
                faults.append(fault)
        return faults
