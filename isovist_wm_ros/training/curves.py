"""Validation curves as a CSV file beside the checkpoint."""

import csv
from pathlib import Path

from isovist_wm_ros.files import write_atomically


def write_curves(checkpoint_path: Path, curves: list[dict[str, float]]) -> None:
    with (
        write_atomically(checkpoint_path.with_name(f"{checkpoint_path.name}.csv")) as path,
        path.open("w", newline="") as file,
    ):
        writer = csv.DictWriter(file, list(curves[0]))
        writer.writeheader()
        writer.writerows(curves)
