"""The table and the HTML report of the probe."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from sklearn.manifold import TSNE

from isovist_wm_ros.evaluation.probe.experiment import ProbeResults
from isovist_wm_ros.evaluation.probe.linear import standardize_features
from isovist_wm_ros.evaluation.probe.walks import ProbeDataset, get_world_name
from isovist_wm_ros.visualization.report import ReportImage, Table, format_estimate, write_page

_LABELS = {
    "global_statistics": "global statistics",
    "pooled_pixels": "pooled pixels",
    "frame_features": "encoder features",
    "untrained": "untrained network",
    "shuffled": "shuffled frame order",
    "permuted": "permuted labels",
    "one_height": "all buildings at one height",
    "equal_streets": "equal street types",
}
_GROUP_PREFIXES = {
    "baselines": "one frame:",
    "over_history": "mean of the history:",
    "controls": "latent,",
}
_MAX_MAP_COUNT = 24


def build_table(scores: dict[str, Any]) -> Table:
    trials = [("temporal latent", scores["latent"])]
    for group, prefix in _GROUP_PREFIXES.items():
        trials += [(f"{prefix} {_LABELS[name]}", trial) for name, trial in scores[group].items()]
    for name in ("one_height", "equal_streets"):
        control = scores[name] or {}
        trials.append((f"{_LABELS[name]}: latent", control.get("latent")))
        trials.append((f"{_LABELS[name]}: best single frame", control.get("single_frame")))
    rows = [
        (label, format_estimate(trial, "accuracy") if trial else "not applicable")
        for label, trial in trials
    ]
    rows.append(("latent's errors over the best single frame's", format_estimate(scores, "errors")))
    title = f"{scores['walks_per_city']} walks per city; chance level is {scores['chance']:.3g}"
    return Table(title, ("features", "accuracy (95% interval)"), rows)


def write_report(
    path: Path, dataset: ProbeDataset, latents: np.ndarray, results: ProbeResults, footer: list[str]
) -> None:
    """Write the report for (N, dimensions) `latents`. `footer` holds its last paragraphs."""
    scores, latents = results.scores, standardize_features(latents)
    separations = ", ".join(map("{} {:g} m".format, dataset.city_names, dataset.separations_m))
    with rc_context({"text.parse_math": False}):  # a city name may contain a dollar sign
        images = [
            _plot_confusion_matrix(dataset.city_names, scores["confusion"]),
            _plot_accuracy_by_distance(scores),
            _plot_embedding(dataset, latents),
            _plot_dendrogram(dataset, latents),
            _plot_walk_maps(dataset, results.probabilities),
        ]
    method = (
        "Every row is the same logistic regression, with balanced classes and a penalty chosen on "
        "training districts. Each district is tested once, and intervals resample districts. "
        f"The minimum distance between training and test walks is: {separations}."
    )
    write_page(path, "The cross-city signature", [method, build_table(scores), *images, *footer])


def _plot_confusion_matrix(city_names: list[str], counts: np.ndarray) -> ReportImage:
    figure = Figure((2 + 0.6 * len(city_names),) * 2)
    axes, fractions = figure.subplots(), counts / counts.sum(axis=1, keepdims=True)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    for (row, col), fraction in np.ndenumerate(fractions):
        color = "white" if fraction > 0.5 else "black"
        axes.text(col, row, f"{fraction:.0%}", ha="center", va="center", color=color)
    axes.set_xticks(range(len(city_names)), city_names, rotation=45, ha="right")
    axes.set_yticks(range(len(city_names)), city_names)
    axes.set(xlabel="predicted city", ylabel="true city")
    return ReportImage.from_figure(figure, "Confusion matrix of the probe on the latent.")


def _plot_accuracy_by_distance(scores: dict[str, Any]) -> ReportImage:
    figure, rows = Figure((6, 3.5)), scores["by_distance"]
    axes, distances = figure.subplots(), [row["distance"] for row in rows]
    axes.plot(distances, [row["accuracy"] for row in rows], "o-", label="temporal latent")
    axes.fill_between(distances, *np.transpose([row["accuracy_ci"] for row in rows]), alpha=0.2)
    axes.axhline(scores["single_frame"]["accuracy"], color="C1", label="best single frame")
    axes.axhline(scores["chance"], color="gray", linestyle=":", label="chance level")
    axes.set(xlabel="distance walked (m)", ylabel="accuracy")
    axes.legend()
    return ReportImage.from_figure(figure, "Accuracy against the distance walked.")


def _plot_embedding(dataset: ProbeDataset, latents: np.ndarray) -> ReportImage:
    x, y = TSNE(perplexity=min(30, len(latents) / 4), random_state=0).fit_transform(latents).T
    figure = Figure((7, 6))
    axes = figure.subplots()
    masks = [dataset.labels == label for label in range(len(dataset.city_names))]
    artists = [axes.scatter(x[mask], y[mask], s=8) for mask in masks]
    axes.legend(artists, dataset.city_names, markerscale=2, loc="upper left", bbox_to_anchor=(1, 1))
    axes.set(xticks=[], yticks=[])
    return ReportImage.from_figure(figure, "Unsupervised t-SNE embedding of each walk's latent.")


def _plot_dendrogram(dataset: ProbeDataset, latents: np.ndarray) -> ReportImage:
    names = dataset.city_names
    means = [latents[dataset.labels == label].mean(axis=0) for label in range(len(names))]
    figure = Figure((6, 1 + 0.35 * len(means)))
    linkage = hierarchy.linkage(means, "average")
    hierarchy.dendrogram(linkage, labels=names, orientation="right", ax=figure.subplots())
    return ReportImage.from_figure(figure, "Hierarchical clustering of the cities' mean latents.")


def _plot_walk_maps(dataset: ProbeDataset, probabilities: np.ndarray) -> ReportImage:
    clip_indices: dict[tuple[int, str], list[int]] = {}
    for index, (label, clip) in enumerate(zip(dataset.labels, dataset.clips, strict=True)):
        clip_indices.setdefault((label, get_world_name(clip)), []).append(index)
    panels = sorted(sorted(clip_indices, key=lambda key: -len(clip_indices[key]))[:_MAX_MAP_COUNT])
    column_count = min(len(panels), 3)
    row_count = math.ceil(len(panels) / column_count)
    figure = Figure((4.2 * column_count, 4 * row_count), layout="constrained")
    for panel_index, (label, world_name) in enumerate(panels, 1):
        axes = figure.add_subplot(row_count, column_count, panel_index)
        indices = clip_indices[label, world_name]
        paths = [dataset.clips[index].poses[:, :2, 3] for index in indices]
        lines = LineCollection(
            paths, array=probabilities[indices, label], cmap="viridis", clim=(0, 1)
        )
        axes.add_collection(lines)
        axes.autoscale()
        axes.set(title=f"{dataset.city_names[label]}: {world_name}", aspect="equal", xlabel="m")
    figure.colorbar(lines, ax=figure.axes, shrink=0.6, label="probability of the true city")
    caption = "The walks of each scene. Dark walks have the lowest probability of their true city."
    return ReportImage.from_figure(figure, caption)
