"""Random objects built from primitives.

Each factory returns `count` objects at the origin, facing +x, as (parts, count, FIELD_COUNT).
"""

import numpy as np
from numpy.random import Generator

from isovist_wm_ros.simulation.primitives import BOX, CYLINDER, ELLIPSOID, OPAQUE, make_primitives


def make_vehicles(rng: Generator, count: int) -> np.ndarray:
    """Return mostly cars, with partly transparent windows, and some vans, buses and trucks."""
    vehicle_class = rng.choice(3, count, p=[0.8, 0.14, 0.06])
    sizes = np.array([[4.4, 1.8, 1.5], [5.3, 2.0, 2.3], [9.5, 2.4, 3.1]])[vehicle_class]
    length, width, height = (sizes * rng.uniform(0.9, 1.12, (count, 3))).T
    is_car = vehicle_class == 0
    beltline_height = np.where(is_car, 0.6 * height, 1.1)
    cabin_half_length = length * np.where(is_car, rng.uniform(0.22, 0.33, count), 0.43)
    reflectivity = 0.04 + 0.5 * rng.random(count) ** 1.5
    window_density = np.where(
        is_car | (rng.random(count) < 0.3), rng.uniform(0.3, 1.2, count), OPAQUE
    )
    cabin_x, cabin_z = -0.06 * length, (beltline_height + height) / 2
    body_z, body_half_height = (beltline_height + 0.22) / 2, (beltline_height - 0.22) / 2
    return _stack_parts(
        make_primitives(
            (0, 0, body_z), (0.44 * length, width / 2, body_half_height), reflectivity=reflectivity
        ),
        make_primitives(
            (0, 0, body_z),
            (length / 2, 0.48 * width, body_half_height),
            CYLINDER,
            reflectivity=reflectivity,
        ),
        make_primitives(
            (cabin_x, 0, beltline_height),
            (0.42 * length, 0.47 * width, 0.5 * (height - beltline_height)),
            ELLIPSOID,
            reflectivity=reflectivity,
        ),
        make_primitives(
            (cabin_x, 0, cabin_z),
            (cabin_half_length, 0.44 * width, (height - beltline_height) / 2),
            density=window_density,
            reflectivity=0.2,
        ),
        make_primitives(
            (cabin_x, 0, height),
            (0.9 * cabin_half_length, 0.42 * width, 0.05),
            reflectivity=reflectivity,
        ),
        make_primitives((0.3 * length, 0, 0.2), (0.28, width / 2, 0.3), reflectivity=0.08),
        make_primitives((-0.3 * length, 0, 0.2), (0.28, width / 2, 0.3), reflectivity=0.08),
    )


def make_ego_vehicle(rng: Generator, mount_height: float) -> np.ndarray:
    """Return the hood and roof of the car that carries a sensor at the origin."""
    offset_x, beltline_height = rng.uniform(-0.6, 0.9, 1), rng.uniform(0.8, 1.05)
    roof_height = mount_height - rng.uniform(0.35, 0.7)
    return _stack_parts(
        make_primitives(
            (offset_x, 0, beltline_height - mount_height - 0.3), (2.3, 0.9, 0.3), CYLINDER
        ),
        make_primitives(
            (offset_x - 0.5, 0, roof_height - mount_height - 0.3), (1.2, 0.65, 0.3), ELLIPSOID
        ),
    )


def make_people(rng: Generator, count: int) -> np.ndarray:
    height, reflectivity = rng.normal(1.7, 0.1, count), rng.uniform(0.08, 0.5, count)
    return _stack_parts(
        make_primitives(
            (0, 0, 0.25 * height), (0.2, 0.17, 0.25 * height), density=6, reflectivity=reflectivity
        ),
        make_primitives(
            (0, 0, 0.63 * height), (0.17, 0.28, 0.27 * height), ELLIPSOID, reflectivity=reflectivity
        ),
        make_primitives((0, 0, height - 0.11), (0.1, 0.09, 0.12), ELLIPSOID),
    )


def make_bicycles(rng: Generator, count: int) -> np.ndarray:
    length = rng.uniform(0.8, 1.0, count)
    return _stack_parts(
        make_primitives((0, 0, 0.5), (length, 0.15, 0.5), density=rng.uniform(2, 9, count))
    )


def make_cyclists(rng: Generator, count: int) -> np.ndarray:
    return np.concatenate([make_people(rng, count), make_bicycles(rng, count)])


def make_trees(rng: Generator, count: int) -> np.ndarray:
    """Return trees of one species, whose height and foliage density vary between calls."""
    height = rng.uniform(4, 16) * rng.uniform(0.7, 1.25, count)
    crown_radius = height * rng.uniform(0.15, 0.42)
    stem_height = np.minimum(rng.uniform(0.8, 3.8) * rng.uniform(0.8, 1.2, count), 0.5 * height)
    crown_z, crown_half_height = (height + stem_height) / 2, (height - stem_height) / 2
    density = np.exp(rng.uniform(np.log(0.4), np.log(5.0))) * rng.uniform(0.7, 1.4, count)
    trunk_radius = 0.03 + height * rng.uniform(0.008, 0.022, count)

    clump_shape = (5, count)
    angle = rng.uniform(0, 2 * np.pi, clump_shape)
    vertical_offset = rng.uniform(-0.65, 0.65, clump_shape)
    radial_offset = 0.65 * crown_radius * np.sqrt(1 - vertical_offset**2)
    size = rng.uniform(0.3, 0.6, clump_shape)
    limb_half_length = 0.3 * crown_radius
    limb_angle, limb_slope = angle[:2], rng.uniform(0.8, 2.0, (2, count))
    return _stack_parts(
        make_primitives(
            (0, 0, crown_z / 2 - 0.2), (trunk_radius, trunk_radius, crown_z / 2), CYLINDER
        ),
        make_primitives(
            (0, 0, crown_z),
            (0.8 * crown_radius, 0.8 * crown_radius, crown_half_height),
            ELLIPSOID,
            **_make_foliage_material(density),
        ),
        *make_primitives(
            (
                radial_offset * np.cos(angle),
                radial_offset * np.sin(angle),
                crown_z + vertical_offset * crown_half_height,
            ),
            (size * crown_radius, size * crown_radius, 0.8 * size * crown_half_height),
            ELLIPSOID,
            yaw=angle,
            **_make_foliage_material(density),
        ),
        *make_primitives(
            (
                limb_half_length * np.cos(limb_angle),
                limb_half_length * np.sin(limb_angle),
                stem_height + limb_half_length * limb_slope,
            ),
            (limb_half_length, 0.45 * trunk_radius, trunk_radius),
            yaw=limb_angle,
            slope=limb_slope,
        ),
    )


def make_bushes(rng: Generator, count: int) -> np.ndarray:
    size = rng.uniform(0.4, 1.6) * rng.uniform(0.6, 1.4, (3, 2, count))
    x, y = rng.normal(0, 0.5, (2, 2, count)) * size[0]
    density = rng.uniform(2, 12) * rng.uniform(0.6, 1.4, count)
    return make_primitives(
        (x, y, 0.5 * size[2]), tuple(size), ELLIPSOID, **_make_foliage_material(density)
    )


def make_grass(rng: Generator, count: int) -> np.ndarray:
    """Return areas of lawn, weeds or reeds."""
    x, y = rng.uniform(1.5, 4.5, (2, count))
    height = (0.15 + rng.exponential(0.25)) * rng.uniform(0.5, 1.5, count)
    density = rng.uniform(0.8, 5, count)
    return _stack_parts(
        make_primitives((0, 0, 0), (x, y, height), ELLIPSOID, **_make_foliage_material(density))
    )


def make_mounds(rng: Generator, count: int) -> np.ndarray:
    x, y = rng.uniform(2, 7, (2, count))
    height = rng.uniform(0.1, 0.35, count) * np.minimum(x, y)
    return _stack_parts(make_primitives((0, 0, -height / 2), (x, y, height), ELLIPSOID))


def make_lamps(rng: Generator, count: int) -> np.ndarray:
    height, radius = np.full(count, rng.uniform(4, 11)), rng.uniform(0.06, 0.17)
    arm_half_length = rng.uniform(0.2, 1.5)
    return _stack_parts(
        make_primitives((0, 0, height / 2), (radius, radius, height / 2), CYLINDER),
        make_primitives((0, 0, height), (0.12, arm_half_length, 0.08)),
    )


def make_signs(rng: Generator, count: int) -> np.ndarray:
    """Return road signs and traffic lights, 12% of them enlarged to billboards."""
    size = np.where(rng.random(count) < 0.12, 3.5, 1.0) * rng.uniform(0.2, 0.5, (2, count))
    height, radius = rng.uniform(2.0, 3.2, count) + size[1], 0.025 + 0.06 * size[0]
    return _stack_parts(
        make_primitives((0, 0, height / 2), (radius, radius, height / 2), CYLINDER),
        make_primitives((radius, 0, height), (0.03, size[0], size[1]), reflectivity=3.0),
    )


def make_bollards(rng: Generator, count: int) -> np.ndarray:
    height, radius = np.full(count, rng.uniform(0.25, 0.55)), rng.uniform(0.04, 0.2)
    return _stack_parts(make_primitives((0, 0, height), (radius, radius, height), CYLINDER))


def make_boxes(rng: Generator, count: int) -> np.ndarray:
    """Return bins, cabinets, planters and crates."""
    x, y, z = rng.uniform(0.2, 0.8, (3, count))
    shape, reflectivity = rng.choice([BOX, BOX, CYLINDER], count), rng.uniform(0.05, 0.7, count)
    return _stack_parts(make_primitives((0, 0, z), (x, y, z), shape, reflectivity=reflectivity))


def make_sheds(rng: Generator, count: int) -> np.ndarray:
    """Return garages, kiosks and containers."""
    x, y, z = rng.uniform(1.2, 4.0, count), rng.uniform(1, 2, count), rng.uniform(1.1, 1.8, count)
    return _stack_parts(make_primitives((0, 0, z - 0.3), (x, y, z + 0.3)))


def make_tables(rng: Generator, count: int) -> np.ndarray:
    """Return tables and benches with porous legs, 25% of them under a roof."""
    x, y, z = rng.uniform(0.4, 1.3, count), rng.uniform(0.3, 0.7, count), rng.uniform(0.4, 0.9)
    roof_scale = np.where(rng.random(count) < 0.25, 1.7, 0.01)
    return _stack_parts(
        make_primitives((0, 0, z), (x, y, 0.03)),
        make_primitives(
            (0, 0, 0.45), (x + 0.3, y + 0.3, 0.45), density=rng.uniform(0.3, 1.5, count)
        ),
        make_primitives((0, 0, 2.4), (roof_scale * x, roof_scale, 0.05 * roof_scale)),
    )


def make_shelves(rng: Generator, count: int) -> np.ndarray:
    """Return partly filled racks and display stands."""
    x, z = rng.uniform(0.5, 1.6, count), rng.uniform(0.6, 1.8, count)
    return _stack_parts(
        make_primitives((0, 0, z), (x, 0.4, z), density=30, duty=rng.uniform(0.2, 0.8, count)),
        make_primitives((0, 0, z), (x, 0.42, z), period=x, duty=0.06),
    )


def _make_foliage_material(density: np.ndarray) -> dict:
    return {"density": density, "duty": 0.6, "reflectivity": 0.3}


def _stack_parts(*parts: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*parts))
