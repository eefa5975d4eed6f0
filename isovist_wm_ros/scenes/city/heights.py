"""Parsing of height tags, and estimation of missing heights."""

import math
import re
from collections import Counter
from functools import lru_cache

import numpy as np
import shapely
from scipy.spatial import KDTree

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.scenes.features import Tags

LEVEL_HEIGHT_M = 3.0
DEFAULT_HEIGHT_M = 4 * LEVEL_HEIGHT_M  # used if no building has a height
MAX_HEIGHT_M = 1000.0  # larger values are treated as input errors

_HEIGHT_KEYS = ("height", "building:height", "est_height")
_UNITS = ("m", "cm", "ft", "levels")
_NEIGHBOR_COUNT = 7
_METERS_PER_LOG_AREA = 200.0  # distance equivalent of a factor of e in footprint area
_MAX_TEXT_LENGTH = 64

_NUMBER = r"(\d+(?:[.,]\d*)?|[.,]\d+)"
_FEET = r"(?:'|\u2032|\u2019|ft\.?|feet|foot)"
_INCHES = r"(?:\"|''|\u2033|\u201d|in\.?|inch(?:es)?)"
_METERS = r"(?:m\.?|met(?:er|re)s?|mètres?|м|米)"
_THOUSANDS_OF_FEET = re.compile(rf"(?<=\d),(?=\d{{3}}\s*{_FEET})")
_LENGTH = re.compile(
    rf"(?:~|ca?\.?|approx\.?)?\s*(?:{_NUMBER}\s*(?:-|–|to)\s*)?{_NUMBER}\s*"
    rf"(?:({_FEET})(?:[\s-]*{_NUMBER}\s*{_INCHES}?)?|(cm)|{_METERS})?"
)


@lru_cache(maxsize=4096)
def parse_length(text: str) -> float:
    """Return the meters in `12.5`, `89,10 m`, `40 ft` or `3'2"`, or NaN.

    A list or a range gives its maximum.
    """
    if len(text) > _MAX_TEXT_LENGTH:
        return math.nan
    lengths = []
    for item in re.split(r";|, ", _THOUSANDS_OF_FEET.sub("", text.lower())):
        if match := _LENGTH.fullmatch(item.strip()):
            low, high, feet, inches, centimeters = match.groups()
            unit = 0.3048 if feet else 0.01 if centimeters else 1.0
            lengths.append(
                max(_parse_decimal(low), _parse_decimal(high)) * unit
                + _parse_decimal(inches) * 0.0254
            )
    return max((length for length in lengths if length <= MAX_HEIGHT_M), default=math.nan)


def parse_levels(text: str) -> float:
    """Return the height in meters of a story count. A comma separates a list, except in `2,5`."""
    height = parse_length(re.sub(r",(?!5$)", ";", text.strip())) * LEVEL_HEIGHT_M
    return height if height <= MAX_HEIGHT_M else math.nan


@lru_cache(maxsize=256)
def parse_layers(text: str) -> tuple[float, ...]:
    """Return the signed numbers in a `layer` or `level` tag such as `-2;-1`, or (0.0,)."""
    return tuple(map(float, re.findall(r"(?<!\d)-?\d{1,3}(?:\.\d+)?", text))) or (0.0,)


def parse_top_height(tags: Tags) -> float:
    """Return the tagged height of the top in meters, or NaN."""
    for key in _HEIGHT_KEYS:
        if key in tags and (height := parse_length(tags[key])) > 0:
            return height
    return math.nan


def parse_height_from_levels(tags: Tags) -> float:
    """Return the height in meters of the tagged stories and roof, or NaN."""
    if (
        "building:levels" not in tags
        or not (wall_height := parse_levels(tags["building:levels"])) > 0
    ):
        return math.nan
    return wall_height + _parse_length_or_levels(tags, "roof:height", "roof:levels")


def parse_base_height(tags: Tags) -> float:
    """Return the height of the underside in meters; 0 if it is not tagged."""
    return _parse_length_or_levels(tags, "min_height", "building:min_level")


def select_height_column(
    source_name: str, buildings: list[tuple[shapely.Geometry, Tags]], column: str, unit: str
) -> list[tuple[shapely.Geometry, Tags]]:
    """Return `buildings` with the tag `column`, in any letter case, as their only height tag.

    `unit` applies to the values that state no unit of their own.
    """
    if (unit := unit.strip().lower()) not in _UNITS:
        raise InputError(f"@unit must be one of {', '.join(_UNITS)}, got {unit!r}")
    key = "building:levels" if unit == "levels" else "height"
    unit_suffix = "" if unit == "levels" else unit
    result, parsed_count = [], 0
    for shape, tags in buildings:
        lower_case_tags = {name.lower(): value for name, value in tags.items()}
        value = lower_case_tags.get(column.strip().lower(), "").strip()
        tags = {name: text for name, text in tags.items() if name not in _HEIGHT_KEYS}
        tags[key] = value + unit_suffix if value[-1:].isdigit() else value
        parsed_count += parse_length(tags[key]) > 0
        result.append((shape, tags))
    if buildings and not parsed_count:
        numeric_columns = Counter(
            name for _, tags in buildings for name, text in tags.items() if text[:1].isdigit()
        )
        names = ", ".join(name for name, _ in numeric_columns.most_common(20)) or "none"
        raise InputError(
            f"no building in {source_name} has a height of up to {MAX_HEIGHT_M:.0f} m in the "
            f"column {column!r}. Its numeric columns are: {names}"
        )
    return result


def guess_heights(footprints: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return `heights` with each NaN replaced by the median of the most similar buildings.

    Similarity includes footprint area as well as position, because mappers tag large buildings
    first.
    """
    is_known = np.isfinite(heights)
    if is_known.all() or not is_known.any():
        return np.where(is_known, heights, DEFAULT_HEIGHT_M)
    boxes = shapely.bounds(footprints)
    sizes = _METERS_PER_LOG_AREA * np.log(shapely.area(footprints))
    descriptors = np.column_stack([(boxes[:, :2] + boxes[:, 2:]) / 2, sizes])
    ranks = np.arange(min(_NEIGHBOR_COUNT, is_known.sum())) + 1
    _, nearest = KDTree(descriptors[is_known]).query(descriptors[~is_known], ranks)
    guessed = heights.copy()
    guessed[~is_known] = np.median(heights[is_known][nearest], axis=1)
    return guessed


def _parse_length_or_levels(tags: Tags, length_key: str, levels_key: str) -> float:
    if length_key in tags and (length := parse_length(tags[length_key])) >= 0:
        return length
    if levels_key in tags and (length := parse_levels(tags[levels_key])) >= 0:
        return length
    return 0.0


def _parse_decimal(text: str | None) -> float:
    return float(text.replace(",", ".")) if text else 0.0
