"""Division of a scene's streets between the training, validation and test splits."""

import numpy as np

from isovist_wm_ros.datasets.manifest import SPLITS, Split
from isovist_wm_ros.scenes.scene import Streets

_LENGTH_FRACTIONS = (0.7, 0.15, 0.15)  # of the total street length, in the order of SPLITS
_MAX_STREET_OFFSET_M = 10.0  # upper bound on a walk's distance from its street


def split_streets(streets: Streets, max_range: float) -> dict[Split, Streets]:
    """Return one band of streets per split, across the scene's longer axis.

    No walk in one band is within `max_range` (m) of a street in another. The result is empty if
    the scene is too small for three such bands.
    """
    if not len(streets.edges):
        return {}
    axis = np.ptp(streets.nodes[:, :2], axis=0).argmax()
    endpoints = streets.nodes[streets.edges, axis]  # (E, 2) coordinates along the axis
    if np.ptp(endpoints) < 8 * max_range:
        return {}
    order = endpoints.mean(axis=1).argsort()
    cumulative_lengths = np.cumsum(streets.lengths[order])
    boundary_lengths = np.cumsum(_LENGTH_FRACTIONS[:-1]) * cumulative_lengths[-1]
    boundaries = np.interp(boundary_lengths, cumulative_lengths, endpoints[order, 0])
    margin = (max_range + _MAX_STREET_OFFSET_M) / 2
    bands = {
        split: streets.select(
            (endpoints.min(axis=1) > lower + margin) & (endpoints.max(axis=1) < upper - margin)
        )
        for split, lower, upper in zip(
            SPLITS, [-np.inf, *boundaries], [*boundaries, np.inf], strict=True
        )
    }
    return bands if all(len(band.edges) for band in bands.values()) else {}
