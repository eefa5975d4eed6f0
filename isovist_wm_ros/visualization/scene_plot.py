"""A plot of a scene and its walks. It is ray cast, so it shows the surfaces that a sensor sees."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.scenes.scene import Scene
from isovist_wm_ros.scenes.walks import WALK_STEP_M, city_walks
from isovist_wm_ros.visualization.report import save_figure

_TOP_VIEW_PIXELS = 1000
_MAX_CLOSE_UP_WIDTH_M = 350.0
_SECTION_ABOVE_EYE_M = 0.4


def save_scene_plot(scene: Scene, path: Path) -> None:
    """Write a plot of `scene` with 16 walks of the city protocol to `path`."""
    if path.suffix.lower() not in (".png", ".jpg", ".pdf", ".svg"):
        raise InputError(f"{path} must end in .png, .jpg, .pdf or .svg")
    frame_count = int(np.clip(np.ptp(scene.bounds, axis=0).max() / WALK_STEP_M, 8, 60))
    try:
        walks = city_walks(scene, 16, frame_count, seed=0)
    except InputError:  # the plot shows why the scene has no walkable area
        walks = []
    save_figure(draw_scene(scene, walks), path, "info")


def draw_scene(scene: Scene, walks: Sequence[np.ndarray] = ()) -> Figure:
    """Return a figure with a top view, an oblique view and the first isovist of `walks`."""
    figure = Figure(figsize=(16, 9), layout="constrained")
    figure.suptitle(scene.name, parse_math=False)
    caption_lines = filter(None, [*scene.import_report.format_warnings(), scene.attribution])
    figure.supxlabel("\n".join(caption_lines), size="small", parse_math=False)
    axes = figure.subplot_mosaic("ab;ab;ac", width_ratios=(3, 2))

    # Indoors, a roof would hide everything: look down from just above the lowest walk.
    ceiling = None
    if walks and np.isfinite(scene.cast(np.vstack(walks)[:, :3, 3], (0, 0, 1))).mean() > 0.5:
        ceiling = min(walk[:, 2, 3].max() for walk in walks) + _SECTION_ABOVE_EYE_M
    _draw_top_view(axes["a"], scene, ceiling)
    for walk in walks:
        axes["a"].plot(*walk[:, :2, 3].T, color="crimson", linewidth=1.5)

    _draw_close_up(axes["b"], scene, walks[0][0, :3, 3] if walks else scene.bounds.mean(axis=0))
    axes["c"].set_axis_off()
    if walks:
        grid = Grid(128, 256)
        depth = np.minimum(scene.isovist(grid, walks[0][0]), grid.max_range)
        axes["c"].imshow(np.log(depth + 0.1), cmap="magma_r")
        axes["c"].set_title("The isovist at the first walk's start")
    return figure


def _draw_top_view(axes: Axes, scene: Scene, ceiling: float | None = None) -> None:
    """Draw the streets and the surface heights seen from above, or from z = `ceiling`."""
    minimum, maximum = scene.bounds
    margin = 0.02 * (maximum - minimum)[:2].max() + 0.1
    (west, south), (east, north) = minimum[:2] - margin, maximum[:2] + margin
    pixel_size = max(east - west, north - south) / _TOP_VIEW_PIXELS
    x, y = np.meshgrid(np.arange(west, east, pixel_size), np.arange(north, south, -pixel_size))
    origin_z = maximum[2] + 1 if ceiling is None else ceiling
    origins = np.dstack([x, y, np.full_like(x, origin_z)])
    heights = np.where(
        scene.is_solid(origins), origin_z, origin_z - scene.cast(origins, (0, 0, -1))
    )
    upper_height = np.quantile(
        np.append(heights[heights > minimum[2] + 0.01], minimum[2] + 0.1), 0.98
    )
    image = axes.imshow(
        heights,
        "bone_r",
        vmin=minimum[2],
        vmax=1.2 * upper_height - 0.2 * minimum[2],
        extent=(west, east, south, north),
    )
    axes.figure.colorbar(image, ax=axes, shrink=0.5, label="height (m)")
    if scene.streets is not None:
        segments = scene.streets.nodes[scene.streets.edges, :2]
        axes.add_collection(LineCollection(list(segments), colors="goldenrod", linewidths=0.4))
    axes.set(xlim=(west, east), ylim=(south, north), xlabel="x (m)", ylabel="y (m)")


def _draw_close_up(axes: Axes, scene: Scene, center: np.ndarray) -> None:
    """Draw a parallel projection from the southwest, shaded by the surface normals."""
    size = float(np.linalg.norm(np.ptp(scene.bounds, axis=0)))
    if size < _MAX_CLOSE_UP_WIDTH_M:
        center = scene.bounds.mean(axis=0)
    forward = np.array([0.48, 0.6, -0.64])
    right = np.cross(forward, (0, 0, 1))
    right /= np.linalg.norm(right)
    offsets = min(size, _MAX_CLOSE_UP_WIDTH_M) * np.linspace(-0.5, 0.5, 600)[:, None]
    image_plane = center + offsets * right - offsets[:, None] * np.cross(right, forward)
    distances, normals = scene.cast_with_normals(image_plane - size * forward, forward)
    heights = image_plane[..., 2] + (distances - size) * forward[2]
    brightness = np.abs(normals @ (0.25, 0.55, 0.8)) + 0.2 * np.tanh(heights / 8)  # brighter roofs
    axes.imshow(np.where(np.isfinite(distances), brightness, np.nan), "gray", vmin=-0.2, vmax=1.1)
    axes.set_title("From the south-west")
    axes.set_axis_off()
