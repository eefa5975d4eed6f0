"""The result row and the interleaved timer that all benchmarks use."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"


@dataclass(frozen=True)
class BenchmarkRow:
    """A measurement beside a peer's from the same run. `target` limits measured / baseline."""

    name: str
    measured: float
    peer: str
    baseline: float
    unit: str = "ms"
    target: float | None = None


def measure_median_ms(*functions: Callable[[], object], repeats: int = 20) -> list[float]:
    """Return each function's median time after a warm-up. Calls alternate, to equalize noise."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(repeats + 1):
        for function, samples in zip(functions, times, strict=True):
            start = time.perf_counter()
            function()
            samples.append(1e3 * (time.perf_counter() - start))
    return [statistics.median(samples[1:]) for samples in times]
