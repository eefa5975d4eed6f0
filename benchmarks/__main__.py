"""Run every benchmark, or those named: python -m benchmarks [TOPIC...]"""

import importlib
import pkgutil
import sys

from rich.console import Console
from rich.table import Table

import benchmarks
from benchmarks.harness import BenchmarkRow

TOPICS = [
    module.name
    for module in pkgutil.iter_modules(benchmarks.__path__)
    if module.name not in ("__main__", "harness", "scans")
]


def format_row(row: BenchmarkRow) -> list[str]:
    ratio = row.measured / row.baseline if row.baseline else float("nan")
    status = ""
    if row.target is not None:
        status = f"≤ {row.target:.3g} " + ("met" if ratio <= row.target else "MISSED")
    measured, baseline = (f"{value:.4g} {row.unit}" for value in (row.measured, row.baseline))
    return [row.name, measured, row.peer, baseline, f"{ratio:.3g}", status]


def main(topics: list[str]) -> None:
    if unknown := set(topics) - set(TOPICS):
        sys.exit(f"error: no benchmark {', '.join(unknown)}. Choose from: {', '.join(TOPICS)}")
    console = Console(markup=False, width=None if sys.stdout.isatty() else 160)
    for topic in topics:
        table = Table("benchmark", "measured", "peer", "baseline", "ratio", "target", title=topic)
        for row in importlib.import_module(f"benchmarks.{topic}").run():
            table.add_row(*format_row(row))
        console.print(table)


if __name__ == "__main__":
    main(sys.argv[1:] or TOPICS)
