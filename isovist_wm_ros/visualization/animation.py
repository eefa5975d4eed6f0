"""The demo's animation: observed, forecast, true and error isovists beside the accumulated map."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import maximum_filter

from isovist_wm_ros.files import write_atomically
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.mapping import FREE, OCCUPIED, UNKNOWN
from isovist_wm_ros.visualization.colormaps import UNOBSERVED_COLOR, colorize_depth

PANELS_WIDTH_PX, MAP_SIZE_PX, CAPTION_HEIGHT_PX, MARGIN_PX = 768, 416, 22, 6
MAX_ERROR_M = 10.0  # the end of the error's color scale
BACKGROUND_COLOR, FREE_COLOR, OCCUPIED_COLOR = (24, 24, 28), (235, 235, 230), (240, 90, 20)
PREDICTED_FREE_COLOR, PREDICTED_SOLID_COLOR = (64, 66, 74), (50, 105, 190)
TRACK_COLOR = (0, 175, 80)
MIN_TRACK_SIZE_PX = 4
GIF_COMMENT = "isovist-wm demo"  # identifies a file that a later demo may replace


class MapLayer(NamedTuple):
    origin_xy: np.ndarray  # the minimum corner in the world frame, m
    resolution: float  # m
    cells: np.ndarray  # int8 [y, x]: UNKNOWN, or 0 to 100


class TrackMarker(NamedTuple):
    position: np.ndarray  # (2,) in the world frame, m
    velocity: np.ndarray  # (2,) m/s
    size: np.ndarray  # (2,) length and width, m
    yaw: float  # direction of the length, rad


@dataclass(frozen=True)
class AnimationFrame:
    observed: np.ndarray  # this and the next three are (rows, cols), m
    forecast: np.ndarray
    truth: np.ndarray  # NaN where it is unknown
    error: np.ndarray
    robot_xy: np.ndarray
    occupancy: MapLayer
    predicted: MapLayer
    tracks: Sequence[TrackMarker]


def write_animation(
    path: Path, grid: Grid, frames: Sequence[AnimationFrame], horizon_s: float, notes: Sequence[str]
) -> None:
    """Write a GIF of the rows that the sensor observes, with `notes` in its comment."""
    is_observed = np.mean([~np.isnan(frame.observed) for frame in frames], axis=(0, 2)) > 0.01
    rows = slice(is_observed.argmax(), len(is_observed) - is_observed[::-1].argmax())
    canvas, font = MapCanvas([frame.occupancy for frame in frames]), ImageFont.load_default(14)
    images = []
    for frame in frames:
        panels = {
            "Observed now": colorize_depth(frame.observed[rows], grid),
            f"Forecast, {horizon_s:g} s ahead": colorize_depth(frame.forecast[rows], grid),
            f"True, {horizon_s:g} s later": colorize_depth(frame.truth[rows], grid),
            f"Error: black 0 m, red {MAX_ERROR_M:g} m or more": _colorize_error(frame.error[rows]),
        }
        images.append(_compose_image(panels, canvas.draw_frame(frame, horizon_s), font))
    # With one palette for all frames, the GIF stores only the pixels that change.
    sample = np.hstack([np.asarray(image) for image in images[:: 1 + len(images) // 4]])
    palette = Image.fromarray(sample).quantize(128, Image.Quantize.MAXCOVERAGE)
    first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    comment = "; ".join([GIF_COMMENT, *notes]).encode(errors="backslashreplace")
    options = {"save_all": True, "duration": 200, "loop": 0, "comment": comment}
    with write_atomically(path) as temporary_path:
        first.save(temporary_path, "GIF", append_images=rest, **options)


class MapCanvas:
    """Accumulates map windows in one world-fixed image that is large enough for `windows`."""

    def __init__(self, windows: Sequence[MapLayer]) -> None:
        origins = np.array([window.origin_xy for window in windows])
        window_size_m = len(windows[0].cells) * windows[0].resolution
        minimum, maximum = origins.min(axis=0), origins.max(axis=0) + window_size_m
        self._pixel_size_m = (maximum - minimum).max() / MAP_SIZE_PX
        self._origin_xy = (minimum + maximum - MAP_SIZE_PX * self._pixel_size_m) / 2
        self._observed = np.full((MAP_SIZE_PX, MAP_SIZE_PX), UNKNOWN, np.int8)
        self._predicted = self._observed.copy()
        self._trajectory_px: list[tuple[float, float]] = []

    def draw_frame(self, frame: AnimationFrame, horizon_s: float) -> Image.Image:
        """Add the frame's maps and robot position, and return the image so far with its tracks."""
        self._paste_window(frame.occupancy, self._observed)
        self._paste_window(frame.predicted, self._predicted)
        probability = np.round(self._predicted.clip(0) / 25)[..., None] / 4
        pixels = (1 - probability) * PREDICTED_FREE_COLOR + probability * PREDICTED_SOLID_COLOR
        pixels[self._predicted == UNKNOWN] = BACKGROUND_COLOR
        pixels[self._observed == FREE] = FREE_COLOR
        pixels[self._observed == OCCUPIED] = OCCUPIED_COLOR
        image = Image.fromarray(pixels[::-1].astype(np.uint8))
        x, row = self._to_pixel(frame.robot_xy)
        self._trajectory_px.append((x, row))
        draw = ImageDraw.Draw(image)
        draw.line(self._trajectory_px, BACKGROUND_COLOR, 1)
        draw.ellipse((x - 3, row - 3, x + 3, row + 3), BACKGROUND_COLOR)
        for track in frame.tracks:
            self._draw_track(draw, track, horizon_s)
        return image

    def _to_pixel(self, xy: np.ndarray) -> tuple[float, float]:
        x, y = (xy - self._origin_xy) / self._pixel_size_m
        return x, MAP_SIZE_PX - y

    def _draw_track(self, draw: ImageDraw.ImageDraw, track: TrackMarker, horizon_s: float) -> None:
        """Draw the track's box, and a line to its position `horizon_s` later."""
        half_size = track.size.clip(MIN_TRACK_SIZE_PX * self._pixel_size_m) / 2
        cos, sin = np.cos(track.yaw), np.sin(track.yaw)
        offsets = (half_size * [[1, 1], [1, -1], [-1, -1], [-1, 1]]) @ [[cos, sin], [-sin, cos]]
        draw.polygon([self._to_pixel(corner) for corner in track.position + offsets], TRACK_COLOR)
        ends = track.position, track.position + horizon_s * track.velocity
        draw.line([self._to_pixel(end) for end in ends], TRACK_COLOR, 1)

    def _paste_window(self, window: MapLayer, target: np.ndarray) -> None:
        cells_per_pixel = int(np.ceil(self._pixel_size_m / window.resolution))
        cells = maximum_filter(window.cells, cells_per_pixel)  # preserves thin walls
        centers = self._origin_xy + (np.arange(MAP_SIZE_PX)[:, None] + 0.5) * self._pixel_size_m
        x, y = np.floor((centers - window.origin_xy) / window.resolution).astype(int).T
        height, width = cells.shape
        padded = np.pad(cells, 1, constant_values=UNKNOWN)
        values = padded[np.ix_(y.clip(-1, height) + 1, x.clip(-1, width) + 1)]
        np.copyto(target, values, where=values != UNKNOWN)


def _colorize_error(error: np.ndarray) -> np.ndarray:
    colors = np.nan_to_num(error / MAX_ERROR_M).clip(max=1)[..., None] * (255, 60, 40)
    return np.where(np.isnan(error)[..., None], UNOBSERVED_COLOR, colors).astype(np.uint8)


def _compose_image(
    panels: dict[str, np.ndarray],
    map_image: Image.Image,
    font: ImageFont.FreeTypeFont | ImageFont.ImageFont,
) -> Image.Image:
    """Return four captioned panels beside the map: in one column if wide, else in two."""
    rows, cols = next(iter(panels.values())).shape[:2]
    column_count = 1 if cols >= 4 * rows else 2
    width = PANELS_WIDTH_PX // column_count
    height = (MAP_SIZE_PX + CAPTION_HEIGHT_PX) * column_count // 4 - CAPTION_HEIGHT_PX
    map_left = MARGIN_PX + column_count * (width + MARGIN_PX)
    size = (map_left + MAP_SIZE_PX + MARGIN_PX, CAPTION_HEIGHT_PX + MAP_SIZE_PX + MARGIN_PX)
    image = Image.new("RGB", size, BACKGROUND_COLOR)
    draw = ImageDraw.Draw(image)

    def paste_panel(caption: str, panel: Image.Image, left: int, top: int) -> None:
        draw.text((left, top + 3), caption, FREE_COLOR, font)
        image.paste(panel, (left, top + CAPTION_HEIGHT_PX))

    for index, (caption, pixels) in enumerate(panels.items()):
        row, column = divmod(index, column_count)
        panel = Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST)
        left, top = MARGIN_PX + column * (width + MARGIN_PX), row * (height + CAPTION_HEIGHT_PX)
        paste_panel(caption, panel, left, top)
    caption = "Map: obstacle (orange), predicted solid (blue), track (green)"
    paste_panel(caption, map_image, map_left, 0)
    return image
