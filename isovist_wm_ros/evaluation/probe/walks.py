"""The walks that the probe classifies, and their spatial cross-validation folds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import shapely
from scipy.spatial import KDTree

from isovist_wm_ros.datasets.dataset import SPLITS, Dataset, Walk
from isovist_wm_ros.errors import InputError
from isovist_wm_ros.evaluation.city.clips import (
    HISTORY_FRAME_COUNT,
    Clip,
    divide_evenly,
    sample_clips,
)
from isovist_wm_ros.isovist import Grid

if TYPE_CHECKING:
    from isovist_wm_ros.scenes import Scene

FOLD_COUNT = 5
DISTRICTS_PER_FOLD = 4
DISTRICTS_PER_CITY = FOLD_COUNT * DISTRICTS_PER_FOLD
# Minimum distances between training and test frames. A city uses the largest that it can.
SEPARATIONS_M = (100.0, 50.0, 25.0, 10.0)
_MIN_TRAIN_FRACTION = 0.2  # of a city's walks, in every fold
_HIGHWAY_TAGS = {
    "main": ("motorway", "trunk", "primary", "secondary"),
    "local": ("tertiary", "residential", "unclassified", "living_street", "road"),
    "service": ("service", "track"),
}
_EARTH_RADIUS_M = 6_371_000.0


@dataclass(frozen=True)
class ProbeDataset:
    """N walks, the same number from each city, sorted by city and then by district."""

    city_names: list[str]
    clips: list[Clip]
    labels: np.ndarray  # (N,) indices into city_names
    districts: np.ndarray  # (N,) indices, unique across cities
    test_masks: np.ndarray  # (FOLD_COUNT, N) bool: each walk is tested once
    train_masks: np.ndarray  # (FOLD_COUNT, N) bool: walks separated from the fold's test walks
    separations_m: list[float]  # for each city


def sample_probe_dataset(
    cities: Mapping[str, Sequence[Scene | Dataset]],
    grid: Grid,
    walk_count: int,
    frame_count: int,
    seed: int,
) -> ProbeDataset:
    """Return up to `walk_count` walks for each city, divided evenly among its sources."""
    rng = np.random.default_rng(seed)
    clips_by_city = {
        name: _sample_city_clips(sources, grid, walk_count, frame_count, rng)
        for name, sources in cities.items()
    }
    smallest_city = min(clips_by_city, key=lambda name: len(clips_by_city[name]))
    if (clip_count := len(clips_by_city[smallest_city])) < DISTRICTS_PER_CITY:
        raise InputError(
            f"{smallest_city} has {clip_count} walks of {frame_count} frames, and a probe needs "
            f"{DISTRICTS_PER_CITY}. Give more data, or lower --frames"
        )
    clips = [
        city_clips[index]
        for city_clips in clips_by_city.values()
        for index in rng.permutation(len(city_clips))[:clip_count]
    ]
    positions = _compute_global_positions(clips)
    labels = np.repeat(np.arange(len(cities)), clip_count)
    centers_by_city = np.split(positions.mean(axis=1), len(cities))
    districts = np.concatenate([_assign_districts(centers) for centers in centers_by_city])
    districts += labels * DISTRICTS_PER_CITY
    order = np.argsort(districts, kind="stable")
    clips, positions, districts = [clips[i] for i in order], positions[order], districts[order]

    test_masks = districts // DISTRICTS_PER_FOLD % FOLD_COUNT == np.arange(FOLD_COUNT)[:, None]
    distances = np.array([_compute_distances(positions, positions[mask]) for mask in test_masks])
    separations = [
        _select_separation(name, distances[:, labels == label]) for label, name in enumerate(cities)
    ]
    train_masks = distances >= np.array(separations)[labels]
    return ProbeDataset(
        list(cities), clips, labels, districts, test_masks, train_masks, separations
    )


def get_world_name(clip: Clip) -> str:
    """Return the name of the scene or recording that defines the world frame of the clip."""
    source = clip.depth_source
    return source.source if isinstance(source, Walk) else source.name


def classify_street_types(clips: Sequence[Clip]) -> np.ndarray | None:
    """Return each clip's most frequent street type: main, local, service or path.

    Returns None unless every clip comes from a scene with mapped streets.
    """
    street_types = np.empty(len(clips), object)
    for scene in {clip.depth_source for clip in clips}:
        if isinstance(scene, Walk) or scene.streets is None:
            return None
        streets = scene.streets.select_center_lines()
        if not len(streets.edges):
            return None
        tree = shapely.STRtree(shapely.linestrings(streets.nodes[streets.edges, :2]))
        for index, clip in enumerate(clips):
            if clip.depth_source is scene:
                tags = streets.street_types[tree.nearest(shapely.points(clip.poses[:, :2, 3]))]
                street_types[index] = Counter(map(_get_street_type, tags)).most_common(1)[0][0]
    return street_types


def _get_street_type(highway_tag: str) -> str:
    highway_tag = highway_tag.removesuffix("_link")
    return next((name for name, tags in _HIGHWAY_TAGS.items() if highway_tag in tags), "path")


def _sample_city_clips(
    sources: Sequence[Scene | Dataset],
    grid: Grid,
    clip_count: int,
    frame_count: int,
    rng: np.random.Generator,
) -> list[Clip]:
    def sample_source(source: Scene | Dataset, count: int, split: str | None = None) -> list[Clip]:
        seed = int(rng.integers(2**31))
        walks = sample_clips([source], grid, count, seed, split, frame_count - HISTORY_FRAME_COUNT)
        return [clip for walk in walks for clip in walk if len(clip.poses) == frame_count]

    clips = []
    for source, count in zip(sources, divide_evenly(clip_count, len(sources)), strict=True):
        if isinstance(source, Dataset):
            candidates = []
            for split in SPLITS:
                if split_frame_count := sum(map(len, source.get_walks(split))):
                    candidates += sample_source(source, split_frame_count, split)
            clips += [candidates[index] for index in rng.permutation(len(candidates))[:count]]
        else:
            clips += sample_source(source, count)
    return clips


def _compute_global_positions(clips: Sequence[Clip]) -> np.ndarray:
    """Return (N, frames, 3) Earth-centered positions in meters, so that overlapping files overlap.

    Worlds without a georeference are offset far from the Earth and from each other.
    """
    world_indices: dict[str, int] = {}
    positions = []
    for clip in clips:
        source, xyz = clip.depth_source, clip.poses[:, :3, 3]
        if isinstance(source, Walk) or source.georeference is None:
            world_index = world_indices.setdefault(get_world_name(clip), len(world_indices) + 1)
            positions.append(xyz + np.array([10 * _EARTH_RADIUS_M * world_index, 0, 0]))
        else:
            lon, lat = np.radians(source.to_lonlat(xyz[:, :2])).T
            directions = [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
            positions.append(_EARTH_RADIUS_M * np.column_stack(directions))
    return np.array(positions)


def _assign_districts(centers: np.ndarray) -> np.ndarray:
    """Return the district index of each of a city's (N, 3) walk centers.

    Each fold is a band across the principal axis, split into districts with equal walk counts.
    """
    offsets = centers - centers.mean(axis=0)
    major, minor = np.linalg.svd(offsets, full_matrices=False)[2][:2] @ offsets.T
    districts = np.empty(len(centers), int)
    for fold, band in enumerate(np.array_split(np.argsort(major), FOLD_COUNT)):
        parts = np.array_split(band[np.argsort(minor[band])], DISTRICTS_PER_FOLD)
        for index, part in enumerate(parts):
            districts[part] = fold * DISTRICTS_PER_FOLD + index
    return districts


def _compute_distances(positions: np.ndarray, test_positions: np.ndarray) -> np.ndarray:
    """Return each walk's minimum distance to a test walk; +inf beyond the largest separation."""
    tree = KDTree(test_positions.reshape(-1, 3))
    return tree.query(positions, distance_upper_bound=SEPARATIONS_M[0])[0].min(axis=1)


def _select_separation(city_name: str, distances: np.ndarray) -> float:
    """Return the largest of SEPARATIONS_M that leaves every fold enough training walks."""
    for separation in SEPARATIONS_M:
        if (distances >= separation).mean(axis=1).min() >= _MIN_TRAIN_FRACTION:
            return separation
    raise InputError(
        f"{city_name} is too small to hold training and test districts {SEPARATIONS_M[-1]:g} m "
        f"apart. Give a larger area, add another source as {city_name}=SOURCE, or lower --frames"
    )
