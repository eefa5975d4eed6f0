"""Tables and the HTML report of the protocols for recordings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from isovist_wm_ros.evaluation.lidar import occupancy_4d
from isovist_wm_ros.evaluation.lidar.labels import MAX_OBJECT_RANGE_M
from isovist_wm_ros.evaluation.lidar.moving import MOVING_METHODS
from isovist_wm_ros.evaluation.lidar.replay import (
    CHAMFER_DEFINITION,
    CHAMFER_PERIOD,
    METHODS,
    WARM_UP_SCAN_COUNT,
)
from isovist_wm_ros.evaluation.lidar.scores import (
    MAX_CHAMFER_POINTS,
    MAX_RANGE_M,
    MIN_RANGE_M,
    NO_RETURN_RANGE_M,
)
from isovist_wm_ros.evaluation.metrics import FALSE_FREE_MARGIN_M
from isovist_wm_ros.visualization.report import (
    Block,
    Heading,
    Table,
    format_estimate,
    format_notes,
    print_notes,
    write_page,
)

_PROTOCOL_PARAGRAPHS = (
    "Given the true future pose, each method is evaluated along every ray of the recorded future "
    f"scan that returned between {MIN_RANGE_M:g} m and {MAX_RANGE_M:g} m. A forecast of no return "
    f"counts as {NO_RETURN_RANGE_M:g} m. Scores are means over scans. The pooled baseline aligns "
    "the last five scans at full resolution and takes the point nearest in angle. Chamfer "
    f"distance is {CHAMFER_DEFINITION}, on every {CHAMFER_PERIOD}th scan, from at most "
    f"{MAX_CHAMFER_POINTS:,} points of each cloud.",
    f"Scores on moving objects are means over the rays that end on one within "
    f"{MAX_OBJECT_RANGE_M:g} m, after the first {WARM_UP_SCAN_COUNT} scans. A miss is a forecast "
    f"more than {FALSE_FREE_MARGIN_M:g} m beyond the true range. The static baseline is the model "
    "without timestamps; the constant-velocity baseline adds each track's extrapolated points.",
    "Brackets hold 95% confidence intervals, from resampling ten segments of the recording.",
)
_4D_OCCUPANCY_PARAGRAPHS = (
    "The protocol of Khurana et al., CVPR 2023. The model observes only each sample's input scans, "
    "and scores are means over the output scans up to the horizon. L1 and AbsRel clamp rays to a "
    "volume of ±70 m by ±70 m by ±4.5 m. Ray tracing is the authors' baseline. The scores are "
    "comparable with published ones only on the same test split.",
    _PROTOCOL_PARAGRAPHS[-1],
)
_LABEL_DESCRIPTIONS = {"field": "labeled in the recording", "automatic": "automatically labeled"}


def print_scores(result: dict[str, Any]) -> None:
    for table in _build_tables(result):
        table.print()
    print_notes(_list_notes(result))


def write_report(result: dict[str, Any], path: str | Path, figures: Sequence[Block] = ()) -> None:
    blocks: list[Block] = [*format_notes(_list_notes(result))]
    if figures:  # they follow the main horizon's table, so that they start on the first screen
        blocks += [_build_horizon_table(result), *figures, Heading("All scores")]
    blocks += _build_tables(result)
    is_4d_occupancy = result["protocol"] == "4d-occ"
    blocks += [
        Heading("Method"),
        *(_4D_OCCUPANCY_PARAGRAPHS if is_4d_occupancy else _PROTOCOL_PARAGRAPHS),
    ]
    for bag in _list_bags(result):
        properties = [(name, value) for name, value in bag.items() if name != "notes"]
        blocks.append(Table("Recording", ("", "value"), properties))
    names = ", ".join(Path(bag["path"]).name for bag in _list_bags(result))
    write_page(path, f"Forecasts on {names}", blocks)


def _list_bags(result: dict[str, Any]) -> list[dict[str, Any]]:
    return result.get("bags") or [result["bag"]]


def _list_notes(result: dict[str, Any]) -> list[str]:
    bags = _list_bags(result)
    return [
        f"{bag['path']}: {note}" if len(bags) > 1 else note for bag in bags for note in bag["notes"]
    ]


def _build_4d_occupancy_table(scores: dict[str, Any]) -> Table:
    rows = [
        (
            method.replace("_", " "),
            format_estimate(scores[method], "mae"),
            *(scores[method][name] for name in occupancy_4d.SCORE_NAMES[1:]),
        )
        for method in occupancy_4d.METHODS
    ]
    title = f"4D-Occ protocol, up to {scores['seconds']:g} s ahead, {scores['frames']} scans"
    return Table(title, ("", "L1 (m)", "AbsRel", "Chamfer inside (m²)", "Chamfer (m²)"), rows)


def _build_tables(result: dict[str, Any]) -> list[Table]:
    horizons = sorted(result["horizons"], key=lambda scores: scores["seconds"])
    if result["protocol"] == "4d-occ":
        return [_build_4d_occupancy_table(scores) for scores in horizons]
    tables = [_build_horizon_table(scores) for scores in horizons]
    intervals = [
        (
            f"{scores['seconds']:g} s",
            format_estimate(scores["model"], "coverage"),
            scores["model"]["width"],
        )
        for scores in horizons
    ]
    tables.append(Table("The model's 90% interval", ("ahead", "coverage", "width (m)"), intervals))
    for scores in horizons:
        if scores["moving"]:
            tables.append(_build_moving_table(scores, _LABEL_DESCRIPTIONS[result["moving_labels"]]))
    if result["tracks"]:
        tables.append(_build_track_table(result["tracks"]))
    return tables


def _build_horizon_table(scores: dict[str, Any]) -> Table:
    return Table(
        f"{scores['seconds']:g} s ahead, {scores['frames']} scans",
        ("", "L1 (m)", "L1 / pooled", "AbsRel", "Chamfer (m²)"),
        [_build_row(method, scores[method]) for method in METHODS],
    )


def _build_moving_table(scores: dict[str, Any], labels: str) -> Table:
    moving = scores["moving"]
    rows = [
        (
            method.replace("_", " "),
            format_estimate(moving[method], "miss_rate"),
            moving[method]["mae"],
            moving[method].get("coverage"),
        )
        for method in MOVING_METHODS
        if method in moving
    ]
    title = f"Moving objects, {scores['seconds']:g} s ahead: {moving['rays']:,} rays, {labels}"
    return Table(title, ("", "miss rate", "L1 (m)", "90% interval coverage"), rows)


def _build_track_table(scores: dict[str, Any]) -> Table:
    rows = [
        ("detection recall", format_estimate(scores, "recall")),
        ("false tracks per minute", scores["false_tracks_per_minute"]),
        ("velocity error (m/s)", format_estimate(scores, "velocity_error")),
    ]
    return Table(
        f"{scores['tracks']:,} tracks, {scores['boxes']:,} moving boxes", ("", "value"), rows
    )


def _build_row(method: str, scores: dict[str, Any]) -> tuple[object, ...]:
    relative = None if method == "pooled" else format_estimate(scores, "over_pooled")
    return method.replace("_", " "), scores["mae"], relative, scores["absrel"], scores["chamfer"]
