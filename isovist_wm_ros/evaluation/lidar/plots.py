"""The figures of a recording's report, and the data for them that a replay collects."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from isovist_wm_ros.evaluation.bootstrap import divide_or_nan
from isovist_wm_ros.evaluation.lidar.scores import (
    MAX_RANGE_M,
    MIN_RANGE_M,
    NO_RETURN_RANGE_M,
    ScoredRays,
)
from isovist_wm_ros.isovist.frames import Forecast
from isovist_wm_ros.mapping import FREE, UNKNOWN
from isovist_wm_ros.runtime.whole_map import WholeMap
from isovist_wm_ros.runtime.world_model import WorldModel
from isovist_wm_ros.sensing.messages import SECOND_NS
from isovist_wm_ros.visualization.report import Block, Heading, ReportImage

_RANGE_EDGES_M = np.geomspace(MIN_RANGE_M, MAX_RANGE_M, 9)
_WIDTH_EDGES_M = np.geomspace(0.01, NO_RETURN_RANGE_M, 9)
_MIN_BIN_RAYS = 100
_MAX_EXAMPLE_COUNT = 64  # candidates for the median, which bounds their memory
_EXAMPLE_COLUMN_COUNT = 256  # coarser than the grid, so that sparse scans leave few holes
_MAX_BEAM_GAP_ROWS = 3
_MAP_SIZE_PIXELS = 1000


class _Example(NamedTuple):
    mae: float
    time_s: float  # of the target scan, after the recording's first
    images: np.ndarray  # (3, rows, cols) true range, forecast and interval width; NaN without a ray


@dataclass
class _Epoch:
    """The map and the paths of one continuous world frame."""

    whole_map: WholeMap
    trajectory: list[np.ndarray] = field(default_factory=list)
    track_paths: dict[int, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))


class ReplayPlots:
    """Collects the scans and the first horizon's forecasts of a replay, and plots them."""

    def __init__(self) -> None:
        self._start_ns: int | None = None
        self._epoch: _Epoch | None = None  # the latest
        self._range_sums: dict[str, np.ndarray] = defaultdict(
            lambda: np.zeros(len(_RANGE_EDGES_M) - 1)
        )
        self._width_sums = np.zeros((3, len(_WIDTH_EDGES_M) - 1))  # rays, below and above
        self._maes: list[float] = []
        self._extremes: dict[str, _Example] = {}
        self._examples: list[_Example] = []  # of every `_example_stride`th forecast
        self._example_stride = 1

    def add_scan(self, world_model: WorldModel) -> None:
        """Map the frame that `world_model` has just observed, and record its pose and tracks."""
        world_model.update_map()
        frame = world_model.get_frame()
        if self._start_ns is None:
            self._start_ns = frame.stamp_ns
        if not self._epoch or self._epoch.whole_map.observed_map is not world_model.observed_map:
            self._epoch = _Epoch(WholeMap(world_model.observed_map))
        self._epoch.whole_map.add_pose(frame.world_from_base)
        self._epoch.trajectory.append(frame.world_from_base[:2, 3])
        for track in world_model.forecaster.get_tracks():
            self._epoch.track_paths[track.id].append(track.position[:2].copy())

    def add_forecast(
        self, stamp_ns: int, rays: ScoredRays, forecast: Forecast, ranges: Mapping[str, np.ndarray]
    ) -> None:
        """Add the model's (N,) `forecast` and each method's `ranges` along one scan's `rays`."""
        bins, bin_count = np.digitize(rays.ranges, _RANGE_EDGES_M[1:-1]), len(_RANGE_EDGES_M) - 1
        self._range_sums["rays"] += np.bincount(bins, minlength=bin_count)
        for method, values in ranges.items():
            self._range_sums[method] += np.bincount(bins, np.abs(values - rays.ranges), bin_count)
        depth, lower, upper = np.minimum(forecast, NO_RETURN_RANGE_M)
        bins = np.digitize(upper - lower, _WIDTH_EDGES_M[1:-1])
        for sums, weights in zip(
            self._width_sums, (None, rays.ranges < lower, rays.ranges > upper), strict=True
        ):
            sums += np.bincount(bins, weights, len(sums))

        time_s = (stamp_ns - (self._start_ns or 0)) / SECOND_NS
        images = _rasterize_rays(rays, np.stack([rays.ranges, depth, upper - lower]))
        example = _Example(rays.score_ranges(depth)["mae"], time_s, images)
        for label, select in (("Best", min), ("Worst", max)):
            previous = self._extremes.get(label, example)
            self._extremes[label] = select(previous, example, key=lambda item: item.mae)
        if len(self._maes) % self._example_stride == 0:
            self._examples.append(example)
        if len(self._examples) > _MAX_EXAMPLE_COUNT:
            self._examples, self._example_stride = self._examples[::2], 2 * self._example_stride
        self._maes.append(example.mae)

    def plot_figures(self, result: dict[str, Any]) -> list[Block]:
        """Return the report's figures, given the `result` of the replay."""
        assert self._epoch is not None
        median_mae = np.median(self._maes)
        median = min(self._examples, key=lambda example: abs(example.mae - median_mae))
        examples = {
            "Best": self._extremes["Best"],
            "Median": median,
            "Worst": self._extremes["Worst"],
        }
        return [
            Heading("Errors and calibration"),
            self._plot_errors(result),
            Heading(f"Forecasts {result['seconds']:g} s ahead"),
            *(_plot_example(label, example) for label, example in examples.items()),
            Heading("Map"),
            _plot_map(self._epoch),
        ]

    def _plot_errors(self, result: dict[str, Any]) -> ReportImage:
        figure = Figure((12, 4), layout="constrained")
        by_horizon, by_range, calibration = figure.subplots(1, 3)
        horizons = sorted(result["horizons"], key=lambda scores: scores["seconds"])
        seconds = [scores["seconds"] for scores in horizons]
        for method in (name for name in self._range_sums if name != "rays"):
            maes = [scores[method]["mae"] for scores in horizons]
            by_horizon.plot(seconds, maes, "o-", label=method.replace("_", " "))
            means = _divide_bins(self._range_sums[method], self._range_sums["rays"])
            by_range.plot(_get_bin_centers(_RANGE_EDGES_M), means, "o-")
        by_horizon.set(xlabel="horizon (s)", ylabel="L1 (m)", yscale="log")
        by_range.set(xlabel="true range (m)", ylabel="L1 (m)", yscale="log")
        ray_counts, *violation_counts = self._width_sums
        for counts, label, color in zip(
            violation_counts, ("below lower bound", "above upper bound"), "kc", strict=True
        ):
            percentages = 100 * _divide_bins(counts, ray_counts)
            calibration.plot(
                _get_bin_centers(_WIDTH_EDGES_M), percentages, f"{color}o-", label=label
            )
        calibration.axhline(5, color="gray", linestyle=":", label="nominal")
        calibration.set(xlabel="interval width (m)", ylabel="true ranges (%)", xscale="log", ylim=0)
        for axes in by_horizon, calibration:
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        for axis in by_horizon.yaxis, by_range.yaxis, calibration.xaxis:
            _set_decimal_ticks(axis)
        caption = (
            f"Error by horizon, and at {result['seconds']:g} s the error by range and the 90% "
            "interval's calibration: 5% of the true ranges should lie beyond each bound."
        )
        return ReportImage.from_figure(figure, caption)


def _set_decimal_ticks(axis: Axis) -> None:
    """Label a logarithmic axis with 0.1, 0.2, 0.5, 1 and so on."""
    axis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=20))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def _get_bin_centers(edges: np.ndarray) -> np.ndarray:
    return np.sqrt(edges[:-1] * edges[1:])


def _divide_bins(sums: np.ndarray, ray_counts: np.ndarray) -> np.ndarray:
    """Return the mean of each bin, or NaN if it has too few rays."""
    return divide_or_nan(sums, np.where(ray_counts >= _MIN_BIN_RAYS, ray_counts, 0))


def _rasterize_rays(rays: ScoredRays, values: np.ndarray) -> np.ndarray:
    """Return (C, rows, cols) float16 images of (C, N) `values`, with one ray in each cell."""
    rows, cols = np.divmod(rays.cells, rays.grid.cols)
    column_count = min(_EXAMPLE_COLUMN_COUNT, rays.grid.cols)
    images = np.full((len(values), rays.grid.rows, column_count), np.nan, np.float16)
    images[:, rows, cols * column_count // rays.grid.cols] = values
    return images


def _plot_example(label: str, example: _Example) -> ReportImage:
    has_rays = ~np.isnan(example.images[0]).all(axis=1)
    images = example.images[:, has_rays].astype(np.float32)
    for _ in range(_MAX_BEAM_GAP_ROWS):  # each cell between two beams repeats the upper one
        images[:, 1:] = np.where(np.isnan(images[:, 1:]), images[:, :-1], images[:, 1:])
    truth, forecast, width = images
    figure = Figure((12, 4), layout="constrained")
    panels = (
        ({"recorded range": truth, "forecast range": forecast}, "viridis", MIN_RANGE_M),
        ({"absolute error": np.abs(forecast - truth), "interval width": width}, "magma", 0.1),
    )
    for column, (panel, colormap, minimum) in zip(figure.subplots(2, 2).T, panels, strict=True):
        norm = LogNorm(minimum, NO_RETURN_RANGE_M)
        for axes, (title, image) in zip(column, panel.items(), strict=True):
            artist = axes.imshow(
                image.clip(minimum), colormap, norm, aspect="auto", interpolation="nearest"
            )
            axes.set(title=title, xticks=[], yticks=[], facecolor="0.85")
        _set_decimal_ticks(figure.colorbar(artist, ax=column, label="m", pad=0.01).ax.yaxis)
    caption = (
        f"{label}: the scan at {example.time_s:.1f} s, L1 {example.mae:.3g} m. Forward is at the "
        "center. Gaps between beams are filled, and gray areas have no scored return."
    )
    return ReportImage.from_figure(figure, caption)


def _plot_map(epoch: _Epoch) -> ReportImage:
    (left, bottom), pixel_size, occupancy = epoch.whole_map.build_grid(_MAP_SIZE_PIXELS)
    top, right = (bottom, left) + pixel_size * np.array(occupancy.shape)
    figure = Figure((10, 8), layout="constrained")
    axes, extent = figure.subplots(), (left, right, bottom, top)
    colors = np.select([occupancy == UNKNOWN, occupancy == FREE], [0.85, 1.0], 0.0)
    axes.imshow(colors, "gray", vmin=0, vmax=1, origin="lower", extent=extent)
    for path in epoch.track_paths.values():
        axes.plot(*np.transpose(path), "o-", color="C1", linewidth=1, markersize=3, markevery=[-1])
    axes.plot(*np.transpose(epoch.trajectory), "o-", color="C0", linewidth=2, markevery=[-1])
    axes.set(xlabel="x (m)", ylabel="y (m)", xlim=extent[:2], ylim=extent[2:])
    caption = (
        "The observed map (white free, black occupied) with the trajectory in blue and the tracks "
        "in orange. A dot marks where each ends. "
        "After an odometry reset, only the last part is shown."
    )
    return ReportImage.from_figure(figure, caption)
