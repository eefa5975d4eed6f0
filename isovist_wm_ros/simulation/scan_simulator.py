"""Simulated scans along a trajectory, with range noise, dropouts and odometry error."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from isovist_wm_ros.isovist import Grid, get_heading
from isovist_wm_ros.isovist.jit import compile_kernel
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.isovist.scan_conversion import ScanConverter
from isovist_wm_ros.scenes.scene import Scene
from isovist_wm_ros.scenes.walks import Trajectory, make_level_poses
from isovist_wm_ros.simulation.clutter import Clutter
from isovist_wm_ros.simulation.lidar_models import LidarModel
from isovist_wm_ros.simulation.materials import shade_mesh_hits
from isovist_wm_ros.simulation.primitives import (
    inflate_primitives,
    intersect_rays,
    place_objects,
)
from isovist_wm_ros.simulation.traffic import Agent, place_agents

SWEEP_DURATION_S = 0.1
_MIN_RANGE_M = 0.5
_BEAM_DIVERGENCE_RAD = 0.001  # half-angle within which an edge returns a beam
_REFERENCE_INTENSITY = 0.25  # of the gray wall that defines a model's nominal range


@dataclass(frozen=True)
class SimulatedScene:
    """A scene with the clutter and materials that one group of walks shares."""

    scene: Scene
    clutter: Clutter | None = None
    window_fraction: float = 0.0  # fraction of walls with windows
    ground_height_m: float = 0.0  # height at which their stories start
    seed: int = 0  # of the procedural materials

    def get_primitives(self, agents: list[Agent], frame: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the static and the moving (N, FIELD_COUNT) world-frame primitives at `frame`."""
        stopped, moving = place_agents(agents, frame)
        return np.vstack([self.clutter.primitives, stopped]) if self.clutter else stopped, moving


class SimulatedScan(NamedTuple):
    """The N returns of one sweep. Points are in meters in the sensor frame."""

    raw_points: np.ndarray  # (N, 3)
    deskewed_points: np.ndarray  # (N, 3)
    is_moving: np.ndarray  # (N,) whether the beam hit a moving agent


def cast_depth_images(
    world: SimulatedScene, agents: list[Agent], grid: Grid, walk: Trajectory, rng: Generator
) -> np.ndarray:
    """Return (T, rows, cols) noise-free isovists in m."""
    depths = np.empty((len(walk.poses), *grid.shape), np.float32)
    directions = grid.directions.reshape(-1, 3)
    offsets, intensities = np.zeros_like(directions), np.empty(len(directions), np.float32)
    for frame, (depth, pose) in enumerate(zip(depths, walk.poses, strict=True)):
        primitives = np.vstack(world.get_primitives(agents, frame))
        depth[:] = world.scene.isovist(grid, pose)
        if len(primitives):
            rays, seed = _rotate_vectors(pose[:3, :3], directions), _sample_seed(rng)
            intersect_rays(
                primitives, pose[:3, 3].copy(), offsets, rays, depth.ravel(), intensities, seed
            )
            depth[depth > grid.max_range] = np.inf
    return depths


def simulate_depth_images(
    world: SimulatedScene,
    agents: list[Agent],
    grid: Grid,
    sensor: LidarModel,
    walk: Trajectory,
    odom_tilt: Rotation,
    rng: Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (T, rows, cols) isovists as the LiDAR node computes them, and estimated poses."""
    world_from_sensor = _compute_attitudes(walk)
    poses, isovist_from_sensor = _simulate_odometry(walk, world_from_sensor, odom_tilt, rng)
    converter, depths = ScanConverter(grid), np.empty((len(poses), *grid.shape), np.float16)
    for frame, scan in enumerate(simulate_scans(world, agents, sensor, walk, rng)):
        rotation = isovist_from_sensor[frame]
        depths[frame] = converter.convert(
            scan.raw_points, rotation, deskewed=_rotate_vectors(rotation, scan.deskewed_points)
        )
    return depths, poses


def simulate_scans(
    world: SimulatedScene, agents: list[Agent], sensor: LidarModel, walk: Trajectory, rng: Generator
) -> Iterator[SimulatedScan]:
    """Yield the scan at each frame of `walk`."""
    attitudes, positions = _compute_attitudes(walk).as_matrix(), walk.poses[:, :3, 3].copy()
    translations, yaw_changes = _compute_sweep_motion(walk)
    skew = rng.choice([0.0, rng.uniform(0, 0.3), 1.0], p=[0.5, 0.3, 0.2])  # residual after deskew
    rows = max(len(sensor.elevations_deg), sensor.head_count)
    calibration = rng.normal(0, np.radians(sensor.calibration_error_deg), (2, rows, 1)).astype(
        np.float32
    )
    range_bias = rng.normal(0, 0.6 * sensor.range_noise_m, rows)

    for frame in range(len(positions)):
        azimuth, elevation, sweep_phase = sensor.sample_beams(rng)
        nominal_directions = _to_unit_vectors(azimuth, elevation)
        true_azimuth = (
            azimuth + calibration[0] + np.float32(skew * yaw_changes[frame]) * sweep_phase
        )
        directions = _rotate_vectors(
            attitudes[frame], _to_unit_vectors(true_azimuth, elevation + calibration[1])
        )
        sweep_phase = np.tile(sweep_phase[0], rows)
        offsets = sweep_phase[:, None] * translations[frame].astype(np.float32)

        rays = positions[frame], offsets, directions
        ranges, normals = world.scene.cast_with_normals(positions[frame] + offsets, directions)
        intensities = shade_mesh_hits(
            *rays, normals, ranges, world.window_fraction, world.ground_height_m, world.seed
        )
        static, moving = (
            inflate_primitives(primitives, positions[frame], _BEAM_DIVERGENCE_RAD)
            for primitives in world.get_primitives(agents, frame)
        )
        seed = _sample_seed(rng)
        intersect_rays(static, *rays, ranges, intensities, seed)
        if walk.ego_vehicle is not None:  # it moves with the sensor through the sweep
            car = place_objects(
                walk.ego_vehicle, positions[frame, None], get_heading(walk.poses[frame])
            )
            intersect_rays(car, positions[frame], 0 * offsets, directions, ranges, intensities, 0)
        static_ranges = ranges.copy()
        intersect_rays(moving, *rays, ranges, intensities, seed + 1)
        for center, width, top in np.radians(sensor.blind_sectors_deg):
            blocked = (np.cos(azimuth - np.float32(center)) > np.cos(width / 2)) & (elevation < top)
            intensities[blocked.ravel()] = 0

        deskew_translation = (1 - skew) * translations[frame] @ attitudes[frame]
        noise_model = (
            float(sensor.nominal_range_m),
            float(sensor.range_noise_m),
            float(sensor.dropout_probability),
        )
        raw_points, deskewed_points, is_detected = _detect_returns(
            nominal_directions,
            ranges,
            intensities,
            sweep_phase,
            deskew_translation,
            range_bias,
            noise_model,
            _sample_seed(rng),
        )
        yield SimulatedScan(raw_points, deskewed_points, (ranges < static_ranges)[is_detected])


def compute_sensor_poses(walk: Trajectory) -> Pose:
    """Return the true (T, 4, 4) `world_from_sensor`, with the platform's roll and pitch."""
    poses = walk.poses.copy()
    poses[:, :3, :3] = _compute_attitudes(walk).as_matrix()
    return poses


def _sample_seed(rng: Generator) -> int:
    """Return a seed for Numba's random generator."""
    return int(rng.integers(2**31))


def _compute_attitudes(walk: Trajectory) -> Rotation:
    return Rotation.from_matrix(walk.poses[:, :3, :3]) * Rotation.from_euler("xy", walk.tilts)


def _compute_sweep_motion(walk: Trajectory) -> tuple[np.ndarray, np.ndarray]:
    """Return the sensor's (T, 3) translation in m and (T,) yaw change in radians in each sweep."""
    headings = np.unwrap(np.arctan2(walk.poses[:, 1, 0], walk.poses[:, 0, 0]))
    motion = np.gradient(np.column_stack([walk.poses[:, :3, 3], headings]), walk.times, axis=0)
    return SWEEP_DURATION_S * motion[:, :3], SWEEP_DURATION_S * motion[:, 3]


def _simulate_odometry(
    walk: Trajectory, world_from_sensor: Rotation, odom_tilt: Rotation, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return estimated level poses and `isovist_from_sensor`, with jitter, drift and tilt error."""
    frame_count = len(walk.poses)
    error_scale = np.exp(rng.normal(0, 0.6)) * (1 + 8 * walk.tilts.std(axis=0).max())
    drift = np.cumsum(rng.normal(0, 0.4, (frame_count, 6)) + rng.normal(0, 0.15, 6), axis=0)
    error = error_scale * (rng.normal(size=(frame_count, 6)) + drift - drift[frame_count // 2])

    positions = walk.poses[:, :3, 3]
    pivot = positions[frame_count // 2]
    positions = pivot + odom_tilt.apply(positions - pivot) + 0.006 * error[:, :3]
    estimated_from_true = odom_tilt * Rotation.from_rotvec(np.radians(0.025) * error[:, 3:])
    odom_from_sensor = (estimated_from_true * world_from_sensor).as_matrix()
    poses = make_level_poses(
        positions, np.arctan2(odom_from_sensor[:, 1, 0], odom_from_sensor[:, 0, 0])
    )
    return poses, poses[:, :3, :3].transpose(0, 2, 1) @ odom_from_sensor


def _to_unit_vectors(azimuth: np.ndarray, elevation: np.ndarray) -> np.ndarray:
    horizontal = np.cos(elevation)
    parts = np.broadcast_arrays(
        horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.sin(elevation)
    )
    return np.stack(parts, axis=-1).reshape(-1, 3)


@compile_kernel
def _rotate_vectors(rotation: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return (N, 3) rotated `vectors` on this thread; BLAS would start a thread on every core."""
    rotated = np.empty_like(vectors)
    for index in range(len(vectors)):
        x, y, z = vectors[index, 0], vectors[index, 1], vectors[index, 2]
        for axis in range(3):
            row = rotation[axis]
            rotated[index, axis] = row[0] * x + row[1] * y + row[2] * z
    return rotated


@compile_kernel
def _detect_returns(
    directions: np.ndarray,
    ranges: np.ndarray,
    intensities: np.ndarray,
    sweep_phase: np.ndarray,
    deskew: np.ndarray,
    range_bias: np.ndarray,
    noise_model: tuple[float, float, float],
    seed: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return raw and deskewed (N, 3) points, and the mask of the N rays that returned.

    Noise and dropout rise as the intensity falls.
    """
    np.random.seed(seed)  # noqa: NPY002 (Numba's own generator, one for each thread)
    nominal_range, noise, dropout = noise_model
    raw, deskewed, count = np.empty_like(directions), np.empty_like(directions), 0
    is_detected = np.zeros(len(ranges), np.bool_)
    columns = len(ranges) // len(range_bias)
    for ray in range(len(ranges)):
        if not _MIN_RANGE_M < ranges[ray] < 2 * nominal_range:
            continue
        signal = intensities[ray] / _REFERENCE_INTENSITY * (nominal_range / ranges[ray]) ** 2
        if np.random.random() * (1 + signal**3) >= signal**3 * (1 - dropout):  # noqa: NPY002
            continue
        range_error = noise * (1 + 1 / (1 + signal)) * np.random.standard_normal()  # noqa: NPY002
        measured = ranges[ray] + range_bias[ray // columns] + range_error
        for axis in range(3):
            raw[count, axis] = measured * directions[ray, axis]
            deskewed[count, axis] = raw[count, axis] + sweep_phase[ray] * deskew[axis]
        is_detected[ray] = True
        count += 1
    return raw[:count], deskewed[:count], is_detected
