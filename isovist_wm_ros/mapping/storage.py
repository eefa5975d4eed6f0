"""The stored form of an observed map: named arrays with a format version.

Version 2 has `format`, `keys`, `base_height`, `settings/NAME`, `constants/NAME`, and for each field
of a cell a (layers, TILE_SIZE, TILE_SIZE) array `cells/NAME`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from isovist_wm_ros.errors import FileFormatError, SettingsError
from isovist_wm_ros.mapping.cells import (
    CELL_DTYPE,
    LEVEL_GAP_M,
    MEASURED,
    RAISED,
    SOLID,
    TILE_SIZE,
    TRUSTED_VIEW_COUNT,
)
from isovist_wm_ros.mapping.settings import MapSettings
from isovist_wm_ros.mapping.tiles import TileKey

FORMAT_VERSION = 2
_CONSTANTS = {"tile_size": TILE_SIZE, "level_gap": LEVEL_GAP_M}
_CELL_FIELDS = CELL_DTYPE.names or ()
_VERSION1_SETTINGS = ("resolution", "size", "robot_height", "step_height", "max_slope", "memory_mb")

StoredArrays = dict[str, np.ndarray | list[np.ndarray]]  # a list is stacked along a new first axis


class StoredMap(NamedTuple):
    settings: MapSettings
    base_height: float  # of the base frame above the ground, m
    keys: np.ndarray  # (layers, 2) tile of each layer
    fields: dict[str, np.ndarray]  # (layers, TILE_SIZE, TILE_SIZE) for each cell field

    def build_layer(self, index: int) -> np.ndarray:
        """Return layer `index` as (TILE_SIZE, TILE_SIZE) cells."""
        layer = np.empty((TILE_SIZE, TILE_SIZE), CELL_DTYPE)
        for name, values in self.fields.items():
            layer[name] = values[index]
        return layer


def encode_map(
    settings: MapSettings, base_height: float, tiles: Mapping[TileKey, np.ndarray]
) -> StoredArrays:
    """Return the stored form. Its cell fields are views of `tiles`."""
    keys = [key for key, tile in tiles.items() for _ in tile]
    arrays: StoredArrays = {
        "format": np.array([FORMAT_VERSION]),
        "keys": np.array(keys, np.int64).reshape(-1, 2),
        "base_height": np.array([base_height]),
    }
    for prefix, values in (("settings", settings.model_dump()), ("constants", _CONSTANTS)):
        arrays |= {f"{prefix}/{name}": np.array([value]) for name, value in values.items()}
    for name in _CELL_FIELDS:
        layers = [layer for tile in tiles.values() for layer in tile[name]]
        arrays[f"cells/{name}"] = layers or np.empty((0, TILE_SIZE, TILE_SIZE), CELL_DTYPE[name])
    return arrays


def decode_map(arrays: Mapping[str, np.ndarray]) -> StoredMap:
    """Return the validated contents of any format version, or raise FileFormatError."""
    version = _read_scalar(arrays, "format")
    if version == 1:
        arrays = _migrate_version1(arrays)
    elif version != FORMAT_VERSION:
        raise _make_error(
            f"its format is {version:g}, and this release reads 1 to {FORMAT_VERSION}"
        )
    for name, expected in _CONSTANTS.items():
        if (actual := _read_scalar(arrays, f"constants/{name}")) != expected:
            raise _make_error(f"its {name} is {actual:g}, and this release needs {expected:g}")
    names = [name for name in MapSettings.model_fields if f"settings/{name}" in arrays]
    values = {name: _read_scalar(arrays, f"settings/{name}") for name in {"resolution", *names}}
    try:
        settings = MapSettings(**values)
    except SettingsError as error:
        raise _make_error(str(error)) from error
    keys = _read_keys(arrays)
    fields = {name: _read_field(arrays, f"cells/{name}", len(keys)) for name in _CELL_FIELDS}
    if fields["hazard"].max(initial=0) > SOLID or fields["support"].max(initial=0) > MEASURED:
        raise _make_error("a cell has an undefined state")
    return StoredMap(settings, _read_scalar(arrays, "base_height"), keys, fields)


def _migrate_version1(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return version 2 arrays. Version 1 has one signed `evidence` and one hit height per cell."""
    keys = _read_keys(arrays)
    names = ("floor", "ceiling", "hit_z", "hit_x", "hit_y", "spacing", "unsettled", "evidence")
    old = {name: _read_field(arrays, name, len(keys)) for name in names}
    is_occupied = old["evidence"] > 0
    # The hit is at about half of the obstacle's height, so it stands for an interval.
    hit_mm = (
        np.nan_to_num(1000 * (old["hit_z"] - old["floor"])).clip(-30000, 30000).astype(np.int16)
    )
    top_mm = hit_mm + 50
    fields = {name: old[name] for name in ("floor", "ceiling", "hit_x", "hit_y", "spacing")} | {
        "bottom": hit_mm - 50,
        "gap_bottom": top_mm,
        "gap_top": top_mm,
        "top": top_mm,
        "evidence": old["evidence"].clip(0),
        "hits_until_static": old["unsettled"],
        "age": np.full_like(old["unsettled"], 255),
        "view_count": (old["evidence"] < 0) * np.uint8(TRUSTED_VIEW_COUNT),
        "is_anchored": old["evidence"] < 0,
        "support": (old["evidence"] < 0) * np.uint8(MEASURED),
        "hazard": is_occupied * np.uint8(RAISED),
    }
    values = _read_array(arrays, "settings", (len(_VERSION1_SETTINGS),))
    settings = dict(zip(_VERSION1_SETTINGS, values, strict=True))
    return {
        "keys": keys,
        "base_height": _read_array(arrays, "base_height", (1,)),
        "constants/tile_size": np.array([64]),
        "constants/level_gap": np.array([1.2]),
        **{f"settings/{name}": np.array([value]) for name, value in settings.items()},
        **{f"cells/{name}": values for name, values in fields.items()},
    }


def _read_array(arrays: Mapping[str, np.ndarray], name: str, shape: tuple[int, ...]) -> np.ndarray:
    if name not in arrays:
        raise _make_error(f"it has no array {name!r}")
    array = np.asarray(arrays[name])
    if array.shape != shape:
        raise _make_error(f"array {name!r} has shape {array.shape}, expected {shape}")
    return array


def _read_scalar(arrays: Mapping[str, np.ndarray], name: str) -> float:
    value = float(_read_array(arrays, name, (1,))[0])
    if not np.isfinite(value):
        raise _make_error(f"{name} is {value}")
    return value


def _read_keys(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    return _read_array(arrays, "keys", (np.size(arrays.get("keys", ())) // 2, 2)).astype(np.int64)


def _read_field(arrays: Mapping[str, np.ndarray], name: str, layer_count: int) -> np.ndarray:
    return _read_array(arrays, name, (layer_count, TILE_SIZE, TILE_SIZE))


def _make_error(cause: str) -> FileFormatError:
    return FileFormatError(f"the saved observed map cannot be read: {cause}")
