"""Tensor operations on square windows of the latent map, shared by training and inference.

A window has the shape (B, channels, x, y). A planar pose is (x, y, heading) in m and radians,
relative to the window's center.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from isovist_wm_ros.isovist import get_heading
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.model.constants import (
    MAP_CELL_SIZE_M,
    MAP_FEATURE_COUNT,
    MAP_LEVEL_HEIGHT_M,
    MAP_WINDOW_CELLS,
    MAP_WRITE_RADIUS_M,
)
from isovist_wm_ros.model.encoder_input import COLUMN_STATISTIC_COUNT, WALL_HEIGHT

# Weighted sums: the weight; free, wall and skyline evidence; two heights; the learned features.
MAP_CHANNEL_COUNT = 6 + MAP_FEATURE_COUNT


def get_window_center(memory_from_isovist: Pose) -> np.ndarray:
    """Return the (..., 2) integer x and y of the cell corner that is nearest to each pose."""
    return np.rint(memory_from_isovist[..., :2, 3] / MAP_CELL_SIZE_M).astype(np.int64)


def get_map_level(memory_from_isovist: Pose) -> int:
    """Return the index of the map layer at a pose's height."""
    return round(memory_from_isovist[2, 3] / MAP_LEVEL_HEIGHT_M)


def to_planar_poses(center: np.ndarray, memory_from_isovists: Pose) -> np.ndarray:
    """Return (..., 3) float32 planar poses in the window around the cell corner `center`."""
    xy = memory_from_isovists[..., :2, 3] - MAP_CELL_SIZE_M * center
    return np.concatenate([xy, get_heading(memory_from_isovists)[..., None]], -1, dtype=np.float32)


def project_features_to_map(columns: Tensor, planar_poses: Tensor, cell_count: int) -> Tensor:
    """Return the (B, MAP_CHANNEL_COUNT, cell_count, cell_count) sums that B frames contribute.

    `columns` is the encoder's output for each frame, and `planar_poses` (B, 3) its pose.
    """
    x, y, heading = _compute_cell_offsets(planar_poses, cell_count)
    distance, column_count = torch.sqrt(x * x + y * y), columns.shape[2]
    azimuth = math.pi + heading - torch.atan2(y, x)
    index = ((azimuth * (column_count / math.tau)).floor().long() % column_count).flatten(1)
    statistics, features = (
        part.gather(2, index[:, None].expand(-1, part.shape[1], -1)).unflatten(
            2, distance.shape[1:]
        )
        for part in (
            columns[:, :COLUMN_STATISTIC_COUNT].detach(),
            columns[:, COLUMN_STATISTIC_COUNT:],
        )
    )
    ranges, heights = statistics[:, :WALL_HEIGHT], statistics[:, WALL_HEIGHT:]

    cells_beyond = (distance[:, None] - ranges) / MAP_CELL_SIZE_M
    free = (0.5 - cells_beyond[:, :1]).clamp(0, 1)
    hits = (1 - cells_beyond[:, 1:].abs()).clamp(min=0)
    falloff = (distance < MAP_WRITE_RADIUS_M) / (1 + distance / 30)  # columns widen with distance
    evidence = torch.cat([free, hits], dim=1) * (ranges > 0) * falloff[:, None]
    weight = evidence.amax(1, keepdim=True)
    return torch.cat(
        [weight, evidence, evidence[:, 1:] * heights.log1p(), weight * features], dim=1
    )


def accumulate_map_features(sums: Tensor, update: Tensor, max_weight: float) -> Tensor:
    """Return `sums + update`, scaled down in each cell whose weight exceeds `max_weight`."""
    total = sums + update
    return total / (total[..., :1, :, :].detach() / max_weight).clamp(min=1)


def rasterize_path_segment(path_segment: Tensor) -> Tensor:
    """Return a 2-channel window: proximity to a move, and to the line ahead of its end.

    `path_segment` (B, 2, 3) holds the planar poses at the start and the end of the move.
    """
    x, y, heading = _compute_cell_offsets(path_segment[:, 1], MAP_WINDOW_CELLS)
    start_x, start_y, _ = (path_segment[:, 0] - path_segment[:, 1])[:, :, None, None].unbind(1)
    fraction = ((x * start_x + y * start_y) / (start_x**2 + start_y**2 + 1e-3)).clamp(0, 1)
    to_segment = (x - fraction * start_x) ** 2 + (y - fraction * start_y) ** 2
    forward, left = x * heading.cos() + y * heading.sin(), y * heading.cos() - x * heading.sin()
    to_line = left**2 + (forward * torch.where(forward > 0, 0.1, 1.0)) ** 2
    return 3 / (1 + torch.stack([to_segment, to_line], dim=1) / MAP_CELL_SIZE_M**2)


def sample_window(window: Tensor, planar_poses: Tensor, points: Tensor) -> Tensor:
    """Return (B, channels, N, M) bilinear samples at `points` (N, M, 2) in each pose's frame."""
    x, y, heading = planar_poses[:, :, None, None].unbind(1)
    cos, sin, (forward, left) = heading.cos(), heading.sin(), points.unbind(-1)
    yx = torch.stack([y + sin * forward + cos * left, x + cos * forward - sin * left], dim=-1)
    return F.grid_sample(window, yx / (MAP_CELL_SIZE_M * MAP_WINDOW_CELLS / 2), align_corners=False)


def _compute_cell_offsets(planar_poses: Tensor, cell_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return each cell's x and y offset from the poses, and their headings, for (B, x, y)."""
    indices = torch.arange(cell_count, device=planar_poses.device)
    axis = MAP_CELL_SIZE_M * (indices - (cell_count - 1) / 2)
    x, y, heading = planar_poses[:, :, None, None].unbind(1)
    return axis[:, None] - x, axis[None] - y, heading
