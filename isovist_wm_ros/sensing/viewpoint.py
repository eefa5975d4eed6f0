"""Recovery of the sensor's pose for a cloud that has been transformed out of the sensor's frame."""

import re
from collections.abc import Mapping

import numpy as np
from scipy.ndimage import uniform_filter1d

from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.isovist.scan_conversion import to_spherical
from isovist_wm_ros.sensing.messages import invert_pose

_MAX_POINT_COUNT = 40_000
_MIN_RANGE_M = 0.01
_CELLS_PER_DEGREE = 2
_MIN_OCCLUSION_RATIO = 1.5  # between two ranges in one cell
_MAX_OCCLUDED_FRACTION = 0.15  # edges and vegetation cause some occlusion at the true viewpoint
_BINS_PER_DEGREE = 20  # of zenith
_MIN_RING_CONTRAST = 1.0
_RING_CONTRAST_TOLERANCE = 0.1
_LIDAR_NAME = re.compile(r"lidar|laser|velodyne|vlp|livox|ouster|\bos\d?_|hesai|pandar", re.I)


def find_viewpoint(points: np.ndarray, candidates: Mapping[str, Pose]) -> str | None:
    """Return the name of the candidate `cloud_from_sensor` that measured the (N, 3) `points`.

    Seen from the sensor, the points do not occlude each other, and the rings of a spinning sensor
    have constant zeniths. If that leaves several candidates, a LiDAR's frame name is preferred,
    and the cloud's origin is the last choice. Return None if no candidate is consistent.
    """
    if len(points) > _MAX_POINT_COUNT:
        points = points[np.random.default_rng(0).choice(len(points), _MAX_POINT_COUNT, False)]
    for cloud_from_sensor in candidates.values():  # where the transform moved misses at (0, 0, 0)
        points = points[np.abs(points - cloud_from_sensor[:3, 3]).sum(axis=1) > _MIN_RANGE_M]
    if not len(points):
        return None
    occlusions, contrasts = {}, {}
    for name, cloud_from_sensor in candidates.items():
        zenith, azimuth, ranges = to_spherical(points, invert_pose(cloud_from_sensor))
        occlusions[name] = _compute_occluded_fraction(zenith, azimuth, ranges)
        if occlusions[name] <= _MAX_OCCLUDED_FRACTION:
            contrasts[name] = _compute_ring_contrast(zenith)
    max_contrast = max(contrasts.values(), default=0.0)
    min_contrast = (
        max_contrast - _RING_CONTRAST_TOLERANCE if max_contrast > _MIN_RING_CONTRAST else 0
    )
    names = [name for name, contrast in contrasts.items() if contrast >= min_contrast]

    def rank_candidate(name: str) -> tuple[bool, bool, float]:
        is_cloud_origin = not candidates[name][:3, 3].any()
        return not _LIDAR_NAME.search(name), is_cloud_origin, occlusions[name]

    return min(names, key=rank_candidate, default=None)


def _compute_occluded_fraction(
    zenith: np.ndarray, azimuth: np.ndarray, ranges: np.ndarray
) -> float:
    """Return the fraction of points that have a much nearer point in the same direction."""
    rows, cols = ((np.abs(angle) * _CELLS_PER_DEGREE).astype(int) for angle in (zenith, azimuth))
    cells = rows * 360 * _CELLS_PER_DEGREE + cols
    min_ranges = np.full(cells.max() + 1, np.inf, np.float32)
    np.minimum.at(min_ranges, cells, ranges)
    return float(np.mean(ranges > _MIN_OCCLUSION_RATIO * min_ranges[cells]))


def _compute_ring_contrast(zenith: np.ndarray) -> float:
    """Return a value from 0, for a smooth distribution of `zenith`, to 2, for exact rings."""
    bins = (np.abs(zenith) * _BINS_PER_DEGREE).astype(int)
    histogram = np.bincount(bins, minlength=180 * _BINS_PER_DEGREE) / len(zenith)
    horizon, radius = 90 * _BINS_PER_DEGREE, _BINS_PER_DEGREE // 4
    histogram[horizon - radius : horizon + radius] = 0  # seen from the floor, the floor is a ring
    return float(np.abs(histogram - uniform_filter1d(histogram, _BINS_PER_DEGREE)).sum())
