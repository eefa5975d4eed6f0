"""Conversion of a recording to shards, in one streaming pass."""

import shutil
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from operator import attrgetter, itemgetter
from pathlib import Path
from statistics import median_low

import numpy as np

from isovist_wm_ros.datasets.moving_masks import compute_moving_masks
from isovist_wm_ros.datasets.settings import DatasetSettings
from isovist_wm_ros.datasets.shards import WalkArrays, format_shard_name, write_shard
from isovist_wm_ros.errors import SensorDataError
from isovist_wm_ros.isovist import get_heading
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.recordings import Recording
from isovist_wm_ros.sensing.messages import SECOND_NS

_MAX_WALK_FRAMES = 256
_CONTEXT_FRAMES = 5  # on each side of a step, to which that step is compared
_RATE_HISTORY_FRAMES = 100
_MIN_GAP_S = 0.5  # a few dropped scans are no gap
_GAP_INTERVAL_RATIO = 2.5
# A step is a jump if its translation (m) or turn (rad) differs from the median step by more than
# noise + jitter fraction × step + acceleration × interval² + twice the usual change between steps.
_NOISE_TOLERANCE = np.array([0.25, 0.2])
_JITTER_FRACTION = 0.25
_ACCELERATION_TOLERANCE = 3.0


def write_bag_shards(
    bag: Recording, source_index: int, settings: DatasetSettings, shards_directory: Path
) -> tuple[list[str], list[str]]:
    """Write one shard per walk, and return the shard names and the notes for the manifest.

    No walk spans a gap in time or a jump in the odometry.
    """
    split, names = settings.select_source_split(source_index), list[str]()
    segment_count = single_frame_count = 0
    for segment in _split_at_discontinuities(bag.read_frames(settings.grid)):
        segment_count += 1
        rows = (
            (frame.depth.astype(np.float16), frame.world_from_isovist, frame.stamp_ns)
            for frame in segment
        )
        while len(walk_rows := list(islice(rows, _MAX_WALK_FRAMES))) > 1:
            depth, world_from_isovists, stamps_ns = map(np.array, zip(*walk_rows, strict=True))
            times_s = (stamps_ns - stamps_ns[0]) / SECOND_NS
            masks = compute_moving_masks(settings.grid, depth, world_from_isovists, times_s)
            walk = WalkArrays(
                depth, world_from_isovists, times_s, None, split, "recorded", moving_masks=masks
            )
            names.append(format_shard_name(source_index, len(names)))
            # An interrupted run of another release may have ended its walks at other frames.
            shutil.rmtree(shards_directory / names[-1], ignore_errors=True)
            write_shard(shards_directory / names[-1], [walk])
        single_frame_count += len(walk_rows)
    if not names:
        raise SensorDataError(f"{bag.path} has no two consecutive usable scans to form a walk")
    notes = list(bag.notes)
    if segment_count > 1:
        notes.append(f"gaps or odometry jumps that end a walk: {segment_count - 1}")
    if single_frame_count:
        notes.append(f"frames skipped because a walk needs two: {single_frame_count}")
    return names, notes


def _split_at_discontinuities(frames: Iterable[IsovistFrame]) -> Iterator[Iterator[IsovistFrame]]:
    for _, epoch_frames in groupby(frames, attrgetter("epoch")):
        for _, pairs in groupby(_enumerate_segments(epoch_frames), itemgetter(0)):
            yield map(itemgetter(1), pairs)


def _enumerate_segments(frames: Iterable[IsovistFrame]) -> Iterator[tuple[int, IsovistFrame]]:
    """Yield each frame with a segment index that increases at every gap or jump."""
    window = deque[IsovistFrame | None]([None] * 2 * _CONTEXT_FRAMES, maxlen=2 * _CONTEXT_FRAMES)
    segment_index, earlier_intervals_s = 0, deque[float](maxlen=_RATE_HISTORY_FRAMES)
    for newest in chain(frames, [None] * (_CONTEXT_FRAMES - 1)):
        window.append(newest)
        if frame := window[_CONTEXT_FRAMES]:
            if (step_index := sum(map(bool, islice(window, _CONTEXT_FRAMES))) - 1) >= 0:
                context = list(filter(None, window))
                intervals_s = np.diff([item.stamp_ns for item in context]) / SECOND_NS
                interval_s, *later_intervals_s = intervals_s[step_index:].tolist()
                is_gap = _is_gap(interval_s, earlier_intervals_s, later_intervals_s)
                segment_index += is_gap or _is_jump(context, intervals_s, step_index)
                earlier_intervals_s.append(interval_s)
            yield segment_index, frame


def _is_gap(interval_s: float, *neighboring_intervals_s: Sequence[float]) -> bool:
    """Return whether `interval_s` is much longer than the median of any of the sequences."""
    return interval_s > _MIN_GAP_S and any(
        interval_s > _GAP_INTERVAL_RATIO * median_low(intervals_s)
        for intervals_s in filter(None, neighboring_intervals_s)
    )


def _is_jump(frames: Sequence[IsovistFrame], intervals_s: np.ndarray, step_index: int) -> bool:
    """Return whether the step from `frames[step_index]` to the next frame is a pose jump."""
    interval_s = intervals_s[step_index]
    poses = np.array([frame.world_from_isovist for frame in frames])
    steps = np.diff(np.column_stack([poses[:, :3, 3], np.unwrap(get_heading(poses))]), axis=0)
    steps *= interval_s / intervals_s[:, None]  # as if all intervals were equal
    # The median of five steps ignores a jump that interpolation has spread over two.
    expected_step = np.median(steps[max(step_index - 2, 0) : step_index + 3], axis=0)
    changes = _compute_magnitudes(np.diff(steps, axis=0))
    tolerance = (
        _NOISE_TOLERANCE
        + _JITTER_FRACTION * _compute_magnitudes(expected_step)
        + _ACCELERATION_TOLERANCE * interval_s**2
        + (2 * np.median(changes, axis=0) if len(changes) > 2 else 0)
    )
    return bool((_compute_magnitudes(steps[step_index] - expected_step) > tolerance).any())


def _compute_magnitudes(steps: np.ndarray) -> np.ndarray:
    """Return (..., 2) distances and absolute turns of (..., 4) steps in x, y, z and heading."""
    return np.stack([np.linalg.norm(steps[..., :3], axis=-1), np.abs(steps[..., 3])], axis=-1)
