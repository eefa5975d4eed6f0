"""Analytic boxes, ellipsoids and cylinders that intersect rays without being in a scene's mesh.

They can move, be porous and be resampled for each walk with no acceleration structure to rebuild.
A primitive is one row of FIELD_COUNT numbers, indexed by the constants below.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel

X, Y, Z, HALF_X, HALF_Y, HALF_Z, YAW, SLOPE, SHAPE, DENSITY, REFLECTIVITY, PERIOD, DUTY = range(13)
FIELD_COUNT = 13
BOX, ELLIPSOID, CYLINDER = range(3)
OPAQUE = 1e9

_SECTOR_COUNT = 512
_LEAF_CLUSTER_SIZE_M = 0.45  # size of the clusters and gaps in foliage


def make_primitives(
    center: tuple[ArrayLike, ArrayLike, ArrayLike],
    half_size: tuple[ArrayLike, ArrayLike, ArrayLike],
    shape: ArrayLike = BOX,
    *,
    yaw: ArrayLike = 0.0,
    slope: ArrayLike = 0.0,
    density: ArrayLike = OPAQUE,
    reflectivity: ArrayLike = 0.4,
    period: ArrayLike = 0.0,
    duty: ArrayLike = 1.0,
) -> np.ndarray:
    """Return (..., FIELD_COUNT) primitives from values that broadcast.

    `slope` shears a primitive upward along its x axis. `density` is the extinction per meter of a
    porous one. A positive `period` makes it a row of bars along x. `duty` is the fraction that the
    bars, or else the leaves, fill.
    """
    values = (*center, *half_size, yaw, slope, shape, density, reflectivity, period, duty)
    primitives = np.empty((*np.broadcast(*values).shape, FIELD_COUNT))
    for column, value in enumerate(values):
        primitives[..., column] = value
    return primitives


def place_objects(objects: np.ndarray, positions: np.ndarray, yaw: ArrayLike) -> np.ndarray:
    """Return (parts * N, FIELD_COUNT) primitives in the world frame.

    `objects` is (parts, N, FIELD_COUNT), each in its own frame; `positions` is (N, 3).
    """
    cos, sin = np.cos(yaw), np.sin(yaw)
    primitives = objects.copy()
    primitives[..., X] = positions[:, 0] + cos * objects[..., X] - sin * objects[..., Y]
    primitives[..., Y] = positions[:, 1] + sin * objects[..., X] + cos * objects[..., Y]
    primitives[..., Z] += positions[:, 2]
    primitives[..., YAW] += yaw
    return primitives.reshape(-1, FIELD_COUNT)


def measure_object_size(parts: np.ndarray) -> np.ndarray:
    """Return the length, width and height in meters of (N, FIELD_COUNT) unrotated `parts`.

    The box is centered on the origin in x and y, and starts at z = 0.
    """
    extents = np.abs(parts[:, X : Z + 1]) + parts[:, HALF_X : HALF_Z + 1]
    return extents.max(axis=0) * (2, 2, 1)


def inflate_primitives(primitives: np.ndarray, viewpoint: np.ndarray, angle: float) -> np.ndarray:
    """Return `primitives` with the opaque ones grown by a beam divergence of `angle` radians."""
    growth = angle * np.hypot(primitives[:, X] - viewpoint[0], primitives[:, Y] - viewpoint[1])
    primitives = primitives.copy()
    primitives[:, HALF_X : HALF_Z + 1] += np.where(primitives[:, DENSITY] < OPAQUE, 0, growth)[
        :, None
    ]
    return primitives


@compile_kernel
def find_contacts(
    primitives: np.ndarray, points: np.ndarray, margin: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the primitives that contain a point, and of the points in a primitive.

    `points` is (N, 3). Each primitive is approximated by its box, grown by `margin` meters.
    """
    has_point, is_contained = np.zeros(len(primitives), np.bool_), np.zeros(len(points), np.bool_)
    for index in range(len(primitives)):
        primitive = primitives[index]
        cos, sin = math.cos(primitive[YAW]), math.sin(primitive[YAW])
        for point_index, point in enumerate(points):
            dx, dy = point[0] - primitive[X], point[1] - primitive[Y]
            x, y = cos * dx + sin * dy, cos * dy - sin * dx
            z = point[2] - primitive[Z] - primitive[SLOPE] * x
            if (
                max(
                    abs(x) - primitive[HALF_X],
                    abs(y) - primitive[HALF_Y],
                    abs(z) - primitive[HALF_Z],
                )
                < margin
            ):
                has_point[index] = is_contained[point_index] = True
    return has_point, is_contained


@compile_kernel
def intersect_rays(
    primitives: np.ndarray,
    center: np.ndarray,
    offsets: np.ndarray,
    directions: np.ndarray,
    ranges: np.ndarray,
    intensities: np.ndarray,
    seed: int,
) -> None:
    """Shorten the `ranges` of rays that hit a primitive; set `intensities` to its reflectivity.

    Ray i starts at `center + offsets[i]`. `seed` determines the hits inside porous primitives.
    """
    np.random.seed(seed)  # noqa: NPY002 (Numba's own generator, one for each thread)
    padding = 0.01
    for ray in range(len(offsets)):
        padding = max(padding, offsets[ray, 0] ** 2 + offsets[ray, 1] ** 2 + offsets[ray, 2] ** 2)
    starts, members, member_bounds = _sort_into_sectors(primitives, center, math.sqrt(padding))
    cosines, sines = np.cos(primitives[:, YAW]), np.sin(primitives[:, YAW])

    for ray in range(len(directions)):
        dx, dy, dz = directions[ray, 0], directions[ray, 1], directions[ray, 2]
        horizontal = math.sqrt(dx * dx + dy * dy) + 1e-9
        gradient, nearest = dz / horizontal, float(ranges[ray])
        sector = int(_compute_pseudo_azimuth(dx, dy)) % _SECTOR_COUNT
        for member in range(starts[sector], starts[sector + 1]):
            if member_bounds[member, 0] > nearest * horizontal:
                break
            if not member_bounds[member, 1] <= gradient <= member_bounds[member, 2]:
                continue
            index = members[member]
            cos, sin, slope = cosines[index], sines[index], primitives[index, SLOPE]
            wx = center[0] + offsets[ray, 0] - primitives[index, X]
            wy = center[1] + offsets[ray, 1] - primitives[index, Y]
            x, u = cos * wx + sin * wy, cos * dx + sin * dy
            z = center[2] + offsets[ray, 2] - primitives[index, Z]
            origin = x, cos * wy - sin * wx, z - slope * x
            direction = u, cos * dy - sin * dx, dz - slope * u
            distance = _intersect_primitive(primitives, index, origin, direction, nearest)
            if distance < nearest:
                nearest = ranges[ray] = distance
                intensities[ray] = primitives[index, REFLECTIVITY]


@compile_inline
def hash_to_unit_interval(a: int, b: int, c: int) -> float:
    """Return a pseudo-random number in [0, 1) that depends only on the three integers."""
    bits = (a * 73856093 + b * 19349663 + c * 83492791) & 0x7FFFFFFF
    bits = ((bits ^ (bits >> 15)) * 0x2C1B3C6D) & 0x7FFFFFFF
    bits = ((bits ^ (bits >> 13)) * 0x297A2D39) & 0x7FFFFFFF
    return (bits ^ (bits >> 16)) / 2.0**31


Vector = tuple[float, float, float]


@compile_inline
def _intersect_primitive(
    primitives: np.ndarray, index: int, origin: Vector, direction: Vector, limit: float
) -> float:
    """Return the range at which a ray in the primitive's frame hits it; +inf beyond `limit`."""
    sx = 1 / primitives[index, HALF_X]
    sy = 1 / primitives[index, HALF_Y]
    sz = 1 / primitives[index, HALF_Z]
    x, y, z = origin[0] * sx, origin[1] * sy, origin[2] * sz
    u, v, w = direction[0] * sx, direction[1] * sy, direction[2] * sz
    if primitives[index, SHAPE] == ELLIPSOID:
        entry, departure = _intersect_unit_ball(
            u * u + v * v + w * w, x * u + y * v + z * w, x * x + y * y + z * z
        )
    else:
        if primitives[index, SHAPE] == CYLINDER:
            entry, departure = _intersect_unit_ball(u * u + v * v, x * u + y * v, x * x + y * y)
        else:
            entry, departure = _intersect_intervals(_intersect_slab(x, u), _intersect_slab(y, v))
        entry, departure = _intersect_intervals((entry, departure), _intersect_slab(z, w))
    entry, departure = _intersect_intervals((entry, departure), (0.0, limit))
    if entry >= departure:
        return math.inf

    period = primitives[index, PERIOD]
    duty = primitives[index, DUTY]
    density = primitives[index, DENSITY]
    if period > 0:
        phase = ((origin[0] + entry * direction[0]) / period) % 1.0
        if phase > duty:  # in a gap: the ray may still hit the side of the next bar
            entry += (1 - phase if direction[0] > 0 else duty - phase) * period / direction[0]
    elif density < OPAQUE:
        while entry < departure:
            entry -= math.log(1.0 - np.random.random()) / density  # noqa: NPY002
            i = math.floor((origin[0] + entry * direction[0]) / _LEAF_CLUSTER_SIZE_M)
            j = math.floor((origin[1] + entry * direction[1]) / _LEAF_CLUSTER_SIZE_M)
            k = math.floor((origin[2] + entry * direction[2]) / _LEAF_CLUSTER_SIZE_M)
            if hash_to_unit_interval(i, j, k + int(1e3 * density)) < duty:
                break
    return entry if entry < departure else math.inf


@compile_inline
def _intersect_slab(start: float, step: float) -> tuple[float, float]:
    """Return the interval of t in which `abs(start + t * step) <= 1`."""
    inverse = 1 / (step if abs(step) > 1e-12 else 1e-12)
    return -start * inverse - abs(inverse), -start * inverse + abs(inverse)


@compile_inline
def _intersect_unit_ball(a: float, half_b: float, squared_start: float) -> tuple[float, float]:
    """Return the interval of t in which `a t² + 2 half_b t + squared_start <= 1`."""
    a = max(a, 1e-18)
    discriminant = half_b * half_b - a * (squared_start - 1)
    if discriminant <= 0:
        return 0.0, 0.0
    return (-half_b - math.sqrt(discriminant)) / a, (-half_b + math.sqrt(discriminant)) / a


@compile_inline
def _intersect_intervals(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    return max(a[0], b[0]), min(a[1], b[1])


@compile_inline
def _compute_pseudo_azimuth(x: float, y: float) -> float:
    """Return a monotonic function of azimuth in [0, _SECTOR_COUNT], cheaper than an arctangent."""
    ratio = x / (abs(x) + abs(y) + 1e-12)
    return (1 - ratio if y >= 0 else 3 + ratio) * (_SECTOR_COUNT / 4)


@compile_kernel
def _sort_into_sectors(
    primitives: np.ndarray, center: np.ndarray, padding: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `starts`, `members` and `member_bounds`: the primitives binned by azimuth.

    Sector s contains `members[starts[s]:starts[s + 1]]`, nearest first. A member's bounds are its
    minimum horizontal distance and the minimum and maximum gradient of a ray that can hit it.
    """
    bounds = np.empty((len(primitives), 3), np.float32)
    spans = np.empty((len(primitives), 2), np.int64)
    counts = np.zeros(_SECTOR_COUNT + 1, np.int64)
    for index in range(len(primitives)):
        primitive = primitives[index]
        cos, sin = math.cos(primitive[YAW]), math.sin(primitive[YAW])
        wx, wy, wz = primitive[X] - center[0], primitive[Y] - center[1], primitive[Z] - center[2]
        half_x, half_y = primitive[HALF_X] + padding, primitive[HALF_Y] + padding
        half_z = (
            primitive[HALF_Z] + abs(primitive[SLOPE]) * primitive[HALF_X] + 0.25 * padding
        )  # sensors move horizontally
        x, y = abs(cos * wx + sin * wy), abs(cos * wy - sin * wx)
        near = math.sqrt(max(x - half_x, 0.0) ** 2 + max(y - half_y, 0.0) ** 2) + 1e-6
        far = math.sqrt((x + half_x) ** 2 + (y + half_y) ** 2)
        bounds[index, 0] = near
        bounds[index, 1] = min((wz - half_z) / near, (wz - half_z) / far)
        bounds[index, 2] = max((wz + half_z) / near, (wz + half_z) / far)

        first, last = 0, _SECTOR_COUNT - 1
        if near > 1e-3:
            center_azimuth, low, high = _compute_pseudo_azimuth(wx, wy), 0.0, 0.0
            for sign_x, sign_y in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
                cx, cy = sign_x * half_x, sign_y * half_y
                corner = _compute_pseudo_azimuth(wx + cos * cx - sin * cy, wy + sin * cx + cos * cy)
                offset = (
                    corner - center_azimuth + _SECTOR_COUNT / 2
                ) % _SECTOR_COUNT - _SECTOR_COUNT / 2
                low, high = min(low, offset), max(high, offset)
            first, last = math.floor(center_azimuth + low), math.floor(center_azimuth + high)
        spans[index, 0], spans[index, 1] = first, last
        for sector in range(first, last + 1):
            counts[sector % _SECTOR_COUNT] += 1

    starts = np.cumsum(counts)
    members, member_bounds = np.empty(starts[-1], np.int32), np.empty((starts[-1], 3), np.float32)
    for index in np.argsort(-bounds[:, 0]):
        for sector in range(spans[index, 0], spans[index, 1] + 1):
            starts[sector % _SECTOR_COUNT] -= 1
            slot = starts[sector % _SECTOR_COUNT]
            members[slot] = index
            for column in range(3):
                member_bounds[slot, column] = bounds[index, column]
    return starts, members, member_bounds
