"""LiDAR models: beam directions and measurement noise."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from isovist_wm_ros.errors import InputError


@dataclass(frozen=True)
class LidarModel:
    """A spinning LiDAR or, if `elevations_deg` is empty, a rosette scanner such as a Livox."""

    name: str
    elevations_deg: tuple[float, ...]
    column_count: int  # firings per scan; for a rosette pattern, points per head
    nominal_range_m: float  # range at which a gray wall returns half of the beams
    field_of_view_deg: float = 360.0  # horizontal, centered on +x
    platforms: tuple[str, ...] = ("car",)
    head_count: int = 1  # adjacent rosette patterns
    stagger_deg: float = 0.0  # maximum azimuth offset of a beam within one firing
    range_noise_m: float = 0.02  # standard deviation
    dropout_probability: float = 0.005  # per beam, independent of intensity
    calibration_error_deg: float = 0.03  # standard deviation per beam
    blind_sectors_deg: tuple[tuple[float, float, float], ...] = ()  # center, width, top edge

    def sample_beams(self, rng: Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return azimuth and elevation in radians, and the sweep phase in [-0.5, 0.5).

        The three arrays broadcast to (beams, column_count).
        """
        sweep_phase = np.linspace(-0.5, 0.5, self.column_count, endpoint=False, dtype=np.float32)[
            None
        ]
        if self.elevations_deg:
            beam_index = np.arange(len(self.elevations_deg), dtype=np.float32)[:, None]
            azimuth = -self.field_of_view_deg * (sweep_phase + rng.random() / self.column_count)
            azimuth = azimuth + self.stagger_deg * (beam_index % 4 / 1.5 - 1)
            elevation = np.array(self.elevations_deg, np.float32)[:, None]
        else:  # two counter-rotating prisms
            radius = self.field_of_view_deg / (2 + 1.55 * (self.head_count - 1))
            phases = rng.uniform(0, 2 * np.pi, (2, self.head_count, 1)).astype(np.float32)
            prism_angle = 2 * np.pi * self.column_count / 1e5 * sweep_phase
            first_prism = 121.6 * prism_angle + phases[0]
            second_prism = -77.7 * prism_angle + phases[1]
            centers = (
                1.55 * radius * (np.arange(self.head_count)[:, None] - (self.head_count - 1) / 2)
            )
            azimuth = centers.astype(np.float32) + radius / 2 * (
                np.cos(first_prism) + np.cos(second_prism)
            )
            elevation = radius / 2 * (np.sin(first_prism) + np.sin(second_prism))
        return np.radians(azimuth), np.radians(elevation), sweep_phase


def _expand_bands(*bands: tuple[float, float, int]) -> tuple[float, ...]:
    """Return the elevations of evenly spaced bands, each (lowest, highest, beam count)."""
    return tuple(np.concatenate([np.linspace(*band) for band in bands]).tolist())


_ALL_PLATFORMS = ("car", "robot", "hand")
_SMALL_PLATFORMS = ("robot", "hand")
_PANDAR64 = _expand_bands((-25, -19, 2), (-14, -7, 8), (-6, 2, 49), (3, 5, 2), (8, 15, 3))
_PANDAR40 = _expand_bands((-25, -19, 2), (-14, -7, 8), (-6, 2, 25), (3, 5, 2), (8, 15, 3))
_VLP32 = _expand_bands((-25, -15.6, 2), (-11.3, -4.7, 6), (-4, 1.7, 18), (2.3, 4.7, 3), (7, 15, 3))
_VLS128 = _expand_bands(
    (-25, -11.7, 5), (-10.3, -6.3, 14), (-6.1, 4.4, 96), (4.8, 7, 8), (8, 15, 5)
)

# Each model with its sampling weight for the name "random".
_WEIGHTED_MODELS = (
    (
        LidarModel(
            "hdl64", _expand_bands((-24.3, -8.8, 32), (-8.3, 2, 32)), 2048, 170, stagger_deg=4.0
        ),
        20,
    ),
    (LidarModel("pandar64", _PANDAR64, 1800, 190, stagger_deg=4.0), 18),
    (LidarModel("os1-64", _expand_bands((-16.6, 16.6, 64)), 1024, 110, stagger_deg=3.1), 13),
    (
        LidarModel(
            "os1-64-wide", _expand_bands((-22.5, 22.5, 64)), 1024, 110, platforms=_ALL_PLATFORMS
        ),
        5,
    ),
    (
        LidarModel(
            "os0-64", _expand_bands((-45, 45, 64)), 1024, 35, platforms=(*_SMALL_PLATFORMS, "hand")
        ),
        12,
    ),
    (LidarModel("os0-128", _expand_bands((-45, 45, 128)), 1024, 55, platforms=_ALL_PLATFORMS), 2),
    (
        LidarModel(
            "os1-128", _expand_bands((-22.5, 22.5, 128)), 1024, 130, platforms=_ALL_PLATFORMS
        ),
        2,
    ),
    (LidarModel("vls128", _VLS128, 1800, 250, stagger_deg=6.0), 2),
    (LidarModel("pandar40", _PANDAR40, 1800, 190, stagger_deg=4.0), 3),
    (LidarModel("vlp32", _VLP32, 1800, 170, stagger_deg=4.2), 3),
    (LidarModel("hdl32", _expand_bands((-30.7, 10.7, 32)), 1800, 110, platforms=_ALL_PLATFORMS), 3),
    (LidarModel("xt32", _expand_bands((-16, 15, 32)), 2000, 130, platforms=_ALL_PLATFORMS), 3),
    (LidarModel("vlp16", _expand_bands((-15, 15, 16)), 1800, 110, platforms=_ALL_PLATFORMS), 4),
    (
        LidarModel(
            "dome",
            _expand_bands((-7, 52, 40)),
            500,
            60,
            platforms=_SMALL_PLATFORMS,
            stagger_deg=2.0,
        ),
        1,
    ),
    (
        LidarModel(
            "forward128", _expand_bands((-12.5, 12.9, 128)), 600, 200, field_of_view_deg=120
        ),
        2,
    ),
    (LidarModel("forward64", _expand_bands((-12, 5, 64)), 560, 220, field_of_view_deg=120), 1),
    (
        LidarModel(
            "livox-mid100",
            (),
            20_000,
            200,
            field_of_view_deg=98,
            platforms=_ALL_PLATFORMS,
            head_count=3,
        ),
        4,
    ),
    (LidarModel("livox-mid70", (), 20_000, 160, field_of_view_deg=70, platforms=_ALL_PLATFORMS), 2),
)
LIDAR_MODELS = {sensor.name: sensor for sensor, _ in _WEIGHTED_MODELS}


def select_lidar_model(name: str, rng: Generator, indoors: bool = False) -> LidarModel:
    """Return the named model or, for "random", one with random resolution, noise and occlusion."""
    if name in LIDAR_MODELS:
        return LIDAR_MODELS[name]
    if name != "random":
        raise InputError(
            f"no sensor is called {name!r}: use ideal, random, {', '.join(LIDAR_MODELS)}"
        )
    weights = np.array([weight for _, weight in _WEIGHTED_MODELS], float)
    if indoors:
        weights[[sensor.platforms == ("car",) for sensor, _ in _WEIGHTED_MODELS]] /= 8
    sensor = _WEIGHTED_MODELS[rng.choice(len(weights), p=weights / weights.sum())][0]

    column_count = sensor.column_count * rng.uniform(0.5, 1.5)
    if sensor.field_of_view_deg == 360:
        max_column_count = 2048 if len(sensor.elevations_deg) <= 64 else 1024
        choices = [
            rng.uniform(280, 760),
            rng.uniform(760, 1024),
            1024,
            rng.uniform(1024, max_column_count),
        ]
        column_count = rng.choice(choices, p=[0.55, 0.13, 0.2, 0.12])
    elevations_deg = np.array(sensor.elevations_deg) * rng.uniform(0.95, 1.05) + rng.normal(0, 0.6)
    elevations_deg += rng.normal(0, rng.uniform(0, 0.06), len(elevations_deg))

    blind_sectors_deg = []
    if rng.random() < 0.25:  # occlusion by a mast, a cab or the operator
        blind_sectors_deg.append(
            (rng.normal(180, 25), rng.uniform(20, 110), rng.choice([-12.0, 90.0, 90.0]))
        )
    for _ in range(rng.poisson(0.8)):  # occlusion by the roof, antennas and brackets
        blind_sectors_deg.append((rng.uniform(0, 360), rng.uniform(3, 50), rng.uniform(-28, -12)))
    return replace(
        sensor,
        elevations_deg=tuple(elevations_deg.tolist()),
        column_count=int(column_count),
        nominal_range_m=sensor.nominal_range_m * np.exp(rng.normal(0, 0.3)),
        range_noise_m=rng.uniform(0.007, 0.035),
        dropout_probability=min(rng.exponential(0.02), 0.15),
        calibration_error_deg=rng.uniform(0, 0.07),
        blind_sectors_deg=tuple(blind_sectors_deg),
    )
