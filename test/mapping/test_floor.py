"""Which floor is free: plain ground, slopes, steps, voids, overhangs and levels."""

import numpy as np
import pytest
from map_scenarios import (
    BEAMS_16,
    BEAMS_64,
    FLOOR,
    LIDAR_GRID,
    RANDOM_BEAMS,
    WALL,
    Lidar,
    add_scan,
    count_occupied,
    drive_along_x,
    has_path_along_x,
    make_box,
    make_floor,
    make_scene,
    select_cells,
    simulate_ideal_scan,
)

from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.mapping import FREE, OCCUPIED, UNKNOWN, MapSettings, ObservedMap
from isovist_wm_ros.scenes import load_scene

each_sensor = pytest.mark.parametrize(
    "sensor", [simulate_ideal_scan, BEAMS_64, BEAMS_16], ids=["ideal", "64 beams", "16 beams"]
)
each_mount = pytest.mark.parametrize(
    ("sensor", "height"),
    [(BEAMS_16, 0.4), (BEAMS_16, 0.7), (BEAMS_64, 1.4), (RANDOM_BEAMS, 0.6)],
    ids=["16 beams, low", "16 beams", "64 beams, high", "random beams"],
)


@each_sensor
def test_wall_is_unbroken_with_free_floor_in_front_and_unknown_behind(sensor):
    window = add_scan(ObservedMap(), make_scene(FLOOR, WALL), sensor)
    assert (select_cells(window, 9.8, 10.4, -8, 8) == OCCUPIED).any(axis=1).all()
    assert (select_cells(window, -9, -6, -4, 4) == FREE).all()  # outside of the blind ring
    assert (select_cells(window, 6, 9, -4, 4) == FREE).all()
    assert (select_cells(window, 10.4, 40, -20, 20) == UNKNOWN).all()


@each_sensor
@pytest.mark.parametrize("grade", [0.25, 0.1, -0.1])
def test_slope_is_free(sensor, grade):
    scene = make_scene(make_floor(x1=6), make_floor(6, 106, 0, 100 * grade))
    observed = ObservedMap()
    for x in np.arange(0.0, 16.0, 2.0):
        window = add_scan(observed, scene, sensor, (x, 0, max(x - 6, 0) * grade))
        assert not (window.occupancy == OCCUPIED).any()
    assert (select_cells(window, 6, 20, -4, 4) == FREE).all()


def test_short_ramp_is_free_with_few_returns_per_column():
    scene = make_scene(make_floor(x1=5), make_floor(5, 11, 0, 0.7), WALL)
    window = drive_along_x(ObservedMap(), scene, RANDOM_BEAMS, 0.6, np.arange(0, 3.5, 0.2))
    assert np.mean(select_cells(window, 5, 9, -4, 4) == FREE) > 0.9
    assert count_occupied(window, 0, 9, -4, 4) <= 4


def test_obstacle_on_slope_is_found_far_above_the_robot():
    scene = make_scene(make_floor(-50, 50, -10, 10), make_box(15, 16, -1, 1, 0, 4.2))
    window = add_scan(ObservedMap(), scene)
    assert count_occupied(window, 14.7, 15.3, -1, 1) >= 9
    assert (select_cells(window, 4, 10, -1, 1) == FREE).all()


def test_curb_under_step_height_is_free_and_a_higher_one_is_occupied():
    scene = make_scene(FLOOR, make_floor(x0=6, top=0.1), make_floor(x1=-6, top=0.22))
    window = add_scan(ObservedMap(), scene)
    assert count_occupied(window, 0, 30, -20, 20) == 0
    assert has_path_along_x(window, 4, 9, -1, 1)
    assert not has_path_along_x(window, -9, -4, -1, 1)
    assert count_occupied(window, -7, -5.7, -1, 1) >= 10


@each_mount
@pytest.mark.parametrize(
    "lower_level",
    [
        [make_floor(x0=6, top=-1.2)],
        [make_floor(x0=6, top=-0.3)],
        [make_floor(6, 6 + 0.28 * step, -0.17 * step) for step in range(1, 8)]
        + [make_floor(x0=6, top=-1.36)],
        [make_floor(6, 7.2, -0.8), make_floor(x0=7.2)],
    ],
    ids=["dock", "high curb", "stairs", "ditch"],
)
def test_drop_is_an_obstacle_also_inside_the_blind_ring(sensor, height, lower_level):
    scene = make_scene(make_floor(x1=6), *lower_level, make_box(12, 13, -30, 30, -5, 8))
    window = drive_along_x(ObservedMap(), scene, sensor, height, np.arange(0, 5.3, 0.2))
    assert not has_path_along_x(window, 5, 8, -1, 1)
    assert count_occupied(window, 5.8, 7.4, -1, 1) >= 10
    assert (select_cells(window, 0, 5.4, -1, 1) == FREE).all()


def test_drop_edge_blocks_a_controller_that_enters_unknown_cells():
    scene = make_scene(make_floor(x1=6), make_floor(x0=6, top=-1.2))
    window = drive_along_x(ObservedMap(), scene, BEAMS_16, 0.7, np.arange(0, 4, 0.2))
    assert not has_path_along_x(window, 5, 8, -1.5, 1.5, is_unknown_passable=True)


def test_floor_of_a_departed_trailer_becomes_a_drop():
    observed, wall = ObservedMap(), make_box(12, 13, -30, 30, -5, 8)
    window = drive_along_x(observed, make_scene(FLOOR, wall), BEAMS_16, 0.7, np.arange(0, 4, 0.2))
    assert has_path_along_x(window, 5, 8, -1, 1)
    dock = make_scene(make_floor(x1=6), make_floor(x0=6, top=-1.2), wall)
    window = drive_along_x(observed, dock, BEAMS_16, 0.7, np.arange(2, 4, 0.15))
    assert not has_path_along_x(window, 5, 8, -1, 1, is_unknown_passable=True)


def test_short_ramp_down_is_free_once_it_is_in_view():
    scene = make_scene(make_floor(x1=6), make_floor(6, 11, 0, -0.5), WALL)
    window = drive_along_x(ObservedMap(), scene, BEAMS_16, 0.7, np.arange(0, 5, 0.2))
    assert count_occupied(window, 0, 9.5, -2, 2) == 0
    assert has_path_along_x(window, 4, 9, -1, 1)


@pytest.mark.parametrize(
    ("sensor", "height"), [(BEAMS_16, 0.7), (BEAMS_16, 1.0), (BEAMS_64, 1.4), (RANDOM_BEAMS, 0.8)]
)
def test_ramp_down_of_12_percent_keeps_no_drop(sensor, height):
    scene = make_scene(make_floor(x1=5), make_floor(5, 11, 0, -0.72), WALL)
    window = drive_along_x(ObservedMap(), scene, sensor, height, np.arange(0, 4.5, 0.15))
    assert count_occupied(window, 0, 9, -3, 3) == 0
    assert has_path_along_x(window, 4, 8, -1, 1)


@pytest.mark.parametrize(
    "ground",
    [
        [make_floor(x1=6.5), make_floor(6.5, 9.5, -1), make_floor(x0=9.5)],
        [make_floor(x1=6.5), make_floor(x0=6.5, top=-1.2), make_box(14, 15, -30, 30, -5, 8)],
    ],
    ids=["pit", "dock before a wall"],
)
def test_drop_in_a_long_gap_between_rings_is_not_free(ground):
    window = add_scan(ObservedMap(), make_scene(*ground), BEAMS_16, height=0.3)
    assert not (select_cells(window, 6.5, 9.5, -5, 5) == FREE).any()
    assert (select_cells(window, 1.5, 5, -1, 1) == FREE).all()


@pytest.mark.parametrize(
    ("sensor", "height"), [(BEAMS_16, 2.0), (Lidar(32, -30, 10), 1.5), (BEAMS_64, 1.0)]
)
@pytest.mark.parametrize("top", [-0.55, 0.3], ids=["pit", "platform"])
def test_level_surface_behind_a_ledge_is_not_free(sensor, height, top):
    sides = [make_box(-300, 300, y0, y1, -50, 0) for y0, y1 in ((-300, 1.5), (5.5, 300))]
    scene = make_scene(
        *sides, make_floor(x1=4), make_floor(x0=8), make_box(4, 8, 1.5, 5.5, -5, top)
    )
    observed = ObservedMap()
    for start in (-4, 0, 4):
        window = drive_along_x(observed, scene, sensor, height, start + np.arange(0, 4, 0.25))
        assert not (select_cells(window, 4.2, 7.8, 1.7, 5.3) == FREE).any()
    assert (select_cells(window, 4, 7, -3, 0) == FREE).all()


@pytest.mark.parametrize(("step_height", "top"), [(0.05, 0.12), (0.05, -0.12), (0.15, 0.2)])
def test_step_above_step_height_has_no_free_path(step_height, top):
    scene = make_scene(make_floor(x1=5.1), make_floor(x0=5.1, top=top))
    observed = ObservedMap(MapSettings(step_height=step_height))
    window = drive_along_x(observed, scene, BEAMS_64, 0.7, np.arange(0, 4, 0.2))
    assert not has_path_along_x(window, 4, 7, -1, 1)
    assert (select_cells(window, 2, 4.4, -1, 1) == FREE).all()


def test_floor_and_ceiling_with_dropouts_between_them_are_no_wall():
    def simulate_short_range_scan(scene, pose):
        grid, depth = Lidar(64, -45, 45)(scene, pose)
        return grid, np.where(depth > np.where(grid.elevations < 0, 8, 9)[:, None], np.nan, depth)

    scene = make_scene(FLOOR, make_box(-99, 99, -99, 99, 5.5, 6))
    window = add_scan(ObservedMap(), scene, simulate_short_range_scan)
    assert count_occupied(window, -20, 20, -20, 20) == 0


def test_mirror_image_in_a_puddle_is_no_drop():
    def simulate_puddle_scan(scene, pose):
        grid, depth = BEAMS_64(scene, pose)
        x, y, _ = np.moveaxis(grid.directions * depth[..., None], -1, 0)
        is_puddle = (np.abs(x - 5) < 0.7) & (np.abs(y) < 1)
        return grid, np.where(is_puddle, depth * 10 / x, depth)  # the range of the wall's image

    window = add_scan(ObservedMap(), make_scene(FLOOR, WALL), simulate_puddle_scan, heading=0.0)
    assert count_occupied(window, -9, 9, -9, 9) == 0
    assert (select_cells(window, 6.2, 9, -1, 1) == FREE).all()


def test_black_car_without_returns_is_unknown():
    street = make_scene(FLOOR, make_box(30, 31, -30, 30, 0, 8))

    def simulate_absorbed_scan(scene, pose):
        depth = street.isovist(LIDAR_GRID, pose)
        return LIDAR_GRID, np.where(scene.isovist(LIDAR_GRID, pose) < depth - 0.01, np.inf, depth)

    window = add_scan(
        ObservedMap(), make_scene(make_box(10, 14, -1, 1, 0, 1.4)), simulate_absorbed_scan
    )
    assert (select_cells(window, 10.2, 28, -0.5, 0.5) == UNKNOWN).all()
    assert (select_cells(window, 2, 9, -0.5, 0.5) == FREE).all()


def test_floor_under_a_shelf_at_the_sensor_height_is_not_free():
    scene = make_scene(FLOOR, WALL, make_box(4, 5, -3, 3, 0.9, 1.1))
    window = drive_along_x(ObservedMap(), scene, BEAMS_64, 1.0, [0.0, 0.1, 0.2])
    assert not (select_cells(window, 4, 5, -2.5, 2.5) == FREE).any()
    assert (select_cells(window, 7.5, 9, -2, 2) == FREE).all()


@pytest.mark.parametrize("sensor", [simulate_ideal_scan, BEAMS_64])
def test_ceiling_is_clearance_unless_it_is_under_robot_height(sensor):
    scene = make_scene(FLOOR, make_box(4, 14, -20, 20, 2.5, 3), make_box(-14, -4, -20, 20, 1.3, 3))
    window = add_scan(ObservedMap(), scene, sensor)
    assert (select_cells(window, 4, 10, -2, 2) == FREE).all()
    assert select_cells(window, 5, 9, -2, 2, "clearance") == pytest.approx(2.5, abs=0.12)
    assert np.isposinf(select_cells(window, -2, 2, 4, 6, "clearance")).all()
    assert count_occupied(window, -4.3, -3.7, -2, 2) >= 20
    assert (window.clearance[window.occupancy == OCCUPIED] == 0).all()
    assert (np.isnan(window.clearance) == (window.occupancy == UNKNOWN)).all()


def test_two_overhead_bars_at_one_height_are_not_joined_into_a_ceiling():
    bars = [make_box(x, x + 0.3, -20, 20, 3.0, 3.15) for x in (8, 12)]
    observed = ObservedMap(MapSettings(interpolation_range=15))
    window = add_scan(observed, make_scene(FLOOR, *bars))
    assert np.isposinf(select_cells(window, 9, 11.5, -3, 3, "clearance")).all()
    assert np.isfinite(select_cells(window, 7.8, 8.4, -3, 3, "clearance")).any()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 0.0])
def test_scan_without_returns_maps_nothing(value):
    observed = ObservedMap()
    observed.update(Grid(), np.full(Grid().shape, value), make_level_pose(0, 0, 1.6), 0.0)
    assert (observed.get_window(np.eye(4)).occupancy == UNKNOWN).all()
    assert observed.nbytes == 0


def test_blind_ring_is_unknown_until_it_is_seen_from_farther_away():
    scene, observed = make_scene(FLOOR, make_box(-1.6, -1.2, -0.3, 0.3, 0, 0.2)), ObservedMap()
    window = add_scan(observed, scene, BEAMS_16, height=0.7)
    assert (select_cells(window, -1.8, -0.6, -0.6, 0.6) == UNKNOWN).all()
    assert window.get_occupancy([0.0, 0.0]) == FREE
    window = drive_along_x(observed, scene, BEAMS_16, 0.7, np.arange(0.2, 5, 0.2))
    assert count_occupied(window, -1.8, -1, -0.4, 0.4) >= 3
    assert (select_cells(window, -0.6, 6, -1, 1) == FREE).all()


def test_blind_sector_stays_unknown():
    def simulate_forward_scan(scene, pose):
        grid, depth = BEAMS_64(scene, pose)
        depth[:, np.abs(grid.azimuths) > np.pi / 2] = np.nan
        return grid, depth

    window = add_scan(ObservedMap(), make_scene(FLOOR), simulate_forward_scan, heading=0.0)
    assert (select_cells(window, -40, -0.2, -40, 40) == UNKNOWN).all()
    assert (select_cells(window, 4, 9, -5, 5) == FREE).all()


def test_planar_scanner_maps_walls():
    window = add_scan(ObservedMap(), make_scene(FLOOR, WALL), Lidar(1, 0, 0), height=0.5)
    assert count_occupied(window, 9.8, 10.4, -5, 5) >= 50
    assert (select_cells(window, 2, 9, -1, 1) == FREE).all()


def test_short_robot_maps_a_wall_whose_returns_straddle_its_height_band():
    scene = make_scene(FLOOR, make_box(25, 26, -30, 30, 0, 8))
    window = add_scan(
        ObservedMap(MapSettings(robot_height=0.5)), scene, simulate_ideal_scan, height=0.7
    )
    assert count_occupied(window, 24.6, 25.4, -5, 5) >= 50


@pytest.mark.parametrize("base_z", [0.12, 0.3, 1.6])
def test_base_frame_above_the_ground_gives_the_same_map(base_z):
    scene = make_scene(FLOOR, WALL)
    actual = add_scan(ObservedMap(), scene, position=(0, 0, base_z), height=1.6 - base_z)
    assert np.mean(actual.occupancy == add_scan(ObservedMap(), scene).occupancy) > 0.99


def test_levels_under_and_on_a_bridge_are_independent():
    deck = make_box(-100, 100, -6, 6, 3, 3.4)
    obstacles = make_box(8, 9, -2, 2, 0, 1.5), make_box(-9, -8, -2, 2, 3.4, 5)
    scene, observed = make_scene(FLOOR, deck, *obstacles), ObservedMap()
    first = add_scan(observed, scene)
    for _ in range(4):
        upper = add_scan(observed, scene, position=(0, 0, 3.4))
    lower = observed.get_window(np.eye(4))
    assert (select_cells(lower, -40, 40, -6, 6) == select_cells(first, -40, 40, -6, 6)).all()
    assert count_occupied(lower, 7.7, 8.3, -2, 2) >= 20
    assert (select_cells(lower, -10, -7, -2, 2) == FREE).all()
    assert count_occupied(upper, -8.3, -7.7, -2, 2) >= 20
    assert (select_cells(upper, 7, 10, -2, 2) == FREE).all()
    assert not (select_cells(upper, -40, 40, 6.4, 40) == FREE).any()  # beside the deck


def test_decks_of_a_parking_garage_are_independent(shared_data):
    scene = load_scene(shared_data / "worlds/parking_garage/model.sdf")
    positions, z = [], 20.0
    for _ in range(3):
        z -= float(scene.cast([20.0, 0.0, z], [0, 0, -1]))
        positions.append((20.0, 0.0, z))
        z -= 1.5
    observed = ObservedMap()
    for position in positions:
        add_scan(observed, scene, position=position)
    for position in positions:
        expected = select_cells(add_scan(ObservedMap(), scene, position=position), 14, 26, -12, 12)
        actual = select_cells(observed.get_window(make_level_pose(*position)), 14, 26, -12, 12)
        assert np.mean(expected == FREE) > 0.5
        assert np.mean(actual == expected) > 0.99
