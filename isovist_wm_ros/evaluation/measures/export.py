"""Export of isovist measures as GIS point layers and heat maps."""

import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyogrio.raw
import shapely
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.files import write_atomically
from isovist_wm_ros.isovist.measures import UNITS
from isovist_wm_ros.scenes.scene import Scene
from isovist_wm_ros.visualization.report import (
    ReportImage,
    Table,
    format_notes,
    save_figure,
    write_page,
)

Columns = Mapping[str, np.ndarray]

_GDAL_DRIVERS = {".geojson": "GeoJSON", ".json": "GeoJSON", ".gpkg": "GPKG"}
_SUFFIXES = (*_GDAL_DRIVERS, ".csv", ".html", ".png", ".pdf", ".svg")
_LAYER_NAME = "isovists"
_LOCAL_CRS = 'LOCAL_CS["scene",UNIT["metre",1]]'
_UNITS = UNITS | {"surprise": "mean |ln(observed / forecast)|"}
_PANEL_WIDTH_INCHES = 4.5
_COUNT_COLUMNS = "guessed_heights", "skipped_geometry"

REQUIRED_COLUMNS = {"z", *UNITS} - {"observed"}
OPTIONAL_COLUMNS = {"x", "y", "longitude", "latitude", "surprise", *_COUNT_COLUMNS}


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path} must end in one of {' '.join(_SUFFIXES)}")


def write_measures(path: Path, scene: Scene, viewpoints: np.ndarray, measures: Columns) -> None:
    """Write the format that the suffix selects, in WGS 84 if the scene is georeferenced."""
    check_suffix(path)
    suffix, columns = path.suffix.lower(), {"z": viewpoints[:, 2], **measures}
    if suffix == ".csv":
        _write_csv(path, scene, viewpoints, columns)
    elif suffix in _GDAL_DRIVERS:
        _write_point_layer(path, scene, viewpoints, columns)
    elif suffix == ".html":
        image = ReportImage.from_figure(
            plot_heat_maps(scene, viewpoints, measures), scene.attribution
        )
        notes = format_notes(scene.import_report.format_warnings())
        write_page(
            path, f"Isovists of {scene.name}", [*notes, build_summary_table(measures), image]
        )
    else:
        save_figure(plot_heat_maps(scene, viewpoints, measures), path, "measure")


def build_summary_table(measures: Columns) -> Table:
    rows = [
        (name, _UNITS[name], *_compute_percentiles(values, (5, 50, 95)))
        for name, values in measures.items()
    ]
    viewpoint_count = len(next(iter(measures.values())))
    return Table(f"{viewpoint_count:,} viewpoints", ("", "unit", "5%", "median", "95%"), rows)


def plot_heat_maps(scene: Scene, viewpoints: np.ndarray, measures: Columns) -> Figure:
    """Return a top view of each measure. Where floors overlap, the lowest is drawn on top."""
    row_count, column_count = math.ceil(len(measures) / 3), 3
    size_inches = _PANEL_WIDTH_INCHES * column_count, 0.85 * _PANEL_WIDTH_INCHES * row_count
    figure = Figure(figsize=size_inches, layout="constrained")
    footer = [f"x and y in meters. {scene.attribution}", *scene.import_report.format_warnings()]
    figure.supxlabel("\n".join(footer), size="small", parse_math=False)
    outlines = [np.array(building.footprint.exterior.coords) for building in scene.buildings]
    order = np.argsort(-viewpoints[:, 2], kind="stable")
    xy = viewpoints[order, :2]
    neighbor_distances = KDTree(viewpoints[:, :3]).query(viewpoints[:, :3], 2)[0][:, 1]
    spacing = np.nan_to_num(np.median(neighbor_distances), posinf=1)
    lower, upper = xy.min(axis=0) - spacing, xy.max(axis=0) + spacing
    marker_size = max(0.7 * 72 * _PANEL_WIDTH_INCHES * spacing / (upper - lower).max(), 1.5)
    for index, (name, values) in enumerate(measures.items()):
        axes = figure.add_subplot(row_count, column_count, index + 1, aspect="equal")
        axes.add_collection(LineCollection(outlines, colors="0.8", linewidths=0.3, rasterized=True))
        minimum, maximum = np.nan_to_num(_compute_percentiles(values, (2, 98)))
        markers = axes.scatter(
            xy[:, 0],
            xy[:, 1],
            s=marker_size**2,
            c=values[order],
            marker="s",
            vmin=minimum,
            vmax=max(maximum, minimum + 0.05 * abs(minimum)),  # hides a constant's rounding errors
            linewidths=0,
            zorder=3,
            rasterized=True,
        )
        figure.colorbar(markers, shrink=0.7, label=_UNITS[name])
        axes.set(title=name, xlim=(lower[0], upper[0]), ylim=(lower[1], upper[1]))
    return figure


def _write_csv(path: Path, scene: Scene, viewpoints: np.ndarray, columns: Columns) -> None:
    """Write one row per viewpoint. CSV has no metadata, so nonzero import counts are columns."""
    report = scene.import_report
    counts = report.guessed_height_count, sum(report.skipped_counts.values())
    count_columns = {
        name: np.full(len(viewpoints), count)
        for name, count in zip(_COUNT_COLUMNS, counts, strict=True)
        if count
    }
    axis_names = ("x", "y") if scene.georeference is None else ("longitude", "latitude")
    header = ",".join([*axis_names, *columns, *count_columns])
    values = np.column_stack([*columns.values(), *count_columns.values()]).round(4)
    table = np.hstack([_compute_coordinates(scene, viewpoints), values])
    with write_atomically(path) as temporary_path:
        np.savetxt(temporary_path, table, "%.12g", ",", header=header, comments="")


def _write_point_layer(path: Path, scene: Scene, viewpoints: np.ndarray, columns: Columns) -> None:
    description = "; ".join(
        filter(None, [scene.attribution, *scene.import_report.format_warnings()])
    )
    buffer = io.BytesIO()  # GDAL's own errors for a full disk name neither the cause nor the file
    pyogrio.raw.write(
        buffer,
        shapely.to_wkb(shapely.points(_compute_coordinates(scene, viewpoints))),
        [values.round(4) for values in columns.values()],
        list(columns),
        layer=_LAYER_NAME,
        driver=_GDAL_DRIVERS[path.suffix.lower()],
        geometry_type="Point",
        crs=_LOCAL_CRS if scene.georeference is None else "EPSG:4326",
        layer_options={"DESCRIPTION": description} if description else None,
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def _compute_coordinates(scene: Scene, viewpoints: np.ndarray) -> np.ndarray:
    """Return (N, 2) longitudes and latitudes, or x and y without a georeference, to about 1 mm."""
    xy = viewpoints[:, :2]
    return xy.round(3) if scene.georeference is None else scene.to_lonlat(xy).round(8)


def _compute_percentiles(values: np.ndarray, percentiles: Sequence[float]) -> np.ndarray:
    """Return percentiles of the values that are not NaN, or NaN if there is none."""
    valid_values = values[~np.isnan(values)]
    return np.percentile(valid_values if len(valid_values) else np.nan, percentiles)
