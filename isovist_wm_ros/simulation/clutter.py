"""Static objects that maps omit, sampled around the walks that observe them."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from isovist_wm_ros.scenes.free_space import FLOOR_STREET_TYPE, UP
from isovist_wm_ros.scenes.roadsides import RoadsidePoses, Roadsides
from isovist_wm_ros.scenes.routes import compute_arc_lengths, interpolate_rows
from isovist_wm_ros.scenes.scene import Scene, Streets
from isovist_wm_ros.scenes.walks import Trajectory
from isovist_wm_ros.simulation import object_shapes
from isovist_wm_ros.simulation.primitives import (
    FIELD_COUNT,
    find_contacts,
    make_primitives,
    place_objects,
)

ObjectFactory = Callable[[Generator, int], np.ndarray]

CLUTTER_RANGE_M = 95.0  # maximum distance of clutter from the walks


class Clutter:
    """Static primitives that a group of walks shares, clear of every walk's path."""

    def __init__(
        self, scene: Scene, streets: Streets, walks: Sequence[Trajectory], rng: Generator
    ) -> None:
        self._scene, self._rng = scene, rng
        viewpoints = np.vstack([walk.poses[:, :3, 3] for walk in walks])
        self._viewpoints = KDTree(viewpoints[:, :2])
        path_points = np.vstack([_sample_path_points(walk) for walk in walks])
        self._path_points = KDTree(path_points)

        is_near = self._is_in_range(streets.nodes)[streets.edges].all(axis=1)
        self.streets = streets.select(is_near)
        self.roadsides = Roadsides(
            scene, streets.select(is_near & (streets.street_types != FLOOR_STREET_TYPE)), rng
        )
        self.floor_points = streets.select(
            is_near & (streets.street_types == FLOOR_STREET_TYPE)
        ).nodes
        self._vegetation_density = rng.uniform(0.1, 1.0)

        self._parts = [np.empty((0, FIELD_COUNT))]
        self._add_street_furniture()
        self._add_boundaries()
        self._add_street_plants()
        self._add_facade_fittings()
        self._add_open_ground()
        self._add_indoor_furniture()
        primitives = np.vstack(self._parts)
        self.primitives = primitives[~find_contacts(primitives, viewpoints, 0.4)[0]]

    def _add_street_furniture(self) -> None:
        roadsides, rng = self.roadsides, self._rng
        has_parking = roadsides.select_streets(rng.uniform(0.1, 0.9)) & (
            roadsides.curb_offsets > 3.2
        )
        self._add_objects(
            object_shapes.make_vehicles,
            roadsides.sample_poses(has_parking, roadsides.sample_per_street(6, 11), -1.0),
            1.9,
        )
        bays = roadsides.sample_poses(
            roadsides.select_streets(0.12), roadsides.sample_per_street(2.7, 5), 5.5
        )
        self._add_objects(object_shapes.make_vehicles, bays, 3.0, yaw_offset=np.pi / 2)

        has_lamps = roadsides.sample_per_street() < 0.6
        self._add_objects(
            object_shapes.make_lamps,
            roadsides.sample_poses(has_lamps, roadsides.sample_per_street(15, 35), 0.5),
            0.6,
        )
        self._add_objects(
            object_shapes.make_signs,
            roadsides.sample_poses(roadsides.is_road, rng.uniform(15, 60), 0.3, 1.5),
            0.6,
        )
        has_bollards = roadsides.select_streets(0.15)
        self._add_objects(
            object_shapes.make_bollards,
            roadsides.sample_poses(has_bollards, roadsides.sample_per_street(1.4, 4), 0.3),
            0.5,
        )
        for make_objects in (
            object_shapes.make_boxes,
            object_shapes.make_tables,
            object_shapes.make_bicycles,
            object_shapes.make_people,
        ):
            spacing = roadsides.sample_per_street(4, 40)
            self._add_objects(
                make_objects,
                roadsides.sample_poses(roadsides.select_streets(0.4), spacing, 0.8, 3.5),
                1.2,
            )

    def _add_boundaries(self) -> None:
        """Add curbs, guard rails, railings, mesh fences and garden walls."""
        roadsides, sample_per_street = self.roadsides, self.roadsides.sample_per_street
        width = sample_per_street(0.2, 1.8)
        has_curb = roadsides.is_road & (sample_per_street() < 0.8)
        self._add_strips(
            has_curb, width, width, -0.3, sample_per_street(0.1, 0.22), reflectivity=0.3
        )

        for fraction, setback in (
            (0.25, sample_per_street(0, 0.6)),
            (0.25, sample_per_street(2, 9)),
        ):
            has_railing = sample_per_street() < fraction
            top = sample_per_street(0.7, 1.2) + 0.12 * setback
            self._add_strips(has_railing, setback, 0.04, top - sample_per_street(0.06, 0.35), top)
            period = np.where(
                sample_per_street() < 0.4, sample_per_street(0.12, 0.3), sample_per_street(1.0, 3.0)
            )
            self._add_strips(
                has_railing, setback, 0.03, 0, top, period=period, duty=0.03 / period + 0.06
            )
        has_fence = roadsides.select_streets(0.15)
        setback = sample_per_street(1, 12)
        top = sample_per_street(1.2, 3)
        self._add_strips(has_fence, setback, 0.02, 0, top, density=sample_per_street(3, 20))
        self._add_strips(has_fence, setback, 0.04, 0, top, period=2.5, duty=0.035)
        has_wall = roadsides.select_streets(0.25) & (self._rng.random(len(width)) < 0.85)
        self._add_strips(
            has_wall,
            sample_per_street(1.5, 10),
            0.15,
            -0.5,
            sample_per_street(0.4, 2.6),
            reflectivity=sample_per_street(0.1, 0.7),
        )

    def _add_street_plants(self) -> None:
        roadsides, sample_per_street = self.roadsides, self.roadsides.sample_per_street
        vegetation_density = self._vegetation_density
        for setback in (
            sample_per_street(0.5, 2),
            sample_per_street(0.5, 4),
            sample_per_street(4, 14),
        ):
            avenue = roadsides.sample_poses(
                roadsides.select_streets(0.4 * vegetation_density),
                sample_per_street(5, 14),
                setback,
                0.4,
            )
            self._add_objects(object_shapes.make_trees, avenue, 0.9)
        for depth in (1.0, 6.0, 14.0):
            border = roadsides.sample_poses(
                roadsides.select_streets(0.35 * vegetation_density),
                sample_per_street(1.2, 5),
                sample_per_street(1, 5),
                depth,
            )
            self._add_objects(object_shapes.make_bushes, border, 2.0)
        verges = roadsides.sample_poses(
            roadsides.select_streets(0.7 * vegetation_density), 3.0, sample_per_street(3, 5), 8.0
        )
        self._add_objects(object_shapes.make_grass, verges, 3.0)
        has_hedge = roadsides.select_streets(0.45 * vegetation_density) & (
            self._rng.random(len(roadsides.yaw)) < 0.85
        )
        top = sample_per_street(0.6, 2.6) * self._rng.uniform(0.9, 1.1, len(has_hedge))
        self._add_strips(
            has_hedge,
            sample_per_street(0.8, 7),
            sample_per_street(0.3, 1),
            0,
            top,
            density=sample_per_street(3, 14),
            duty=0.8,
        )

    def _add_facade_fittings(self) -> None:
        """Add pilasters, awnings and balconies to the walls along the streets."""
        roadsides, sample_per_street = self.roadsides, self.roadsides.sample_per_street
        has_wall = roadsides.wall_distances < 30
        setback = np.where(has_wall, roadsides.wall_distances, 0) - roadsides.curb_offsets - 0.05

        def select_facades(fraction: float) -> np.ndarray:
            return (
                has_wall
                & roadsides.select_streets(0.6)
                & (self._rng.random(len(has_wall)) < fraction)
            )

        self._add_strips(
            select_facades(0.5),
            setback,
            sample_per_street(0.15, 0.5),
            0,
            sample_per_street(3, 6),
            period=sample_per_street(2, 5),
            duty=0.2,
        )
        self._add_strips(
            select_facades(0.25),
            setback,
            sample_per_street(0.6, 2.0),
            2.7,
            sample_per_street(2.8, 3.4),
        )
        for floor in (3.6, 6.7):
            self._add_strips(
                select_facades(0.3),
                setback,
                0.9,
                floor,
                floor + 1,
                period=sample_per_street(3, 6),
                duty=0.55,
            )

    def _add_open_ground(self) -> None:
        """Add vegetation, sheds and parked vehicles, each type in its own areas of unbuilt land."""
        rng, vegetation_density = self._rng, self._vegetation_density
        low = self._viewpoints.mins - CLUTTER_RANGE_M
        high = self._viewpoints.maxes + CLUTTER_RANGE_M
        verge = rng.choice([0.0, rng.uniform(0, 25)])  # width of the empty strip beside the roads
        ray_start_height = self._scene.bounds[1, 2] + 1
        for make_objects, area_per_object_m2, fraction, margin in (
            (object_shapes.make_trees, 70, 0.5 * vegetation_density, 2.0),
            (object_shapes.make_trees, 200, 0.8 * vegetation_density, 2.0),
            (object_shapes.make_bushes, 40, 0.4 * vegetation_density, 2.5),
            (object_shapes.make_grass, 50, 0.5 * vegetation_density, 4.0),
            (object_shapes.make_mounds, 400, 0.4, 7.0),
            (object_shapes.make_sheds, 900, 0.6, 5.0),
            (object_shapes.make_vehicles, 60, 0.08, 4.0),
            (object_shapes.make_lamps, 900, 0.6, 1.0),
            (object_shapes.make_boxes, 250, 0.4, 1.5),
        ):
            xy = rng.uniform(low, high, (int(np.prod(high - low) / area_per_object_m2), 2))
            density_field = np.sin(xy @ rng.normal(0, 0.05, (2, 3)) + rng.uniform(0, 7, 3)).sum(
                axis=1
            )
            xy = xy[density_field > np.quantile(density_field, 1 - fraction)]
            xy = xy[
                self._is_in_range(xy) & (self.roadsides.measure_curb_distance(xy) > margin + verge)
            ]
            positions = np.column_stack([xy, np.full(len(xy), ray_start_height)])
            drop = self._scene.cast(positions, -UP)
            positions = (positions - np.where(np.isfinite(drop), drop, 0)[:, None] * UP)[
                np.isfinite(drop)
            ]
            positions = positions[
                np.isinf(self._scene.cast(positions - 0.5 * UP, -UP))
            ]  # exclude roofs, which have ground below
            yaw = rng.uniform(0, np.pi) + rng.normal(0, 0.05, len(positions))
            self._add_objects(make_objects, RoadsidePoses(positions, yaw, np.empty(0)), margin)

    def _add_indoor_furniture(self) -> None:
        rng = self._rng
        indoors = self.floor_points[np.isfinite(self._scene.cast(self.floor_points + UP, UP))]
        furniture_density = rng.uniform(0.001, 0.012)
        for make_objects in (
            object_shapes.make_boxes,
            object_shapes.make_tables,
            object_shapes.make_shelves,
            object_shapes.make_people,
            object_shapes.make_signs,
        ):
            positions = indoors[rng.random(len(indoors)) < furniture_density * rng.random()]
            yaw = rng.integers(4, size=len(positions)) * np.pi / 2 + rng.normal(
                0, 0.1, len(positions)
            )
            self._add_objects(make_objects, RoadsidePoses(positions, yaw, np.empty(0)), 1.5)

    def _add_objects(
        self,
        make_objects: ObjectFactory,
        poses: RoadsidePoses,
        clearance: float,
        yaw_offset: float = 0.0,
    ) -> None:
        is_clear = (
            self._path_points.query(poses.positions, distance_upper_bound=clearance)[0] > clearance
        )
        objects = make_objects(self._rng, int(is_clear.sum()))
        self._parts.append(
            place_objects(objects, poses.positions[is_clear], poses.yaw[is_clear] + yaw_offset)
        )

    def _add_strips(
        self,
        is_selected: np.ndarray,
        setback: np.ndarray,
        half_width: float | np.ndarray,
        bottom: float | np.ndarray,
        top: float | np.ndarray,
        **material: float | np.ndarray,
    ) -> None:
        """Add boxes along the selected roadsides. Array arguments hold one value per roadside."""
        roadsides = self.roadsides
        poses = roadsides.get_segment_poses(is_selected, setback)
        half_size = (roadsides.length / 2, half_width, (top - bottom) / 2)
        strips = make_primitives(
            (0, 0, (top + bottom) / 2), half_size, slope=roadsides.slope, **material
        )
        primitives = place_objects(strips[None, poses.roadside_indices], poses.positions, poses.yaw)
        self._parts.append(
            primitives[~find_contacts(primitives, self._path_points.data + 0.6 * UP, 0.3)[0]]
        )

    def _is_in_range(self, points: np.ndarray) -> np.ndarray:
        return (
            self._viewpoints.query(points[:, :2], distance_upper_bound=CLUTTER_RANGE_M)[0]
            < CLUTTER_RANGE_M
        )


def _sample_path_points(walk: Trajectory) -> np.ndarray:
    """Return (N, 3) ground points of the walk's path, extended by 15 m at both ends."""
    distances = np.arange(walk.arc_lengths[0] - 15, walk.arc_lengths[-1] + 15, 0.7)
    return interpolate_rows(distances, compute_arc_lengths(walk.ground_path), walk.ground_path)
