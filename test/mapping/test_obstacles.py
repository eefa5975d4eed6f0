"""When an obstacle stays, and when it is cleared."""

import numpy as np
import pytest
from map_scenarios import (
    BEAMS_16,
    BEAMS_64,
    FLOOR,
    RANDOM_BEAMS,
    WALL,
    add_scan,
    count_occupied,
    drive_along_x,
    has_path_along_x,
    make_box,
    make_scene,
    select_cells,
    simulate_ideal_scan,
)

from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.mapping import FREE, OCCUPIED, UNKNOWN, ObservedMap


@pytest.mark.parametrize(
    ("sensor", "height"), [(BEAMS_16, 0.4), (BEAMS_16, 1.0), (BEAMS_64, 1.4), (RANDOM_BEAMS, 0.6)]
)
def test_pallet_stays_inside_the_blind_ring(sensor, height):
    scene = make_scene(FLOOR, WALL, make_box(6.03, 6.83, -0.6, 0.6, 0, 0.2))
    observed, counts = ObservedMap(), []
    for start in range(5):
        window = drive_along_x(observed, scene, sensor, height, start + np.arange(0.4, 1.4, 0.2))
        counts.append(count_occupied(window, 5.8, 7, -0.8, 0.8))
    assert counts[-1] >= max(0.8 * max(counts), 6)
    assert not has_path_along_x(window, 5.4, 7.4, -0.5, 0.5)


@pytest.mark.parametrize("rail_heights", [[0.9], [0.45], [1.1], [0.5, 1.0]])
def test_thin_barrier_stays_between_two_beams(rail_heights):
    rails = [make_box(6.05, 6.1, -5, 5, z - 0.02, z + 0.02) for z in rail_heights]
    scene, observed, was_found = make_scene(FLOOR, WALL, *rails), ObservedMap(), False
    for x in np.arange(0, 5, 0.12):
        window = add_scan(observed, scene, BEAMS_16, (x, 0, 0), height=0.7)
        is_found = count_occupied(window, 5.8, 6.4, -0.6, 0.6) >= 6
        assert is_found or not was_found
        was_found = is_found
    assert was_found


def test_pallet_under_the_lowest_beam_stays_when_its_load_is_removed():
    observed = ObservedMap()
    loaded = make_scene(FLOOR, WALL, make_box(5.03, 6, -0.6, 0.6, 0, 1.2))
    drive_along_x(observed, loaded, BEAMS_16, 0.7, np.arange(0, 4.1, 0.25))
    unloaded = make_scene(FLOOR, WALL, make_box(5.03, 6, -0.6, 0.6, 0, 0.3))
    window = drive_along_x(observed, unloaded, BEAMS_16, 0.7, [4.0] * 6)
    assert count_occupied(window, 4.8, 5.4, -0.6, 0.6) >= 6


@pytest.mark.parametrize("sensor", [simulate_ideal_scan, BEAMS_64, BEAMS_16])
def test_removed_car_is_cleared_by_two_scans(sensor):
    observed, car = ObservedMap(), make_box(7, 9, -2, 2, 0, 1.5)
    window = drive_along_x(observed, make_scene(FLOOR, WALL, car), sensor, 1.6, [0.0] * 21)
    assert count_occupied(window, 6.5, 9.5, -2, 2) >= 20
    window = drive_along_x(observed, make_scene(FLOOR, WALL), sensor, 1.6, [0.0] * 2)
    assert (select_cells(window, 6, 9.2, -3, 3) == FREE).all()


@pytest.mark.parametrize(
    "obstacle",
    [make_box(5.03, 5.6, -0.3, 0.3, 0, 0.5), make_box(5.03, 5.08, -3, 3, 0.93, 0.99)],
    ids=["box hit by two beams", "boom hit by one beam"],
)
def test_stationary_sensor_clears_what_its_own_beams_found(obstacle):
    observed = ObservedMap()
    window = drive_along_x(observed, make_scene(FLOOR, WALL, obstacle), BEAMS_16, 0.7, [0.0] * 5)
    assert count_occupied(window, 4.8, 5.4, -0.4, 0.4) >= 3
    window = drive_along_x(observed, make_scene(FLOOR, WALL), BEAMS_16, 0.7, [0.0] * 8)
    assert (select_cells(window, 4.6, 6, -1, 1) == FREE).all()


def test_person_walking_past_leaves_no_ghost():
    observed = ObservedMap()
    for y in np.arange(-5, 5, 0.15):
        window = add_scan(observed, make_scene(FLOOR, WALL, make_box(6, 6.4, y, y + 0.4, 0, 1.75)))
    assert (select_cells(window, 5, 7, -6, 3.5) == FREE).all()
    assert count_occupied(window, 5, 7, 4.5, 5.5) > 0


def test_occluded_ghost_of_an_approaching_car_expires_but_a_new_static_obstacle_stays():
    observed, crate = ObservedMap(), make_box(0, 1, 8, 9, 0, 1.5)
    drive_along_x(observed, make_scene(FLOOR), BEAMS_64, 1.6, [0.0] * 5)
    for x in np.r_[np.arange(-10, -5, 0.5), np.full(16, -5)]:
        window = add_scan(observed, make_scene(FLOOR, crate, make_box(x - 4, x, -1, 1, 0, 1.7)))
    assert count_occupied(window, -14, -6, -0.6, 0.6) == 0
    assert (select_cells(window, -9, -6, -0.6, 0.6) == UNKNOWN).any()
    occluded = make_scene(FLOOR, make_box(-3, 3, 4, 5, 0, 3))
    window = drive_along_x(observed, occluded, BEAMS_64, 1.6, [0.0] * 20)
    assert count_occupied(window, 0, 1, 7.7, 8.3) >= 4


def add_scan_with_person(observed, x, person_x, is_tracked, **options):
    """Add a scan at (x, 0) of a person at (person_x, 0), and return the window."""
    pose = make_level_pose(x, 0, 0.7)
    person = make_box(person_x - 0.15, person_x + 0.15, -0.25, 0.25, 0, 1.75)
    grid, depth = BEAMS_16(make_scene(FLOOR, WALL, person), pose)
    points = grid.directions[..., :2] * depth[..., None] + (x, 0)
    moving = is_tracked & (np.linalg.norm(points - (person_x, 0), axis=-1) < 0.4)
    observed.update(grid, depth, pose, 0.0, moving, **options)
    return observed.get_window(make_level_pose(x, 0, 0))


def test_follower_leaves_no_ghost_even_from_before_it_was_tracked():
    observed = ObservedMap()
    for index in range(25):
        x = 0.12 * index
        window = add_scan_with_person(observed, x, x - 1.5, is_tracked=index >= 6)
    assert count_occupied(window, -3, x - 1.8, -1, 1) == 0
    assert count_occupied(window, x - 1.7, x - 1.1, -0.4, 0.4) >= 2


def test_moving_returns_are_occupied_until_the_next_frame_and_never_stored():
    observed = ObservedMap()
    add_scan_with_person(observed, 0.0, 4.0, True)
    window = add_scan_with_person(observed, 0.0, -4.0, True, is_same_frame=True)
    assert count_occupied(window, 3.5, 4.5, -1, 1) >= 2
    assert count_occupied(window, -4.5, -3.5, -1, 1) >= 2
    observed.update(
        BEAMS_16(make_scene(FLOOR), np.eye(4))[0], np.full((128, 1024), np.nan), np.eye(4), -0.7
    )
    assert count_occupied(observed.get_window(np.eye(4)), -9, 9, -9, 9) == 0


@pytest.mark.parametrize(("delay", "is_kept"), [(0, False), (25, True)])
def test_fragment_next_to_a_tracked_person_is_removed_only_if_it_is_recent(delay, is_kept):
    observed, fragment = ObservedMap(), make_box(4.3, 4.35, -0.1, 0.1, 0.75, 0.8)
    window = add_scan(observed, make_scene(FLOOR, WALL, fragment), BEAMS_16, heading=0, height=0.7)
    assert count_occupied(window, 4, 4.6, -0.4, 0.4) > 0
    drive_along_x(observed, make_scene(FLOOR, WALL), BEAMS_16, 0.7, [2.5] * delay + [2.5])
    add_scan_with_person(observed, 2.5, 4.3, is_tracked=True)
    window = observed.get_window(np.eye(4), is_static=True)
    assert (count_occupied(window, 4, 4.6, -0.4, 0.4) > 0) == is_kept


def test_removed_box_is_cleared_by_the_beam_that_hit_its_foot():
    observed, box = ObservedMap(), make_box(7.03, 7.8, -0.4, 0.4, 0, 0.5)
    scene = make_scene(FLOOR, WALL, box)
    window = drive_along_x(observed, scene, BEAMS_16, 0.7, np.arange(0, 0.4, 0.04))
    assert count_occupied(window, 6.8, 8, -0.6, 0.6) >= 4
    scene = make_scene(FLOOR, WALL)
    window = drive_along_x(observed, scene, BEAMS_16, 0.7, np.arange(0.4, 1.2, 0.04))
    assert (select_cells(window, 6.8, 8, -0.6, 0.6) == FREE).all()


def test_pole_found_from_nearby_is_not_lost_between_distant_columns():
    scene = make_scene(FLOOR, make_box(3, 3.2, 0, 0.2, 0, 3), make_box(-300, 300, 20, 21, 0, 20))
    observed = ObservedMap()
    for y in range(0, -20, -2):
        window = add_scan(observed, scene, simulate_ideal_scan, (0, y, 0))
    assert count_occupied(window, 2.7, 3.5, -0.3, 0.5) > 0


def test_glass_without_returns_is_not_a_doorway():
    def simulate_glass_scan(scene, pose):
        grid, depth = simulate_ideal_scan(scene, pose)
        offsets = (grid.directions @ pose[:3, :3].T) * np.minimum(depth, 100)[..., None]
        depth[(offsets[..., 0] > 10) & (np.abs(offsets[..., 1]) < 3)] = np.inf
        return grid, depth

    scene, observed = make_scene(FLOOR, WALL), ObservedMap()
    add_scan(observed, scene, simulate_ideal_scan)
    for scan_count in range(30):
        window = add_scan(observed, scene, simulate_glass_scan)
        assert not (select_cells(window, 10, 40, -2, 2) == FREE).any()
        if scan_count < 5:
            assert (select_cells(window, 9.8, 10.4, -2, 2) == OCCUPIED).sum() >= 20
