"""Registration of each track's accumulated shape with its pillars in the newest scan."""

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel
from isovist_wm_ros.tracking.pillar_sets import sort_by_label
from isovist_wm_ros.tracking.pillars import compute_cell_size

_KERNEL_WIDTHS_CELLS = (1.5, 1.5, 0.8, 0.8)  # one per iteration, from coarse to fine
_MAX_PILLAR_COUNT = 48  # per side of one registration; larger sets are subsampled
_AREA_EXPONENT = 0.75  # of a pillar's weight: one with few returns has an imprecise centroid
_MIN_CURVATURE = 0.04
_DAMPING = 0.1  # of the Newton step
_X, _Y, _TOP, _WEIGHT = range(4)  # rows of a gathered set


@compile_kernel
def register_shapes(
    shapes: np.ndarray, observed: np.ndarray, initial_shifts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (T, 2) shift that aligns each track's shape with its observed pillars.

    The shift maximizes the kernel correlation of the two sets. The second result is its (T, 2, 2)
    normalized curvature: 1 where the shift is fully constrained, near 0 along a flat side, and
    exactly 0 for a track that overlaps no observed pillar.
    """
    track_count = len(initial_shifts)
    shape_order, shape_starts = sort_by_label(shapes["track"].copy(), track_count)
    observed_order, observed_starts = sort_by_label(observed["track"].copy(), track_count)
    shifts, curvatures = initial_shifts.copy(), np.zeros((track_count, 2, 2))
    for track in range(track_count):
        members = observed_order[observed_starts[track] : observed_starts[track + 1]]
        if not len(members):
            continue
        origin = observed[members[0]].xy
        cell_size = compute_cell_size(observed[members[0]].range)
        target = _gather_pillars(observed, members, origin, cell_size)
        members = shape_order[shape_starts[track] : shape_starts[track + 1]]
        source = _gather_pillars(shapes, members, origin, cell_size)
        for width in _KERNEL_WIDTHS_CELLS:
            _step_shift(source, target, width * cell_size, shifts[track], curvatures[track])
    return shifts, curvatures


@compile_inline
def _approximate_gaussian(squared: np.float32) -> np.float32:
    """Return about exp(-squared / 2), as (1 - squared / 32)^16, which vectorizes."""
    value = np.maximum(np.float32(1) - squared * np.float32(1 / 32), np.float32(0))
    for _ in range(4):
        value *= value
    return value


@compile_kernel
def _gather_pillars(
    pillars: np.ndarray, members: np.ndarray, origin: np.ndarray, cell_size: float
) -> np.ndarray:
    """Return evenly spaced `members` as a (4, N) set, relative to `origin`.

    Weights are divided by the local density. Returns are densest near the sensor, so a long side
    would otherwise appear to move with the sensor.
    """
    count = min(len(members), _MAX_PILLAR_COUNT)
    out, weights = np.empty((4, count), np.float32), np.empty(count, np.float32)
    for slot in range(count):
        pillar = pillars[members[slot * len(members) // count]]
        out[_X, slot], out[_Y, slot] = pillar.xy[0] - origin[0], pillar.xy[1] - origin[1]
        out[_TOP, slot], weights[slot] = pillar.top, pillar.area**_AREA_EXPONENT
    scale = np.float32((_KERNEL_WIDTHS_CELLS[0] * cell_size) ** -2)
    for i in range(count):
        density = np.float32(1e-20)
        for j in range(count):
            dx, dy = out[_X, i] - out[_X, j], out[_Y, i] - out[_Y, j]
            density += weights[j] * _approximate_gaussian(scale * (dx * dx + dy * dy))
        out[_WEIGHT, i] = weights[i] / density
    return out


@compile_kernel
def _step_shift(
    source: np.ndarray, target: np.ndarray, sigma: float, shift: np.ndarray, curvature: np.ndarray
) -> None:
    """Advance `shift` by a Newton step of at most `sigma`, and set `curvature`."""
    total = x = y = xx = xy = yy = np.float32(0)
    scale = np.float32(1 / sigma)
    for i in range(source.shape[1]):
        source_x, source_y = (
            np.float32(source[_X, i] + shift[0]),
            np.float32(source[_Y, i] + shift[1]),
        )
        for j in range(target.shape[1]):
            dx, dy = (target[_X, j] - source_x) * scale, (target[_Y, j] - source_y) * scale
            dz = target[_TOP, j] - source[_TOP, i]
            weight = source[_WEIGHT, i] * target[_WEIGHT, j]
            weight *= _approximate_gaussian(dx * dx + dy * dy + dz * dz)
            total, x, y = total + weight, x + weight * dx, y + weight * dy
            xx, xy, yy = xx + weight * dx * dx, xy + weight * dx * dy, yy + weight * dy * dy
    if total < 1e-6:
        return
    # The log correlation has the gradient (x, y) and the Hessian -[[a, b], [b, c]].
    x, y = x / total, y / total
    a, b, c = 1.0 + x * x - xx / total, x * y - xy / total, 1.0 + y * y - yy / total
    # Clamp the eigenvalues, so that the step ascends.
    mean, spread = (a + c) / 2, np.sqrt(((a - c) / 2) ** 2 + b * b) + 1e-9
    high, low = max(mean + spread, _MIN_CURVATURE), max(mean - spread, _MIN_CURVATURE)
    ratio, center = (high - low) / (2 * spread), (high + low) / 2
    curvature[0, 0], curvature[1, 1] = center + ratio * (a - mean), center + ratio * (c - mean)
    curvature[0, 1] = curvature[1, 0] = ratio * b
    a, b, c = curvature[0, 0] + _DAMPING, curvature[0, 1], curvature[1, 1] + _DAMPING
    step_x, step_y = (c * x - b * y) / (a * c - b * b), (a * y - b * x) / (a * c - b * b)
    length = sigma / max(np.sqrt(step_x**2 + step_y**2), 1.0)
    shift[0] += length * step_x
    shift[1] += length * step_y
