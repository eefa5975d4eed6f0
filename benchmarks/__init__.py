"""Timings beside peers. The tests and the benchmarks share one builder of synthetic bags."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "test" / "support"))
