"""Candidate queries as arrays of fixed shape, which is how the CUDA kernels take them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from isovist_wm_ros.isovist.reprojection import compute_column_shift
from isovist_wm_ros.model.candidates.evidence import compute_ground_ranges
from isovist_wm_ros.model.candidates.interface import CandidateQuery
from isovist_wm_ros.model.candidates.points import assign_ages
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.keyframes import MemoryFrame


class PackedQueries(NamedTuple):
    """B queries of up to F frames, whose depth images are in a separate pool."""

    slots: np.ndarray  # (B, F) int32 index of each frame in the pool
    ages: np.ndarray  # (B, F) int32; -1 for padding
    target_from_frames: np.ndarray  # (B, F, 4, 4) float32
    column_shifts: np.ndarray  # (B, 2) int32, of the previous image and the newest frame
    ground_ranges: np.ndarray  # (B, rows) float32, m


def count_pool_slots(design: Design, query_count: int) -> int:
    """Return the most frames that queries with the same newest frame can refer to."""
    return design.burst + design.reprojected + design.recalled * query_count


def pack_queries(
    design: Design, queries: Sequence[CandidateQuery], get_slot: Callable[[MemoryFrame], int]
) -> PackedQueries:
    """Return the arrays of queries that have the same newest frame."""
    grid, shape = design.grid, (len(queries), count_pool_slots(design, 1))
    packed = PackedQueries(
        slots=np.zeros(shape, np.int32),
        ages=np.full(shape, -1, np.int32),
        target_from_frames=np.zeros((*shape, 4, 4), np.float32),
        column_shifts=np.empty((len(queries), 2), np.int32),
        ground_ranges=np.tile(
            compute_ground_ranges(grid, queries[0].frames[0].depth), (len(queries), 1)
        ),
    )
    for index, query in enumerate(queries):
        used = index, slice(len(query.frames))
        packed.slots[used] = [get_slot(frame) for frame in query.frames]
        packed.ages[used] = assign_ages(query)
        packed.target_from_frames[used] = query.target_from_frames
        poses = query.target_from_previous, query.target_from_frames[0]
        packed.column_shifts[index] = [
            compute_column_shift(grid, pose) % grid.cols for pose in poses
        ]
    return packed
