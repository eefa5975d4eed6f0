"""Label each return of a scan as ground, an obstacle, a depression or overhead.

An isovist column is a vertical section. Its returns are visited from the lowest beam up, against a
ground line that starts under the robot. The line follows returns that continue it, and bends or
steps only where several returns agree. Heights are relative to the sensor, and distances are
horizontal.
"""

from typing import NamedTuple

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline
from isovist_wm_ros.mapping.cells import RAISED, SOLID, SUSPECT

# Labels of returns. An obstacle's label is its hazard: SUSPECT, RAISED or SOLID.
UNLABELED = 0  # the foot of a face, or a reflection
GROUND = 1
OVERHEAD = 7
DEPRESSION = 8  # more than a step under the ground line
DIP = 9  # less than a step under it, but possibly on the far wall of a pit

RETURN_DTYPE = np.dtype(
    [
        ("distance", np.float64),
        ("z", np.float64),
        ("noise", np.float64),  # bound on the error of z
        ("miss_slope", np.float64),  # of the lowest no-return beam since the last return, or +inf
        ("base", np.float64),  # height of the ground line at `distance`
        ("grade", np.float64),  # slope of the ground line
        ("label", np.uint8),
        ("is_face", np.bool_),  # on a near-vertical surface that is higher than a step
        ("is_riser", np.bool_),  # on a near-vertical surface of any height
    ],
    align=True,
)

_GRADE_DRIFT = 0.015  # how far unobserved ground may depart from its line, per meter
_LINE_DRIFT = 0.006  # the same, for a single return to move the line
_POINTING_ERROR_RAD = 0.004
_MAX_EXTRAPOLATED_RISE_M = 0.8
_HEIGHT_FILTER_M, _GRADE_FILTER_M = 0.3, 2.0  # distances over which the ground line is smoothed
_MIN_LINE_LENGTH_M = 0.9  # of a new ground line
_FACE_DEPTH_M, _FACE_LEAN = 0.08, 0.3  # a face stays within depth + lean * rise of its foot
_MAX_FACE_GAP_M, _MAX_FACE_GAP_SLOPE = 0.5, 0.1  # between consecutive returns from one face
_MIN_RISER_HEIGHT_M = 0.05
_MIN_REFLECTION_M = 0.4
_MAX_PIT_WIDTH_M = 3.0
_MIN_RAMP_SLOPE = 0.05  # a gentler change of height is terrain
_MAX_TREAD_M = 0.3
SLAB_THICKNESS_M = 0.3  # assumed under a surface that is seen from above


class Limits(NamedTuple):
    """MapSettings in the form that kernels take."""

    step_height: float
    robot_height: float
    max_slope: float


@compile_inline
def label_returns(
    returns: np.ndarray, count: int, ground_z: float, grade: float, limits: Limits
) -> None:
    """Label a column's first `count` returns, and set their flags, `base` and `grade`."""
    step = limits.step_height
    _mark_faces(returns, count, step)
    line_distance, line_z = 0.0, ground_z  # with `grade`, the ground line
    last_distance, last_z = 0.0, ground_z  # the farthest ground return
    is_obstructed = False  # a beam has hit an obstacle since then
    plane_grade = grade
    for index in range(count):
        point = returns[index]
        gap, run = point.distance - last_distance, point.distance - line_distance
        is_off_line = gap > 0 and abs(point.z - line_z - grade * run) > point.noise
        if is_off_line and _is_on_plane(returns, index, count, ground_z, plane_grade):
            # The floor resumes behind a ramp or a curb that the line has followed.
            line_z, grade = ground_z + plane_grade * line_distance, plane_grade
        if gap <= 0:
            point.base, run = _find_passed_ground(returns, index, ground_z), 0.0
        else:
            # A wall may stand far beyond the end of the slope that the line follows.
            max_rise = _MAX_EXTRAPOLATED_RISE_M if point.is_face else np.inf
            point.base = line_z + min(max(grade * run, -max_rise), max_rise)
        point.grade, height = grade, point.z - point.base
        drift = _GRADE_DRIFT * run + _POINTING_ERROR_RAD * point.distance
        tolerance = max(step, drift, 1.5 * point.noise + _LINE_DRIFT * run)
        is_ground = abs(height) <= tolerance and not point.is_face

        if is_obstructed and height > point.noise + _GRADE_DRIFT * run:
            is_ground = False  # the top of the obstacle, seen against a line that has drifted
        is_low = gap > 0 and height < -point.noise - _LINE_DRIFT * run
        if gap > 0 and not point.is_riser:
            if abs(height) <= min(point.noise + _LINE_DRIFT * run, tolerance):
                line_distance = point.distance
                line_z = point.base + height * run / (run + _HEIGHT_FILTER_M)
                grade += height * min(run / _HEIGHT_FILTER_M, 1.0) / (run + _GRADE_FILTER_M)
            elif abs(point.z - last_z) <= step + limits.max_slope * gap:
                # A new line starts within a step of the old one, or meets it in the gap. It is
                # extrapolated back by at most its own length.
                slope, length = _fit_line(returns, index, count, 2 if height < 0 else 3, run)
                start_height = height - (slope - grade) * (min(run, length) + _HEIGHT_FILTER_M)
                is_bend = abs(slope - grade) * length > 2 * point.noise and (
                    height * start_height <= 0 or abs(start_height) <= point.noise
                )
                if abs(slope) <= limits.max_slope and (is_bend or is_ground):
                    line_distance, line_z, is_ground = point.distance, point.z, True
                    grade = slope if is_bend else grade
                    is_low &= not is_bend

        if is_low:
            point.label = _label_low_return(returns, index, count, tolerance, step)
        elif is_ground:
            point.label = GROUND
        elif height > tolerance:
            is_steep = point.z - last_z > limits.max_slope * gap + point.noise
            point.label = _label_high_return(
                returns, index, count, run, tolerance, is_steep, limits
            )
        else:
            point.label = UNLABELED
        if gap > 0 and point.label == GROUND:
            last_distance, last_z, is_obstructed = point.distance, point.z, False
        elif gap > 0 and RAISED <= point.label <= SOLID:
            is_obstructed = True


@compile_inline
def _mark_faces(returns: np.ndarray, count: int, step_height: float) -> None:
    """Flag the returns from near-vertical surfaces that rise by more than `step_height`."""
    foot = 0
    while foot < count:
        end, rise = foot + 1, 0.0
        while end < count:
            next_rise = returns[end].z - returns[foot].z
            run = abs(returns[end].distance - returns[foot].distance)
            if run > _FACE_DEPTH_M + _FACE_LEAN * next_rise:
                break
            if next_rise - rise > _MAX_FACE_GAP_M + _MAX_FACE_GAP_SLOPE * returns[end].distance:
                break  # such as the floor and the ceiling above it, with dropouts in between
            end, rise = end + 1, next_rise
        is_riser = rise > _MIN_RISER_HEIGHT_M
        end = end if is_riser else foot + 1
        for index in range(foot, end):
            returns[index].is_face, returns[index].is_riser = rise > step_height, is_riser
        foot = end


@compile_inline
def _is_on_plane(
    returns: np.ndarray, first: int, count: int, ground_z: float, grade: float
) -> bool:
    """Return whether return `first` and the next one lie on the robot's ground plane."""
    is_on_plane = first + 1 < count
    for index in range(first, min(first + 2, count)):
        point = returns[index]
        is_on_plane &= abs(point.z - ground_z - grade * point.distance) <= point.noise
    return is_on_plane and not returns[first].is_face


@compile_inline
def _find_passed_ground(returns: np.ndarray, index: int, ground_z: float) -> float:
    """Return the ground's height under a return that is nearer than a ground return before it."""
    distance, previous = returns[index].distance, returns[index - 1]
    if previous.label != GROUND and abs(previous.distance - distance) < _HEIGHT_FILTER_M:
        return previous.base
    near_distance, near_z, far_distance, far_z = 0.0, ground_z, np.inf, ground_z
    for earlier in range(index - 1, -1, -1):
        if returns[earlier].label == GROUND:
            if returns[earlier].distance < distance:
                near_distance, near_z = returns[earlier].distance, returns[earlier].z
                break
            far_distance, far_z = returns[earlier].distance, returns[earlier].z
    return near_z + (far_z - near_z) * (distance - near_distance) / (far_distance - near_distance)


@compile_inline
def _fit_line(
    returns: np.ndarray, first: int, count: int, min_count: int, max_length: float
) -> tuple[float, float]:
    """Return the slope, or NaN, and the length of a line through `min_count` or more returns.

    The length is doubled while the line holds: once, and then until it exceeds `max_length`.
    """
    distance, z = returns[first].distance, returns[first].z
    best_line, min_length = (np.nan, 0.0), _MIN_LINE_LENGTH_M
    for last in range(first + 1, count):
        run = returns[last].distance - distance
        if returns[last].is_face or run < -_FACE_DEPTH_M:
            break
        if run >= min_length and last - first + 1 >= min_count:
            slope = (returns[last].z - z) / run
            for index in range(first + 1, last):
                residual = returns[index].z - z - slope * (returns[index].distance - distance)
                if abs(residual) > 1.3 * returns[index].noise + _LINE_DRIFT * run:
                    return best_line
            if min_length > _MIN_LINE_LENGTH_M and run >= max_length:
                return slope, run
            best_line, min_length = (slope, run), 2 * run
    return best_line


@compile_inline
def _label_low_return(
    returns: np.ndarray, index: int, count: int, tolerance: float, step_height: float
) -> int:
    """Return the label of a return under the ground line, from where that line resumes."""
    point, pit_width = returns[index], np.inf
    for later in range(index + 1, count):
        run = returns[later].distance - point.distance
        height = returns[later].z - point.base - point.grade * run
        if height > 2 * returns[later].noise:
            break
        if height > -returns[later].noise and not returns[later].is_face:
            pit_width = run
            break
    depth = point.base - point.z
    if pit_width < -_MIN_REFLECTION_M:
        return UNLABELED  # a mirror image in a puddle: no beam passes under observed ground
    if pit_width < _MAX_PIT_WIDTH_M:
        tolerance = step_height  # the ground line holds on both sides
    if depth > tolerance:
        return DEPRESSION
    return UNLABELED if point.is_face and pit_width == np.inf else DIP


@compile_inline
def _label_high_return(
    returns: np.ndarray,
    index: int,
    count: int,
    run: float,
    tolerance: float,
    is_steep: bool,
    limits: Limits,
) -> int:
    """Return the label of a return above the ground line, `run` meters past the line's end."""
    point = returns[index]
    height = point.z - point.base
    if height > limits.robot_height + (SLAB_THICKNESS_M if point.z < 0 else 0.0):
        # Sparse beams can hit one wall under and over the height band of a short robot.
        previous = returns[max(index - 1, 0)]
        is_straddling = point.is_face and previous.is_face and previous.label == UNLABELED
        return SOLID if index > 0 and is_straddling else OVERHEAD
    is_plateau = False
    if index + 1 < count:
        next_run = returns[index + 1].distance - point.distance
        next_rise = returns[index + 1].z - point.z
        if -_FACE_DEPTH_M < next_run < _MAX_TREAD_M:
            is_steep |= next_rise > limits.max_slope * next_run + point.noise
        # A ramp would continue to rise toward the next return.
        is_plateau = (
            next_rise - point.grade * next_run + point.noise
        ) * run < next_run * height / 2
    if height < tolerance + point.noise / 2 and not point.is_face:
        return SUSPECT  # it may be a curb that is just under step_height
    if is_steep or point.is_face:
        return SOLID if height > tolerance + point.noise else RAISED
    is_abrupt = height > _MIN_RAMP_SLOPE * run + point.noise
    return RAISED if is_plateau and is_abrupt else SUSPECT
