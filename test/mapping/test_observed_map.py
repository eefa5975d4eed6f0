"""The map's interface: coordinates, memory, the stored form and invalid input."""

import numpy as np
import pytest
from map_scenarios import BEAMS_64, FLOOR, WALL, add_scan, make_box, make_scene, simulate_ideal_scan

from isovist_wm_ros.errors import FileFormatError, InputError, SettingsError
from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.mapping import FREE, OCCUPIED, UNKNOWN, MapSettings, ObservedMap


def stack_arrays(snapshot):
    return {name: np.array(value) for name, value in snapshot.items()}


def test_utm_coordinates_give_the_same_map_on_a_snapped_origin():
    pose = make_level_pose(0.33, -0.27, 1.6, 1.0)
    grid, depth = BEAMS_64(make_scene(FLOOR, WALL), pose)
    windows = []
    for world_from_scene in (np.eye(4), make_level_pose(-500_000.0, 5_400_000.0, 300.0)):
        observed = ObservedMap()
        observed.update(grid, depth, world_from_scene @ pose, world_from_scene[2, 3])
        windows.append(observed.get_window(world_from_scene @ make_level_pose(0.33, -0.27, 0)))
    assert np.mean(windows[0].occupancy == windows[1].occupancy) > 0.9999
    assert windows[0].origin_xy == pytest.approx([-39.8, -40.4])
    assert windows[1].origin_xy - windows[0].origin_xy == pytest.approx([-5e5, 5.4e6], abs=1e-6)


def test_oldest_tiles_are_evicted_at_memory_mb():
    observed = ObservedMap(MapSettings(memory_mb=8))
    grid, depth = simulate_ideal_scan(make_scene(FLOOR), make_level_pose(0, 0, 1.6))
    for x in range(0, 2000, 20):
        observed.update(grid, depth, make_level_pose(x, 0, 1.6), 0.0)
        assert observed.nbytes <= 8e6
    assert sum(array.nbytes for array in stack_arrays(observed.to_arrays()).values()) < 8.01e6
    assert (observed.get_window(np.eye(4)).occupancy == UNKNOWN).all()
    assert observed.get_window(make_level_pose(1950, 0, 0)).get_occupancy([1935, 0]) == FREE


def test_saved_map_is_restored_exactly():
    observed = ObservedMap(MapSettings(step_height=0.1))
    expected = add_scan(observed, make_scene(FLOOR, WALL, make_box(-9, -4, -9, 9, 2.5, 3)))
    loaded = ObservedMap.from_arrays(stack_arrays(observed.to_arrays()))
    actual = loaded.get_window(np.eye(4))
    assert loaded.settings == observed.settings
    np.testing.assert_array_equal(actual.occupancy, expected.occupancy)
    np.testing.assert_array_equal(actual.clearance, expected.clearance)
    assert ObservedMap.from_arrays(stack_arrays(ObservedMap().to_arrays())).nbytes == 0


def test_snapshot_copies_no_cells_and_is_unchanged_by_updates():
    observed = ObservedMap()
    add_scan(observed, make_scene(FLOOR))
    snapshot = observed.to_arrays()
    assert np.shares_memory(snapshot["cells/floor"][0], observed.to_arrays()["cells/floor"][0])
    expected = stack_arrays(snapshot)
    add_scan(observed, make_scene(FLOOR, WALL))
    np.testing.assert_equal(stack_arrays(snapshot), expected)


def test_map_larger_than_memory_mb_loads_whole():
    observed = ObservedMap()
    grid, depth = simulate_ideal_scan(make_scene(FLOOR), make_level_pose(0, 0, 1.6))
    for x in range(0, 600, 20):
        observed.update(grid, depth, make_level_pose(x, 0, 1.6), 0.0)
    arrays = stack_arrays(observed.to_arrays())
    loaded = ObservedMap.from_arrays(arrays, settings=MapSettings(memory_mb=8))
    assert loaded.nbytes == observed.nbytes > 8e6


@pytest.mark.parametrize("resolution", [0.1, 0.2, 0.5])
def test_loaded_map_is_resampled_into_the_world_frame(resolution):
    observed = ObservedMap()
    add_scan(observed, make_scene(FLOOR, WALL))
    world_from_saved = make_level_pose(1000.3, -77.0, 5.0, 2.0)
    loaded = ObservedMap.from_arrays(
        stack_arrays(observed.to_arrays()), world_from_saved, MapSettings(resolution=resolution)
    )
    window = loaded.get_window(world_from_saved)

    def sample_line(x0, y0, x1, y1):
        ends = np.array([[x0, y0, 0, 1], [x1, y1, 0, 1]]) @ world_from_saved.T
        return window.get_occupancy(np.linspace(ends[0, :2], ends[1, :2], 100))

    assert (sample_line(-5, 5, 9, 5) == FREE).all()
    assert (sample_line(11, -5, 20, 5) == UNKNOWN).all()
    for y in np.linspace(-8, 8, 30):
        assert (sample_line(9, y, 11, y) == OCCUPIED).any()


@pytest.mark.parametrize(
    "name",
    ["format", "settings/resolution", "constants/tile_size", "keys", "cells/floor", "base_height"],
)
def test_damaged_map_is_refused(name):
    observed = ObservedMap()
    add_scan(observed, make_scene(FLOOR), simulate_ideal_scan)
    arrays = stack_arrays(observed.to_arrays())
    for value in (np.zeros(7), np.array([np.nan])):
        with pytest.raises(FileFormatError, match="cannot be read"):
            ObservedMap.from_arrays(arrays | {name: value})
    del arrays[name]
    with pytest.raises(FileFormatError, match=name):
        ObservedMap.from_arrays(arrays)


def test_map_of_a_later_format_is_refused():
    arrays = stack_arrays(ObservedMap().to_arrays()) | {"format": np.array([3])}
    with pytest.raises(FileFormatError, match="format is 3"):
        ObservedMap.from_arrays(arrays)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("resolution", 0),
        ("size", np.nan),
        ("resolution", 1e-4),
        ("step_height", 2),
        ("memory_mb", 1),
    ],
)
def test_invalid_setting_is_refused_by_name(name, value):
    with pytest.raises(SettingsError, match=name):
        ObservedMap(MapSettings(**{name: value}))


def test_invalid_scan_is_refused():
    depth = np.ones(Grid().shape)
    with pytest.raises(InputError, match="depth image"):
        ObservedMap().update(Grid(), np.ones((3, 3)), np.eye(4), 0.0)
    with pytest.raises(InputError, match="moving mask"):
        ObservedMap().update(Grid(), depth, np.eye(4), 0.0, np.ones((3, 3), bool))
    with pytest.raises(InputError, match="not finite"):
        ObservedMap().update(Grid(), depth, make_level_pose(np.nan, 0, 0), 0.0)
