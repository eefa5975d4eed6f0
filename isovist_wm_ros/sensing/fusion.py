"""Fusion of the isovists of several sensors into one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from isovist_wm_ros.isovist import Grid, compute_relative_pose, get_heading
from isovist_wm_ros.isovist.frames import IsovistFrame, SensorView
from isovist_wm_ros.isovist.jit import compile_kernel
from isovist_wm_ros.sensing.deskew import transform_points

_OCCLUSION_RATIO = 1.1
_OCCLUSION_MARGIN_M = 0.2
_COLUMN_RADIUS = 2  # bridges the empty columns between a sensor's firings


def fuse_frames(
    grid: Grid,
    reference: IsovistFrame,
    new_frames: Sequence[IsovistFrame],
    reused_frames: Sequence[IsovistFrame],
) -> IsovistFrame:
    """Return `reference` with the returns of the other sensors' frames, seen from its origin.

    No sensor measured the rays from that origin to those returns. So the other sensors' misses are
    not copied, and `views` holds the measured images, except for `reused_frames`, which an earlier
    result already listed.
    """
    points, visible = [reference.points], np.zeros(grid.shape, bool)
    frames = (reference, *new_frames, *reused_frames)
    for frame in frames:
        reference_from_frame = compute_relative_pose(
            reference.world_from_isovist, frame.world_from_isovist
        )
        if frame is not reference:
            points.append(transform_points(frame.points, reference_from_frame))
        column_shift = round(-float(get_heading(reference_from_frame)) * grid.cols / (2 * np.pi))
        visible |= True if frame.visible is None else np.roll(frame.visible, column_shift, axis=1)
    all_points = np.concatenate(points)
    depth = _merge_depths(reference.depth, grid.from_points(all_points[len(reference.points) :]))
    labels = [frame.labels for frame in frames if frame.labels is not None]
    return replace(
        reference,
        depth=depth,
        visible=visible | ~np.isnan(depth),
        points=all_points,
        labels=np.concatenate(labels) if len(labels) == len(frames) else None,
        views=tuple(SensorView(f.world_from_isovist, f.depth) for f in (reference, *new_frames)),
    )


@compile_kernel
def _merge_depths(measured: np.ndarray, reprojected: np.ndarray) -> np.ndarray:
    """Return the nearer surface of two (rows, cols) images in each cell.

    A `reprojected` surface is omitted if it is behind the `measured` rings above and below it.
    """
    rows, cols = measured.shape
    merged, occluder_ranges = measured.copy(), np.zeros((rows, cols), np.float32)
    for first_row, end_row, step in ((0, rows, 1), (rows - 1, -1, -1)):
        ring_ranges = np.full(cols, np.inf, np.float32)  # of the last measured cell
        for row in range(first_row, end_row, step):
            for col in range(cols):
                if not np.isnan(measured[row, col]):
                    first_col = max(col - _COLUMN_RADIUS, 0)
                    ring_ranges[first_col : col + _COLUMN_RADIUS + 1] = measured[row, col]
            for col in range(cols):
                occluder_ranges[row, col] = max(occluder_ranges[row, col], ring_ranges[col])
    for row in range(rows):
        for col in range(cols):
            max_range = _OCCLUSION_RATIO * occluder_ranges[row, col] + _OCCLUSION_MARGIN_M
            if reprojected[row, col] < max_range:
                merged[row, col] = np.fmin(measured[row, col], reprojected[row, col])
    return merged
