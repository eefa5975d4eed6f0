"""Migration of training states from format version 1."""

import math
from typing import Any

from isovist_wm_ros.archive import Arrays, add_prefix, select_prefix
from isovist_wm_ros.model.migrations import VERSION1_CONSTANTS, from_version1_names

# Version 1 identifies a parameter by its index in the network. Sorting names by the position of
# each of their components in this table reproduces that order.
_VERSION1_MODULE_ORDER = (
    *("encoder", "temporal", "planner", "decoder"),
    *("rows", "stem", "sight", "columns", "features", "sectors", "token"),
    *("place", "move", "layers", "project", "merge", "mix", "norm", "foresight"),
    *("context", "unet", "head", "first", "second", "down", "bottom", "narrow", "up"),
    *("weight", "bias", *"0123456789"),
)


def migrate_training_state(header: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    weights = select_prefix("weights", arrays)
    names = sorted(weights, key=lambda name: [*map(_VERSION1_MODULE_ORDER.index, name.split("."))])
    muon_names = [name for name in names if _is_muon_parameter(name, weights[name].shape)]
    adam_names = [name for name in names if name not in muon_names]

    # Muon stacked the momenta of equally shaped matrices under the index of the first.
    moments: dict[str, Arrays] = {"momentum": {}, "step": {}, "exp_avg": {}, "exp_avg_sq": {}}
    shapes = [(len(weights[name]), weights[name][0].size) for name in muon_names]
    for index, (name, shape) in enumerate(zip(muon_names, shapes, strict=True)):
        stacked = arrays[f"0/{shapes.index(shape)}/momentum"]
        moments["momentum"][name] = stacked[shapes[:index].count(shape)]
    for index, name in enumerate(adam_names):
        for moment, array in select_prefix(f"1/{index}", arrays).items():
            moments[moment][name] = array

    migrated = add_prefix("weights", from_version1_names(weights))
    for moment, by_name in moments.items():
        for name, array in from_version1_names(by_name).items():
            migrated[f"optimizer/{name}/{moment}"] = array
    return {
        "provenance": header["order"],
        "progress": header["position"],
        "constants": VERSION1_CONSTANTS,
        "max_map_weight": math.inf,  # version 1 trained without the cap
    }, migrated


def _is_muon_parameter(name: str, shape: tuple[int, ...]) -> bool:
    is_matrix = name.endswith("weight") and len(shape) > 1 and min(shape[:2]) >= 8
    return is_matrix and ".head." not in name
