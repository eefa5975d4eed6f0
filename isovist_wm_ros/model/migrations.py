"""Migrations of checkpoints and maps from format version 1."""

from collections.abc import Mapping
from typing import Any

from isovist_wm_ros.archive import Arrays

_VERSION1_MAP_CONSTANTS = {
    "map_cell_size_m": 1.5,
    "map_tile_cells": 64,
    "map_level_height_m": 1.0,
    "map_window_cells": 64,
    "map_write_radius_m": 70.0,
    "map_feature_count": 8,
    "map_max_weight": 8.0,
}
VERSION1_CONSTANTS = _VERSION1_MAP_CONSTANTS | {
    "half_range_m": 15.0,
    "learned_candidate_count": 2,
    "attention_head_count": 4,
    "ray_step_count": 32,
    "broad_scale": 0.01,
    "broad_spread": 1.5,
    "spread_per_meter": 0.05,
    "max_distance_spread": 3.0,
}
# Components of dotted weight names, from version 1 to version 2.
_RENAMED_MODULES = {
    "planner": "map_completion",
    "sight": "rendered_map_embedding",
    "rows": "row_embedding",
    "place": "history_embedding",
    "move": "target_embedding",
    "foresight": "contrastive_projection",
    "project": "qkv_projection",
    "merge": "output_projection",
    "mix": "feed_forward",
    "bottom": "bottleneck",
    "narrow": "channel_reductions",
}
_RENAMED_MAP_KEYS = {
    "stored": "keyframes",
    "trail": "history",
    "burst": "recent_frames",
    "weights": "weights_checksum",
}


def from_version1_names(weights: Arrays) -> Arrays:
    """Return network weights under their current names."""
    return _rename_modules(weights, _RENAMED_MODULES)


def to_version1_names(weights: Arrays) -> Arrays:
    """Return network weights under their version 1 names."""
    return _rename_modules(weights, {new: old for old, new in _RENAMED_MODULES.items()})


def migrate_checkpoint(header: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    return header | {"constants": VERSION1_CONSTANTS}, from_version1_names(arrays)


def migrate_map(header: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """The `observed/` arrays have a version of their own, which ObservedMap migrates."""
    header = {_RENAMED_MAP_KEYS.get(key, key): value for key, value in header.items()}
    return header | {"constants": _VERSION1_MAP_CONSTANTS}, arrays


def _rename_modules(weights: Arrays, table: Mapping[str, str]) -> Arrays:
    return {
        ".".join(table.get(part, part) for part in name.split(".")): weight
        for name, weight in weights.items()
    }
