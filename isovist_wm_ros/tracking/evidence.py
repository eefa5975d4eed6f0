"""Evidence of motion: how a scan's pillars compare with the free space of earlier scans."""

from collections import deque

import numpy as np

from isovist_wm_ros.tracking.free_space import FREE, ON_SURFACE, FreeSpace
from isovist_wm_ros.tracking.pillars import SAMPLE_COUNT

# Young references overlap most with the current view, and old ones reveal slow motion.
_REFERENCE_AGES_S = np.array([0.2, 0.5, 1.0, 2.0])
_MIN_SPACING_S = 0.09
_MIN_STATIC_AGE_S = 0.75  # a younger reference also matches a walking person
_MAX_EXTRAPOLATION_S = 1.3  # of a constant velocity into the past
_JUMP_MIN_COUNT, _JUMP_FREE_RATIO = 12, 0.5


def is_pose_jump(static_samples: np.ndarray, scan: FreeSpace) -> bool:
    """Return whether `scan` sees through so much static structure that its pose has jumped."""
    counts = np.bincount(scan.classify_points(static_samples), minlength=FREE + 1)
    return bool(counts[FREE] > max(_JUMP_MIN_COUNT, _JUMP_FREE_RATIO * counts[ON_SURFACE]))


class ScanHistory:
    """The free space of the scans of the last two seconds, and always of the newest scan."""

    def __init__(self) -> None:
        self._scans: deque[FreeSpace] = deque()

    def add_scan(self, scan: FreeSpace) -> None:
        if not self._scans or scan.timestamp - self._scans[-1].timestamp > _MIN_SPACING_S:
            self._scans.append(scan)
        while scan.timestamp - self._scans[0].timestamp > _REFERENCE_AGES_S[-1]:
            self._scans.popleft()

    def select_references(self, timestamp: float) -> list[FreeSpace]:
        """Return the distinct scans nearest to the reference ages, youngest first."""
        if not self._scans:
            return []
        ages = timestamp - np.array([scan.timestamp for scan in self._scans])
        indices = set(np.abs(ages[:, None] - _REFERENCE_AGES_S).argmin(axis=0).tolist())
        return [self._scans[index] for index in sorted(indices, reverse=True)]


class MotionEvidence:
    """The (N, SAMPLE_COUNT, 3) `samples` of one scan, classified by each reference scan."""

    def __init__(self, samples: np.ndarray, references: list[FreeSpace], timestamp: float) -> None:
        self._samples = samples
        self._references = [
            (timestamp - scan.timestamp, scan, scan.classify_points(samples)) for scan in references
        ]
        is_new, is_old = np.zeros((2, *samples.shape[:2]), bool)
        for age, _, states in self._references:
            is_new |= states == FREE
            if age > _MIN_STATIC_AGE_S:
                is_old |= states == ON_SURFACE
        self.appeared = _average_samples(is_new)  # (N,) fraction that lies in former free space
        self.is_unchanged = _average_samples(is_old & ~is_new) > 0.5  # (N,)

    def compare_with_static(
        self, indices: np.ndarray, velocities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Test the pillars at `indices` by moving them back in time at (M, 2) `velocities`.

        Returns how much better that matches the references than standing still does, in [-1.5, 1],
        and whether a reference shows the pillar in its current position and not in the former one.
        """
        references = [item for item in self._references if item[0] < _MAX_EXTRAPOLATION_S]
        references = references or self._references[:1]
        samples = self._samples.take(indices, axis=0)
        motions = np.zeros_like(samples)
        motions[:, :, :2] = velocities[:, None]
        gains, is_refuted = np.zeros(samples.shape[:2]), np.zeros(samples.shape[:2], bool)
        for age, scan, states in references:
            moved = scan.classify_points(samples - age * motions)
            is_static_match = states.take(indices, axis=0) == ON_SURFACE
            gains += ((moved == ON_SURFACE) - 0.5 * (moved == FREE) - is_static_match) / len(
                references
            )
            is_refuted |= is_static_match & (moved == FREE)
        return _average_samples(gains), _average_samples(is_refuted) > 0


def _average_samples(values: np.ndarray) -> np.ndarray:
    """Return `values.mean(axis=1)`, which NumPy is slow to compute over so short an axis."""
    return values @ np.full(SAMPLE_COUNT, 1 / SAMPLE_COUNT)
