"""The queues and stamp statistics of one sensor."""

import statistics
from collections import deque
from itertools import pairwise

from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.sensing.clouds import Cloud
from isovist_wm_ros.sensing.messages import SECOND_NS
from isovist_wm_ros.sensing.pose_history import CONFIRMATION_COUNT
from isovist_wm_ros.sensing.pose_resolver import TransformChain
from isovist_wm_ros.sensing.scans import PosedScan, ScanBuilder

_DEFAULT_PERIOD_NS = SECOND_NS // 10
_TIMEOUT_PERIODS = 2.5  # allows for one lost cloud
_MAX_STAMP_LEAD_NS = 2 * SECOND_NS  # the longest pause in the output after an outlying stamp
_MIN_SILENCE_NS = SECOND_NS  # that is reported


class SensorStream:
    """The state of one sensor. A cloud moves from `clouds` to `scans` when its poses are known."""

    def __init__(self, topic: str, frame: str, builder: ScanBuilder) -> None:
        self.name, self.frame = f"{frame!r} on {topic}" if topic else repr(frame), frame
        self.builder = builder
        self.message_count = 0
        self.problem = ""  # why the latest cloud was dropped
        self.chain: TransformChain | None = None  # of the latest scan
        self.clouds: deque[Cloud] = deque()
        self.scans: deque[PosedScan] = deque()
        self.stamps_ns: deque[int] = deque(maxlen=6)  # of the latest admitted clouds, increasing
        self.scan_stamp_ns: int | None = None  # of the latest scan
        self.latest_frame: IsovistFrame | None = None  # the latest that was fused into another

    @property
    def period_ns(self) -> int:
        intervals_ns = [later - earlier for earlier, later in pairwise(self.stamps_ns)]
        return statistics.median_low(intervals_ns or [_DEFAULT_PERIOD_NS])

    @property
    def timeout_ns(self) -> float:
        return _TIMEOUT_PERIODS * self.period_ns

    def describe_fault(self, now_ns: float) -> str:
        """Return what is wrong with the sensor at the stamp `now_ns`, or an empty string."""
        if self.message_count < CONFIRMATION_COUNT:  # a single message with a wrong frame id
            return ""
        fault = self.problem or self.builder.return_filter.warning
        age_ns = 0 if self.scan_stamp_ns is None else now_ns - self.scan_stamp_ns
        if not fault and age_ns > max(_MIN_SILENCE_NS, self.timeout_ns):
            fault = f"no cloud for {age_ns / SECOND_NS:.0f} s"
        return fault and f"sensor {self.name}: {fault}"

    def clear(self) -> int:
        """Forget the timeline, and return the number of clouds and scans that were discarded."""
        discarded_count = len(self.clouds) + len(self.scans)
        for queue in (self.clouds, self.scans, self.stamps_ns):
            queue.clear()
        self.scan_stamp_ns = self.latest_frame = None
        return discarded_count

    def is_latest_stamp_outlier(self, next_stamp_ns: int) -> bool:
        """Return whether `next_stamp_ns` continues the sequence before the latest stamp."""
        *earlier_ns, latest_ns = self.stamps_ns
        if next_stamp_ns >= latest_ns or (earlier_ns and next_stamp_ns <= earlier_ns[-1]):
            return False
        return bool(self.clouds) or latest_ns - next_stamp_ns <= _MAX_STAMP_LEAD_NS

    def has_unconfirmed_gap(self) -> bool:
        """Return whether the only waiting cloud is far ahead of the preceding stamps."""
        if len(self.clouds) != 1 or len(self.stamps_ns) < 3:
            return False
        return self.stamps_ns[-1] - self.stamps_ns[-2] > max(_MAX_STAMP_LEAD_NS, self.timeout_ns)

    def get_wait_ns(self, cloud: Cloud) -> int:
        """Return how long `cloud` has waited, by the second latest stamp, which is no outlier."""
        return self.stamps_ns[-min(len(self.stamps_ns), 2)] - cloud.stamp_ns

    def is_scan_due(self, stamp_ns: int, tolerance_ns: int) -> bool:
        """Return whether the next scan is expected within `tolerance_ns` of `stamp_ns`."""
        if self.scan_stamp_ns is None:
            return False
        return abs(self.scan_stamp_ns + self.period_ns - stamp_ns) <= tolerance_ns < self.period_ns

    def pop_latest_scan(self, max_stamp_ns: int) -> PosedScan | None:
        """Remove the scans up to `max_stamp_ns`, and return the latest of them."""
        scan = None
        while self.scans and self.scans[0].cloud.stamp_ns <= max_stamp_ns:
            scan = self.scans.popleft()
        return scan
