"""Tables and the HTML report of the city protocol."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from isovist_wm_ros.evaluation.city.clips import Clip
from isovist_wm_ros.evaluation.city.forecasts import (
    METHODS,
    HorizonResult,
    forecast_clip,
    select_report_horizon,
)
from isovist_wm_ros.visualization.report import (
    Block,
    Heading,
    ReportImage,
    Table,
    format_estimate,
    format_notes,
    write_page,
)

if TYPE_CHECKING:
    from isovist_wm_ros.model import Forecaster

_METHOD_LABELS = {"model": "model", "reprojection": "reprojection", "copy_last": "copy-last"}
_SCORE_LABELS = {
    "mae": "MAE (m)",
    "rmse": "RMSE (m)",
    "absrel": "AbsRel",
    "false_free": "false free",
    "edge_f1": "edge F1",
    "ssim": "SSIM",
    "wall_flatness": "flat walls",
}
_INTERVAL_LABELS = {
    "coverage": "coverage",
    "width": "width (m)",
    "winkler_ratio": "Winkler over best band",
    "lower_false_free": "lower bound false free",
}
_DEFINITIONS = (
    "Brackets and bands are 95% confidence intervals, bootstrapped over walks. False free is the "
    "fraction of cells forecast more than 1 m too far. Flat walls is the fraction of cells on a "
    "true flat wall that are forecast within 10 cm of the line through their neighbors. Revealed "
    "cells are surfaces onto which no point of the last frame reprojects. A turn is more than 20°."
)


def build_tables(result: dict[str, Any]) -> Iterator[Table]:
    """Yield the tables of the main scores, at the first, fourth and last horizons."""
    reported_steps = 0, 3, len(result["horizons"]) - 1
    horizons = [item for step, item in enumerate(result["horizons"]) if step in reported_steps]
    yield Table(
        f"MAE over {result['walks']} walks",
        ["ahead", "method", "MAE (m)", "over copy-last", "edge F1"],
        [
            [
                _format_distance(horizon),
                label,
                *(format_estimate(horizon[method], name) for name in ("mae", "mae_ratio")),
                horizon[method]["edge_f1"],
            ]
            for horizon in horizons
            for method, label in _METHOD_LABELS.items()
        ],
    )
    yield Table(
        "The 90% interval, on surfaces above the horizon",
        ["ahead", *_INTERVAL_LABELS.values()],
        [
            [
                _format_distance(horizon),
                *(format_estimate(horizon["interval"], name) for name in _INTERVAL_LABELS),
            ]
            for horizon in horizons
        ],
    )
    if len(result["sources"]) > 1:
        yield Table(
            f"MAE (m) by source, {_format_distance(result)} ahead",
            ["source", *_METHOD_LABELS.values()],
            [
                [source_name, *(format_estimate(mae, method) for method in METHODS)]
                for source_name, mae in result["sources"].items()
            ],
        )
    if "memory" in result:
        yield _build_memory_table(result["memory"])
    if "hidden" in result:
        yield _build_occupancy_table(result["hidden"])


def write_report(
    path: Path, result: dict[str, Any], forecaster: Forecaster, walks: Sequence[Sequence[Clip]]
) -> None:
    blocks: list[Block] = [
        _DEFINITIONS,
        *format_notes(result.get("notes", [])),
        *build_tables(result),
    ]
    blocks += [Heading("By horizon"), _plot_score_curves(result)]
    if "hidden" in result:
        blocks.append(_plot_calibration(result["hidden"]["calibration"]))

    blocks.append(Heading("Examples"))
    ranking = np.argsort(result["walk_mae"])
    for label, rank in (("Best", 0), ("Median", len(ranking) // 2), ("Worst", -1)):
        clip, mae = walks[ranking[rank]][0], result["walk_mae"][ranking[rank]]
        example = select_report_horizon(forecast_clip(forecaster, clip))
        caption = f"{label}: {clip.source_name}, {example.distance_m:.3g} m ahead, MAE {mae:.3g} m"
        blocks.append(_plot_example(example, caption))

    blocks.append(Heading("All scores"))
    for title, subset in (("All cells", "all"), ("Revealed cells", "revealed"), ("Turns", "turns")):
        # Only the first four scores are defined on part of an image.
        names = list(_SCORE_LABELS)[: 4 if subset == "revealed" else None]
        rows = [
            [
                _format_distance(horizon),
                label,
                *(format_estimate(horizon.get(subset, horizon)[method], name) for name in names),
            ]
            for horizon in result["horizons"]
            for method, label in _METHOD_LABELS.items()
        ]
        blocks.append(
            Table(title, ["ahead", "method", *(_SCORE_LABELS[name] for name in names)], rows)
        )
    blocks += result.get("attribution", [])
    write_page(path, f"Forecasts in {', '.join(result['sources'])}", blocks)


def _format_distance(horizon: dict[str, Any]) -> str:
    distance = horizon["distance"]
    return f"{distance:.2g} m" if distance < 10 else f"{distance:.0f} m"


def _build_memory_table(memory: dict[str, Any]) -> Table:
    def build_row(label: str, section: str, key: str) -> list[object]:
        scores = memory[section]
        ratio = format_estimate(scores, f"{key}_ratio") if f"{key}_ratio" in scores else None
        return [label, format_estimate(scores, key), ratio]

    return Table(
        f"Memory over {memory['crossings']} crossings, 20 m ahead",
        ["", "value", "over no memory"],
        [
            build_row("MAE (m), no memory", "mae", "wiped"),
            build_row("with the other walk", "mae", "remembered"),
            build_row("its keyframes only", "mae", "keyframes_only"),
            build_row("its latent map only", "mae", "latent_only"),
            build_row("Latent map's fraction of the gain, alone", "latent_share", "alone"),
            build_row("added to the keyframes", "latent_share", "added"),
            build_row("Disagreement (m), no memory", "disagreement", "apart"),
            build_row("each with the other's walk", "disagreement", "shared"),
            build_row("only the second with the first's", "disagreement", "in_turn"),
            build_row("MAE (m) with 1% drift, no memory", "drift", "drift_wiped"),
            build_row("with the drifted walk", "drift", "drift_remembered"),
            build_row("fraction made over 10% worse", "drift", "worse"),
        ],
    )


def _build_occupancy_table(scores: dict[str, Any]) -> Table:
    labels = {
        "auc": "ROC AUC, predicted map",
        "distance_auc": "ROC AUC, distance to observed free space",
        "calibration_error": "expected calibration error",
        "brier": "Brier score",
        "solid_share": "solid fraction",
    }
    rows = [[label, format_estimate(scores, key)] for key, label in labels.items()]
    return Table(f"{scores['cells']:,} never-observed cells within 40 m", ["", "value"], rows)


def _plot_score_curves(result: dict[str, Any]) -> ReportImage:
    from matplotlib.figure import Figure

    horizons = result["horizons"]
    distances = [horizon["distance"] for horizon in horizons]
    panels = [(title, "all", name) for name, title in _SCORE_LABELS.items()]
    panels += [("MAE (m), revealed cells", "revealed", "mae"), ("MAE (m), turns", "turns", "mae")]
    figure = Figure(figsize=(11, 8), layout="constrained")
    for axes, (title, subset, name) in zip(figure.subplots(3, 3).flat, panels, strict=True):
        for method, label in _METHOD_LABELS.items():
            series = [horizon.get(subset, horizon)[method] for horizon in horizons]
            axes.plot(distances, [scores[name] for scores in series], ".-", label=label)
            lower, upper = np.transpose([scores[f"{name}_ci"] for scores in series])
            axes.fill_between(distances, lower, upper, alpha=0.2)
        axes.set(title=title, xlabel="m ahead")
    figure.axes[0].legend()
    return ReportImage.from_figure(figure)


def _plot_calibration(bins: dict[str, list[float]]) -> ReportImage:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4, 4))
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.8")
    axes.plot(bins["predicted"], bins["actual"], "o-")
    axes.set(xlabel="predicted probability", ylabel="solid fraction")
    caption = "Calibration of the predicted map on never-observed cells"
    return ReportImage.from_figure(figure, caption)


def _plot_example(result: HorizonResult, caption: str) -> ReportImage:
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure

    forecast, truth = result.forecasts["model"], result.truth
    depths = {"last observed": result.forecasts["copy_last"], "forecast": forecast, "truth": truth}
    errors = {
        "reprojection error": np.abs(result.forecasts["reprojection"] - truth),
        "forecast error": np.abs(forecast - truth),
        "interval width": result.upper - result.lower,
    }
    figure = Figure(figsize=(11, 4), layout="constrained")
    styles = ((depths, "viridis", 1.0), (errors, "magma", 0.1))
    for row, (images, colormap, minimum) in zip(figure.subplots(2, 3), styles, strict=True):
        for axes, (title, image) in zip(row, images.items(), strict=True):
            artist = axes.imshow(
                np.maximum(image, minimum), colormap, LogNorm(minimum, 100), aspect="auto"
            )
            axes.set(title=title, xticks=[], yticks=[])
        figure.colorbar(artist, ax=row, label="m")
    return ReportImage.from_figure(figure, caption)
