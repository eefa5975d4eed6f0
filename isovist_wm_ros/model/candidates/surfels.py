"""Candidates from the surfels of ideal isovists.

Each frame's surfels extend to the next observed cell, so their fragments cover every possible
surface. Each frame then votes on each fragment: its rays either end on it or pass through it.
Votes from several positions locate an edge to a fraction of a cell.
"""

from typing import NamedTuple

import numpy as np
import torch

from isovist_wm_ros.isovist.grid import Grid
from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.isovist.projection import GridParams, project_points
from isovist_wm_ros.isovist.reprojection import (
    NORMAL,
    OFFSET,
    RANGE,
    SOURCE,
    Fragments,
    allocate_fragments,
    rasterize_surfels,
)
from isovist_wm_ros.isovist.surfels import (
    Surfels,
    add_vectors,
    dot,
    fit_surfels,
    get_vector,
    rotate_vector,
    scale_vector,
)
from isovist_wm_ros.model.candidates.builder import CpuCandidateBuilder
from isovist_wm_ros.model.candidates.interface import CandidateLayout, CandidateQuery
from isovist_wm_ros.model.keyframes import MemoryFrame

LAYER_COUNT = 4
# The evidence channels of a layer, each in [-1, 1].
(
    HIT_PROXIMITY,  # of the point to the nearest ray that hit its surface
    MISS_DISTANCE,  # from the nearest ray that passed the surface
    MEAN_COVERAGE,
    NEWEST_COVERAGE,
    SUPPORTING_VIEWS,
    BELOW_MIN_ROOF,  # distance below the lower bound on the height of its wall
    BELOW_MAX_ROOF,
    NORMAL_Z,
    NORMAL_LATERAL,
    SURFEL_OFFSET,
    IS_RECALLED,
) = range(11)
CHANNELS_PER_LAYER = IS_RECALLED + 1

_FRAGMENTS_PER_CELL = 8
_BOUNDARY_EXTENT = 0.97
_RECALL_UNCERTAINTY_M = 0.6  # odometry may have drifted since an earlier visit
_ROOF_SEARCH_COLUMNS = 5
# The ground under a frame has half of its surfels, but covers few cells from this distance on.
_REMOTE_DISTANCE_M, _REMOTE_MIN_ELEVATION_RAD = 12.0, np.radians(-25.0)


class SurfelFrame(NamedTuple):
    """One isovist, prepared once for reprojection to many targets."""

    depth: np.ndarray
    surfels: Surfels
    upper_surfels: Surfels  # those above _REMOTE_MIN_ELEVATION_RAD
    roof_bounds: np.ndarray  # (rows, cols, 2) on the height of the wall in each cell, m, or NaN


class SurfelCandidateBuilder(CpuCandidateBuilder[SurfelFrame]):
    layout = CandidateLayout(
        layer_count=LAYER_COUNT,
        reprojection_channel_count=LAYER_COUNT * CHANNELS_PER_LAYER,
        encoded_layer_count=LAYER_COUNT,
        gap_channels=None,
        storage_dtype=torch.float32,
    )

    @staticmethod
    def prepare_frame(grid: Grid, frame: MemoryFrame) -> SurfelFrame:
        depth = frame.depth
        surfels = fit_surfels(grid.params, depth, _BOUNDARY_EXTENT)  # in row-major order
        count = np.isfinite(depth[grid.elevations > _REMOTE_MIN_ELEVATION_RAD]).sum()
        upper = Surfels(*(field[:count] for field in surfels))
        upper = upper._replace(corners=surfels.corners[: 4 * count])
        return SurfelFrame(depth, surfels, upper, _compute_roof_bounds(grid.params, depth))

    def reproject_frames(
        self,
        frames: list[SurfelFrame],
        query: CandidateQuery,
        ranges: np.ndarray,
        evidence: np.ndarray,
    ) -> None:
        grid = self.grid.params
        fragments = allocate_fragments(grid, _FRAGMENTS_PER_CELL)
        for index, (frame, target_from_frame) in enumerate(
            zip(frames, query.target_from_frames, strict=True)
        ):
            uncertainty_m = _RECALL_UNCERTAINTY_M * (index >= query.recent_count)
            is_remote = index > 0 and np.linalg.norm(target_from_frame[:3, 3]) > _REMOTE_DISTANCE_M
            surfels = frame.upper_surfels if is_remote else frame.surfels
            rasterize_surfels(grid, surfels, target_from_frame, fragments, index, uncertainty_m)
        points, normals, locations, votes = _list_fragments(grid, fragments)
        for index, frame_from_target in enumerate(np.linalg.inv(query.target_from_frames)):
            depth, _, _, roof_bounds = frames[index]
            _vote_on_fragments(
                grid, depth, roof_bounds, frame_from_target, points, normals, votes, index == 0
            )
        flat_ranges = ranges.reshape(LAYER_COUNT, -1)
        flat_evidence = evidence.reshape(LAYER_COUNT, CHANNELS_PER_LAYER, -1)
        _write_layers(
            grid, fragments, locations, votes, query.recent_count, flat_ranges, flat_evidence
        )

    def to_forecast_image(self, depth: np.ndarray) -> np.ndarray:
        return np.nan_to_num(depth, nan=0.0, posinf=self.grid.max_range)


@compile_kernel
def _compute_roof_bounds(grid: GridParams, depth: np.ndarray) -> np.ndarray:
    """Return (rows, cols, 2) bounds on the height of the wall in each cell, or NaN.

    A wall ends between its highest hit and the next ray, and its roofline tends to be level.
    """
    rows, cols = depth.shape
    cosines, slopes = np.cos(grid.elevations), np.tan(grid.elevations)
    bounds = np.full((rows, cols, 2), np.nan, np.float32)
    for col in range(cols):
        for row in range(1, rows):
            distance, distance_above = (
                depth[row, col] * cosines[row],
                depth[row - 1, col] * cosines[row - 1],
            )
            if abs(distance_above - distance) < 0.1 + 0.005 * distance < np.inf:
                bounds[row, col, 0] = bounds[row - 1, col, 0]
                bounds[row, col, 1] = bounds[row - 1, col, 1]
            elif distance_above > distance and slopes[row] > -0.05:
                bounds[row, col, 0], bounds[row, col, 1] = (
                    distance * slopes[row],
                    distance * slopes[row - 1],
                )
    # Intersect the bounds along each wall, for as long as one height satisfies all of them.
    merged = bounds.copy()
    for row in range(rows):
        for col in range(cols):
            if np.isnan(bounds[row, col, 0]):
                continue
            low, high = bounds[row, col, 0], bounds[row, col, 1]
            if low == bounds[row - 1, col, 0]:
                merged[row, col, 0] = merged[row - 1, col, 0]
                merged[row, col, 1] = merged[row - 1, col, 1]
                continue
            lower_row = row  # well below the roofline, so that the neighbors there are wall too
            while lower_row < min(row + 4, rows - 1) and bounds[lower_row + 1, col, 0] == low:
                lower_row += 1
            is_extending = [True, True]
            for step in range(1, _ROOF_SEARCH_COLUMNS + 1):
                for side in range(2):
                    sign = 2 * side - 1
                    neighbor, previous_col = (
                        (col + sign * step) % cols,
                        (col + sign * (step - 1)) % cols,
                    )
                    is_extending[side] &= (
                        abs(depth[lower_row, neighbor] / depth[lower_row, previous_col] - 1) < 0.25
                        and bounds[lower_row, neighbor, 0] < high
                        and bounds[lower_row, neighbor, 1] > low
                    )
                    if is_extending[side]:
                        low = max(low, bounds[lower_row, neighbor, 0])
                        high = min(high, bounds[lower_row, neighbor, 1])
            merged[row, col, 0], merged[row, col, 1] = low, high
    return merged


# Columns of `votes`. _DECISION is 1 for a certain surface, -1 for none, and 0 while undecided.
(
    _HIT_DISTANCE,
    _MISS_DISTANCE,
    _COVERAGE_SUM,
    _NEWEST_COVERAGE,
    _VOTE_COUNT,
    _MIN_ROOF,
    _MAX_ROOF,
    _MAX_COVERAGE,
    _DECISION,
) = range(9)
_UNSET_M = np.float32(1e4)


@compile_kernel
def _list_fragments(
    grid: GridParams, fragments: Fragments
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the points, normals, (cell, slot) locations and initial votes of all fragments."""
    counts, fields = fragments
    rays = grid.directions.reshape(-1, 3)
    total = counts.sum()
    points, normals = np.empty((total, 3), np.float32), np.empty((total, 3), np.float32)
    locations = np.empty((total, 2), np.int32)
    votes = np.zeros((total, _DECISION + 1), np.float32)
    i = 0
    for cell in range(len(counts)):
        for slot in range(counts[cell]):
            for k in range(3):
                points[i, k] = rays[cell, k] * fields[slot, cell, RANGE]
                normals[i, k] = fields[slot, cell, NORMAL + k]
            locations[i, 0], locations[i, 1] = cell, slot
            votes[i, _HIT_DISTANCE] = votes[i, _MISS_DISTANCE] = votes[i, _MAX_ROOF] = _UNSET_M
            votes[i, _MIN_ROOF] = -_UNSET_M
            i += 1
    return points, normals, locations, votes


@compile_kernel
def _vote_on_fragments(
    grid: GridParams,
    depth: np.ndarray,
    roof_bounds: np.ndarray,
    frame_from_target: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    votes: np.ndarray,
    is_newest: bool,
) -> None:
    """Add one frame's votes: whether its four rays around each point end on or pass its plane."""
    rows, cols, rays = grid.rows, grid.cols, grid.directions.reshape(-1, 3)
    projected = np.empty((3, len(points)), np.float32)
    project_points(grid, points, frame_from_target, projected)
    matrix = frame_from_target.astype(np.float32)
    max_range, half, zero = np.float32(grid.max_range), np.float32(0.5), np.float32(0)
    for i in range(len(points)):
        distance, v, u = projected[2, i], projected[0, i] - half, projected[1, i] - half
        if votes[i, _DECISION] or distance > max_range or not 0 <= v < rows - 1:
            continue
        point = add_vectors(
            rotate_vector(matrix, get_vector(points, i)), (matrix[0, 3], matrix[1, 3], matrix[2, 3])
        )
        normal = rotate_vector(matrix, get_vector(normals, i))
        normal = scale_vector(normal, np.copysign(np.float32(1), dot(normal, point)))
        plane, tolerance = dot(normal, point), np.float32(0.15) + np.float32(0.008) * distance
        row, col = int(v), int(np.floor(u))
        row_fraction, col_fraction = v - np.float32(row), u - np.float32(col)
        hit_weight = miss_weight = zero
        for corner in range(4):
            r, c = row + (corner >> 1), col + (corner & 1)
            c += cols * ((c < 0) - (c >= cols))
            measured = depth[np.uint32(r), np.uint32(c)]
            weight = (row_fraction if corner >> 1 else np.float32(1) - row_fraction) * (
                col_fraction if corner & 1 else np.float32(1) - col_fraction
            )
            clipped = max_range if measured > max_range else measured
            overshoot = clipped * dot(normal, get_vector(rays, np.uint32(r * cols + c))) - plane
            if overshoot > tolerance:
                miss_weight += weight
            elif overshoot >= -tolerance and measured <= max_range:
                hit_weight += weight
                if roof_bounds[r, c, 0] < _UNSET_M:
                    votes[i, _MIN_ROOF] = max(votes[i, _MIN_ROOF], roof_bounds[r, c, 0] - point[2])
                    votes[i, _MAX_ROOF] = min(votes[i, _MAX_ROOF], roof_bounds[r, c, 1] - point[2])
        if hit_weight + miss_weight < 0.3:
            continue  # occluded in this frame
        coverage = hit_weight / (hit_weight + miss_weight)
        votes[i, _HIT_DISTANCE] = min(votes[i, _HIT_DISTANCE], (1 - coverage) * distance)
        if miss_weight > 0:
            votes[i, _MISS_DISTANCE] = min(votes[i, _MISS_DISTANCE], coverage * distance)
        votes[i, _COVERAGE_SUM] += coverage
        votes[i, _VOTE_COUNT] += 1
        votes[i, _MAX_COVERAGE] = max(votes[i, _MAX_COVERAGE], coverage)
        if is_newest:
            votes[i, _NEWEST_COVERAGE] = half + half * coverage
        if miss_weight > 0.99 and votes[i, _MAX_COVERAGE] < half:
            votes[i, _DECISION] = -1  # rays pass through, and no newer frame disagrees
        elif hit_weight > 0.99 and votes[i, _MISS_DISTANCE] == _UNSET_M:
            votes[i, _DECISION] = 1


@compile_inline
def _quantize(value: float) -> np.int8:
    return np.int8(min(max(value, -1.0), 1.0) * 127)


@compile_inline
def _compute_signed_root(value: float) -> float:
    """Return the signed square root, which gives values near zero more quantization levels."""
    return np.copysign(np.sqrt(abs(value)), value)


@compile_kernel
def _write_layers(
    grid: GridParams,
    fragments: Fragments,
    locations: np.ndarray,
    votes: np.ndarray,
    recent_count: int,
    ranges: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Write each cell's nearest fragments that were not rejected, up to the first certain one."""
    fields, rays = fragments.fields, grid.directions.reshape(-1, 3)
    pitch = 2 * np.pi / grid.cols
    layer = 0
    for i in range(len(locations)):
        cell, slot = locations[i, 0], locations[i, 1]
        if slot == 0:
            layer = 0
        if layer == LAYER_COUNT or votes[i, _DECISION] < 0:
            continue
        distance = fields[slot, cell, RANGE]
        normal = (
            fields[slot, cell, NORMAL],
            fields[slot, cell, NORMAL + 1],
            fields[slot, cell, NORMAL + 2],
        )
        ray, vote_count = get_vector(rays, cell), votes[i, _VOTE_COUNT]
        ranges[layer, cell] = min(distance, grid.max_range)
        out = evidence[layer]
        out[HIT_PROXIMITY, cell] = _quantize(
            1 - _compute_signed_root(votes[i, _HIT_DISTANCE] / distance)
        )
        out[MISS_DISTANCE, cell] = _quantize(
            _compute_signed_root(votes[i, _MISS_DISTANCE] / distance)
        )
        out[MEAN_COVERAGE, cell] = _quantize(votes[i, _COVERAGE_SUM] / max(vote_count, 1))
        out[NEWEST_COVERAGE, cell] = _quantize(votes[i, _NEWEST_COVERAGE])
        out[SUPPORTING_VIEWS, cell] = _quantize(vote_count / 8)
        if votes[i, _MAX_ROOF] < _UNSET_M:
            out[BELOW_MIN_ROOF, cell] = _quantize(
                _compute_signed_root(votes[i, _MIN_ROOF] / (distance * pitch))
            )
            out[BELOW_MAX_ROOF, cell] = _quantize(
                _compute_signed_root(votes[i, _MAX_ROOF] / (distance * pitch))
            )
        out[NORMAL_Z, cell] = _quantize(abs(normal[2]))
        lateral = normal[1] * ray[0] - normal[0] * ray[1]
        out[NORMAL_LATERAL, cell] = _quantize(lateral if dot(normal, ray) > 0 else -lateral)
        out[SURFEL_OFFSET, cell] = _quantize(fields[slot, cell, OFFSET])
        out[IS_RECALLED, cell] = 127 * (fields[slot, cell, SOURCE] >= recent_count)
        layer = LAYER_COUNT if votes[i, _DECISION] > 0 else layer + 1
