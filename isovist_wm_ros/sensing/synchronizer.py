"""Selection of the scans of several sensors that form one frame."""

import math
from collections import Counter
from collections.abc import Collection

from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.sensing.fusion import fuse_frames
from isovist_wm_ros.sensing.leveling import LevelFrame
from isovist_wm_ros.sensing.messages import SECOND_NS
from isovist_wm_ros.sensing.scans import PosedScan
from isovist_wm_ros.sensing.streams import SensorStream

_REFERENCE_HYSTERESIS = 2  # ratio of return counts
_MAX_SCAN_AGE_NS = SECOND_NS  # of another sensor's scan, relative to the reference scan


class ScanSynchronizer:
    """Each scan of the reference sensor gives one frame, with the others' latest scans.

    `streams` is a live view of the sensors. Discarded reference scans are counted in `drops`.
    """

    def __init__(self, streams: Collection[SensorStream], drops: Counter[str]) -> None:
        self.reference: SensorStream | None = None
        self.frame_stamp_ns = -math.inf  # of the latest frame on this timeline
        self._streams, self._drops = streams, drops
        self._tolerance_ns = 0  # within which two stamps count as simultaneous

    def pop_reference_scan(self, newest_only: bool, flush: bool) -> PosedScan | None:
        """Return the next scan of the reference sensor. The latest waits for simultaneous ones."""
        if not any(stream.scans for stream in self._streams):
            return None
        self.reference = self._select_reference()
        scans, self._tolerance_ns = self.reference.scans, self.reference.period_ns // 4
        while scans and scans[0].cloud.stamp_ns <= self.frame_stamp_ns:
            scans.popleft()
            self._drops["out of order"] += 1
        if not scans:
            return None
        is_waiting = not flush and any(
            stream.is_scan_due(scans[-1].cloud.stamp_ns, self._tolerance_ns)
            for stream in self._streams
        )
        while newest_only and len(scans) > 1 + is_waiting:
            scans.popleft()
            self._drops["overrun"] += 1
        return scans.popleft() if len(scans) > is_waiting else None

    def build_frame(
        self, scan: PosedScan, level_frame: LevelFrame | None, epoch: int
    ) -> IsovistFrame:
        """Return the isovist of the reference `scan`, fused with the other sensors' scans."""
        frame, new_frames, reused_frames = scan.to_frame(level_frame, epoch), [], []
        self.frame_stamp_ns = frame.stamp_ns
        for stream in self._streams:
            if stream is self.reference:
                continue
            other = stream.pop_latest_scan(frame.stamp_ns + self._tolerance_ns)
            if other and other.segment == scan.segment:
                if frame.stamp_ns - other.cloud.stamp_ns <= _MAX_SCAN_AGE_NS:
                    stream.latest_frame = other.to_frame(level_frame, epoch)
                    new_frames.append(stream.latest_frame)
            elif (previous := stream.latest_frame) and previous.epoch == epoch:
                age_ns = frame.stamp_ns - previous.stamp_ns
                if age_ns <= min(stream.timeout_ns, _MAX_SCAN_AGE_NS):
                    reused_frames.append(previous)
        if not (new_frames or reused_frames):
            return frame
        return fuse_frames(scan.converter.grid, frame, new_frames, reused_frames)

    def _select_reference(self) -> SensorStream:
        """Return the live sensor with the most returns, preferring the current reference."""
        stamps_ns = {s: s.scan_stamp_ns for s in self._streams if s.scan_stamp_ns is not None}
        latest_ns = max(stamps_ns.values())
        scores = {
            stream: (stream.builder.return_filter.typical_return_count + 1)
            * (_REFERENCE_HYSTERESIS if stream is self.reference else 1)
            for stream, stamp_ns in stamps_ns.items()
            if latest_ns - stamp_ns <= stream.timeout_ns
            or (stream is self.reference and stream.scans)
        }
        return max(scores, key=scores.__getitem__)
