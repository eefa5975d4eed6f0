"""Statistics and status of a stream of scans, in the terms of /diagnostics."""

import math
import statistics
import threading
from collections import Counter, deque
from enum import Enum
from typing import NamedTuple

STALL_TIMEOUT_S = 5.0  # a processing step that runs longer is reported as an error
_WINDOW_SIZE = 20  # scans, for the input rate and the processing time


class DiagnosticLevel(Enum):
    """The values are those of diagnostic_msgs/DiagnosticStatus."""

    OK = b"\x00"
    WARN = b"\x01"
    ERROR = b"\x02"
    STALE = b"\x03"


class StreamStatus(NamedTuple):
    level: DiagnosticLevel
    message: str
    values: dict[str, float]


class StreamMonitor:
    """Thread-safe, so that the status is available while the processing thread is blocked."""

    def __init__(self, topic: str, timeout_s: float) -> None:
        self.topic, self.timeout_s = topic, timeout_s
        self.error = ""  # why the latest input produced no output
        self.warning = ""  # a fault that does not stop the output
        self._lock = threading.Lock()
        self._received_count = self._published_count = self._reported_drop_count = 0
        self._drops: Counter[str] = Counter()
        self._arrival_times_s: deque[float] = deque(maxlen=_WINDOW_SIZE)
        self._durations_s: deque[float] = deque(maxlen=_WINDOW_SIZE)

    def record_input(self, arrival_s: float) -> None:
        with self._lock:
            self._received_count += 1
            self._arrival_times_s.append(arrival_s)

    def record_output(self, duration_s: float) -> None:
        with self._lock:
            self._published_count += 1
            self._durations_s.append(duration_s)

    def record_drops(self, reason: str, count: int = 1) -> None:
        with self._lock:
            self._drops[reason] += count

    def get_input_age(self, now_s: float) -> float:
        """Return the seconds since the last input arrived, or +inf before the first."""
        return now_s - self._arrival_times_s[-1] if self._arrival_times_s else math.inf

    def report_status(
        self, now_s: float, step_age_s: float = 0.0, input_error: str = "", input_warning: str = ""
    ) -> StreamStatus:
        """Return the current status. Only the drops since the previous call raise its level.

        `step_age_s` is how long the current processing step has run. `input_error` and
        `input_warning` are faults of the input's publishers.
        """
        with self._lock:
            new_drop_count = self._drops.total() - self._reported_drop_count
            self._reported_drop_count = self._drops.total()
            age_s = self.get_input_age(now_s)
            values = self._compute_values(age_s, step_age_s)
        error, warning = input_error or self.error, self.warning or input_warning
        if step_age_s > STALL_TIMEOUT_S:
            level, message = (
                DiagnosticLevel.ERROR,
                f"stalled: a step has run for {step_age_s:.0f} s",
            )
        elif self.timeout_s < age_s < math.inf:
            level = DiagnosticLevel.STALE
            message = f"stale: nothing on {self.topic} for {age_s:.0f} s"
            message += input_warning and f"; {input_warning}"
        elif error:
            level, message = DiagnosticLevel.ERROR, error
        elif age_s == math.inf:
            level = DiagnosticLevel.WARN
            message = f"waiting for {self.topic}" + (input_warning and f": {input_warning}")
        elif warning:
            level, message = DiagnosticLevel.WARN, warning
        elif new_drop_count:
            level, message = DiagnosticLevel.WARN, f"dropped {new_drop_count} since the last report"
        else:
            level, message = DiagnosticLevel.OK, "running"
        return StreamStatus(level, message, values)

    def _compute_values(self, input_age_s: float, step_age_s: float) -> dict[str, float]:
        times = self._arrival_times_s
        span_s = times[-1] - times[0] if times else 0.0
        return {
            "received": self._received_count,
            "published": self._published_count,
            "dropped": self._drops.total(),
            **{f"dropped: {reason}": count for reason, count in self._drops.items()},
            "input rate [Hz]": round((len(times) - 1) / span_s, 2) if span_s > 0 else 0.0,
            "input age [s]": round(input_age_s, 3),
            "processing [ms]": round(1e3 * statistics.median(self._durations_s or [0.0]), 1),
            "step age [s]": round(step_age_s, 3),
        }
