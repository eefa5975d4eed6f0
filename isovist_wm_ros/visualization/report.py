"""Result formats: terminal tables, self-contained HTML pages and JSON."""

from __future__ import annotations

import base64
import io
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import rich
import rich.console
import rich.progress
import rich.table
from rich.text import Text

from isovist_wm_ros.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 70em; margin: 2em auto;
       padding: 0 1em }
table { border-collapse: collapse; margin: 1.5em 0; font-variant-numeric: tabular-nums }
h1 { overflow-wrap: anywhere }
caption { text-align: left; font-weight: 600 }
th, td { padding: .2em .8em; border-bottom: 1px solid #ddd; text-align: right }
th:first-child, td:first-child { text-align: left }
figure { margin: 1.5em 0 } img { max-width: 100% } figcaption { color: #555 }
"""


@dataclass(frozen=True)
class Heading:
    text: str

    def to_html(self) -> str:
        return f"<h2>{escape(self.text)}</h2>"


@dataclass(frozen=True)
class Table:
    """A table whose cells are text or numbers, formatted by `format_value`."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def to_html(self) -> str:
        def format_row(tag: str, cells: Sequence[object]) -> str:
            elements = (f"<{tag}>{escape(format_value(cell))}</{tag}>" for cell in cells)
            return f"<tr>{''.join(elements)}</tr>"

        rows = [format_row("th", self.header), *(format_row("td", row) for row in self.rows)]
        return f"<table><caption>{escape(self.title)}</caption>{''.join(rows)}</table>"

    def print(self) -> None:
        table = rich.table.Table(title=Text(self.title), title_justify="left")
        for index, name in enumerate(self.header):
            table.add_column(Text(name), justify="right" if index else "left", overflow="fold")
        for row in self.rows:
            table.add_row(*(Text(format_value(cell)) for cell in row))
        rich.print(table)


@dataclass(frozen=True)
class ReportImage:
    data: bytes
    caption: str = ""
    media_type: str = "image/png"

    @classmethod
    def from_figure(cls, figure: Figure, caption: str = "") -> ReportImage:
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=100, bbox_inches="tight")
        return cls(png.getvalue(), caption)

    def to_html(self) -> str:
        url = f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"
        text = escape(self.caption)
        return f'<figure><img src="{url}" alt="{text}"><figcaption>{text}</figcaption></figure>'


Block = str | Heading | Table | ReportImage  # a string is a paragraph
ProgressDisplay = Callable[[Sequence[Any]], Iterable[Any]]  # yields the items; `iter` is silent


def make_progress_bar(description: str) -> ProgressDisplay:
    console = rich.console.Console(stderr=True)
    return lambda items: rich.progress.track(items, description, console=console, transient=True)


@contextmanager
def show_progress(description: str, step_count: int) -> Iterator[Callable[[], None]]:
    """Show a progress bar during the block, and yield the function that advances it by one step."""
    with rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=step_count)
        yield lambda: bar.advance(task)


def format_estimate(scores: Mapping[str, Any], name: str) -> str:
    """Return the score `name` with the confidence interval that is stored under NAME_ci."""
    lower, upper = scores[f"{name}_ci"]
    return f"{format_value(scores[name])} ({format_value(lower)} to {format_value(upper)})"


def format_value(value: object) -> str:
    """Return a float to three significant figures or as an integer, and None or NaN as a dash."""
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return "–"
        return f"{value:,.0f}" if abs(float(value)) >= 99.95 else f"{value:#.3g}"
    return "–" if value is None else str(value)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"note: {note}", flush=True)


def format_notes(notes: Iterable[str]) -> list[str]:
    """Return a report paragraph for each note."""
    return [f"Note: {note}." for note in notes]


def save_figure(figure: Figure, path: Path, command: str) -> None:
    """Write a PNG, JPEG, PDF or SVG file whose metadata identifies it as `command`'s output."""
    tag = f"isovist-wm {command}"
    options: dict[str, Any] = {"metadata": {"Creator": tag}}
    if path.suffix.lower() in (".jpg", ".jpeg"):
        options = {"pil_kwargs": {"comment": tag}}
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, **options)


def write_page(path: str | Path, title: str, blocks: Iterable[Block]) -> None:
    """Write one self-contained HTML file without scripts. All text is escaped."""
    body = "\n".join(
        f"<p>{escape(block)}</p>" if isinstance(block, str) else block.to_html() for block in blocks
    )
    page = (
        f'<!DOCTYPE html>\n<html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>'
        f'<style>{_STYLE}</style>\n<meta name="viewport" content="width=device-width">\n'
        f"<h1>{escape(title)}</h1>\n{body}\n</html>\n"
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")


def write_json(path: str | Path, result: Any) -> None:
    """Write strict JSON: NumPy values become lists and numbers, and NaN and infinity null."""
    text = json.dumps(result, default=lambda value: value.tolist())
    finite_result = json.loads(text, parse_constant=lambda _: None)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(finite_result, indent=2) + "\n", encoding="utf-8")
