"""One pass of the world model over a recording, which writes all requested files."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.export.bag import BagExport, McapSink
from isovist_wm_ros.export.cloud_files import write_cloud
from isovist_wm_ros.export.map_server import write_map_pair
from isovist_wm_ros.export.settings import ExportSettings
from isovist_wm_ros.export.static_points import StaticPoints
from isovist_wm_ros.export.threads import WriterThread, read_ahead
from isovist_wm_ros.files import write_atomically
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.recordings import Recording
from isovist_wm_ros.runtime.whole_map import WholeMap
from isovist_wm_ros.runtime.world_model import WorldModel
from isovist_wm_ros.sensing.messages import SECOND_NS

_UNLIMITED_MEMORY_MB = 1e9  # a map that is exported whole must not drop its oldest tiles
_TIME_JUMP_STEP_NS = SECOND_NS // 10
_MAX_PENDING_MESSAGES, _MAX_PENDING_SCANS = 64, 4


class ExportPaths(NamedTuple):
    bag: Path | None = None
    map_yaml: Path | None = None
    map_image: Path | None = None
    pcd: Path | None = None
    ply: Path | None = None


class ExportResult(NamedTuple):
    scan_count: int
    world_frame_id: str
    notes: list[str]


@dataclass
class _Part:
    """The scans between two odometry resets, whose poses are comparable."""

    world_frame_id: str
    start_s: float
    end_s: float
    whole_map: WholeMap
    points: StaticPoints | None
    scan_count: int = 0


def export_recording(
    recording: Recording,
    forecaster: Forecaster,
    paths: ExportPaths,
    settings: ExportSettings,
    on_scan: Callable[[], object] = lambda: None,
) -> ExportResult:
    """Write each of `paths` that is given. An error during the replay replaces no file."""
    with ExitStack() as stack:
        # The files are replaced in reverse order, so the YAML file follows its image.
        temporary_paths = ExportPaths(
            *(path and stack.enter_context(write_atomically(path)) for path in paths)
        )
        export = stack.enter_context(_Export(recording, forecaster, temporary_paths, settings))
        with read_ahead(recording.read_frames(forecaster.grid)) as frames:
            for time_s, log_time_ns, frame in add_log_times(frames):
                if settings.end is not None and time_s > settings.end:
                    break
                if time_s >= settings.start:
                    export.add_frame(frame, time_s, log_time_ns)
                on_scan()
        return export.finish()


def add_log_times(frames: Iterable[IsovistFrame]) -> Iterator[tuple[float, int, IsovistFrame]]:
    """Yield each frame with its seconds since the first, and a log time that never goes back."""
    first_ns, log_time_ns, offset_ns = None, -1, 0
    for frame in frames:
        if frame.stamp_ns + offset_ns <= log_time_ns:
            offset_ns = log_time_ns + _TIME_JUMP_STEP_NS - frame.stamp_ns
        log_time_ns = frame.stamp_ns + offset_ns
        first_ns = log_time_ns if first_ns is None else first_ns
        yield (log_time_ns - first_ns) / SECOND_NS, log_time_ns, frame


class _Export(ExitStack):
    """The state of one export. As a context, it closes the files that it opened."""

    def __init__(
        self,
        recording: Recording,
        forecaster: Forecaster,
        paths: ExportPaths,
        settings: ExportSettings,
    ) -> None:
        super().__init__()
        self._recording, self._paths, self._settings = recording, paths, settings
        self._cloud_paths = list(filter(None, (paths.pcd, paths.ply)))
        map_settings = settings.map
        if paths.map_yaml:
            map_settings = map_settings.replace(memory_mb=_UNLIMITED_MEMORY_MB)
        self._world_model = WorldModel(forecaster, map_settings)
        self._bag: BagExport | None = None
        if paths.bag:
            file = self.enter_context(paths.bag.open("wb"))
            thread = self.enter_context(WriterThread(_MAX_PENDING_MESSAGES))
            sink = McapSink(file, thread, settings.topic_patterns)
            horizons = sorted(set(settings.horizons))
            self._bag = BagExport(sink, self._world_model, horizons, recording.base_frame_id)
        self._points_thread = self.enter_context(WriterThread(_MAX_PENDING_SCANS))
        self._parts: list[_Part] = []  # the longest finished one, if any, and the current one
        self._part_count = self._scan_count = 0

    def add_frame(self, frame: IsovistFrame, time_s: float, log_time_ns: int) -> None:
        world_model = self._world_model
        if self._bag:
            self._bag.process_frame(frame, log_time_ns)
        else:
            world_model.observe(frame)
            if self._paths.map_yaml:
                world_model.update_map()
        if (
            not self._parts
            or self._parts[-1].whole_map.observed_map is not world_model.observed_map
        ):
            self._start_part(frame, time_s)
        part = self._parts[-1]
        part.whole_map.add_pose(frame.world_from_base)
        if part.points:
            tracks = world_model.forecaster.get_tracks()
            self._points_thread.enqueue(part.points.add_scan, frame, tracks)
        part.end_s, part.scan_count = time_s, part.scan_count + 1
        self._scan_count += 1

    def finish(self) -> ExportResult:
        if not self._parts:
            raise InputError(
                f"no scan lies between --start and --end: the recording lasts "
                f"{self._recording.duration_s:.1f} s"
            )
        self._keep_longest_part()
        (part,), paths, notes = self._parts, self._paths, self._recording.notes
        if self._bag:
            self._bag.finish()
        if paths.map_yaml and paths.map_image:
            write_map_pair(paths.map_yaml, paths.map_image, *part.whole_map.build_grid())
        if points := part.points:
            points.flush()
            for path in self._cloud_paths:
                write_cloud(path, points.read_chunks(), points.point_count, points.max_coordinate_m)
        if self._part_count > 1 and (paths.map_yaml or self._cloud_paths):
            notes.append(
                f"odometry resets split the recording into {self._part_count} parts. The map and "
                f"the points cover the longest, from {part.start_s:.2f} s to {part.end_s:.2f} s; "
                "select another with --start and --end"
            )
        return ExportResult(self._scan_count, part.world_frame_id, notes)

    def _start_part(self, frame: IsovistFrame, time_s: float) -> None:
        self._keep_longest_part()
        world_model, points = self._world_model, None
        if self._cloud_paths:
            file = self.enter_context(TemporaryFile(dir=self._cloud_paths[0].parent))  # noqa: SIM115
            points = StaticPoints(file, world_model.forecaster.grid, self._settings.voxel_size)
        whole_map = WholeMap(world_model.observed_map)
        self._parts.append(_Part(frame.world_frame_id, time_s, time_s, whole_map, points))
        self._part_count += 1

    def _keep_longest_part(self) -> None:
        self._points_thread.wait_for_calls()
        self._parts.sort(key=lambda part: -part.scan_count)
        if len(self._parts) > 1 and (points := self._parts.pop().points):
            points.file.close()
