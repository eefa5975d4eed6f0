"""When the world model keeps its map and when it clears it, on analytic scans of a box room."""

from dataclasses import replace

import numpy as np
import pytest
from synthetic_recording import cast_room_ranges

from isovist_wm_ros.errors import InputError, SensorDataError
from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.isovist.frames import IsovistFrame, SensorView
from isovist_wm_ros.mapping import FREE, OCCUPIED, UNKNOWN, MapSettings
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.runtime.continuity import EPOCH_COUNT_BITS
from isovist_wm_ros.runtime.world_model import WorldModel

NEXT_RUN = 7 << EPOCH_COUNT_BITS  # the epoch of a restarted publisher
BASE_FROM_ISOVIST = make_level_pose(0, 0, 1)


@pytest.fixture(scope="module")
def forecaster():
    return Forecaster.load("city")


@pytest.fixture
def make_frame(forecaster):
    def make_frame(time_s, room_pose, odom_pose=None, epoch=0):
        """Poses are x, y and heading. The odometry is exact unless `odom_pose` is given."""
        room_from_base, odom_from_base = (
            make_level_pose(x, y, 0, heading)
            for x, y, heading in (room_pose, odom_pose or room_pose)
        )
        room_from_isovist = room_from_base @ BASE_FROM_ISOVIST
        directions = forecaster.grid.directions @ room_from_isovist[:3, :3].T
        depth = cast_room_ranges(room_from_isovist[:3, 3], directions).astype(np.float32)
        odom_from_isovist = odom_from_base @ BASE_FROM_ISOVIST
        stamp_ns = round((1000 + time_s) * 1e9)
        return IsovistFrame(stamp_ns, "odom", odom_from_isovist, odom_from_base, depth, epoch=epoch)

    return make_frame


@pytest.fixture
def world_model(forecaster, make_frame):
    """Has mapped the room while driving at 1 m/s to x = 6 m, which it reached at time 0."""
    world_model = WorldModel(forecaster, MapSettings(size=50))
    for time_s in (-0.4, -0.2, 0):
        world_model.observe(make_frame(time_s, (6 + time_s, 2, 0), epoch=3))
        world_model.update_map()
    return world_model


def has_map(world_model):
    return (world_model.get_window().occupancy != UNKNOWN).any()


@pytest.mark.parametrize("epoch", [3, NEXT_RUN], ids=["outage", "restart"])
@pytest.mark.parametrize("pose", [(6, 2, 0), (11, 2, 0), (9, -3, -2), (3, 4, 3)])
def test_map_is_kept_if_odometry_continues(world_model, make_frame, pose, epoch):
    world_model.observe(make_frame(5, pose, epoch=epoch))
    assert has_map(world_model)


@pytest.mark.parametrize("epoch", [3, NEXT_RUN], ids=["outage", "restart"])
@pytest.mark.parametrize(
    ("room_pose", "odom_pose"),
    [((6, 2, 0), (0, 0, 0)), ((11, 4, 0), (5, 2, 0.4)), ((7, 5, 1.5), (3, 0, 0))],
    ids=["stationary", "driving on", "turned"],
)
def test_map_is_cleared_if_odometry_was_reset(world_model, make_frame, room_pose, odom_pose, epoch):
    world_model.observe(make_frame(5, room_pose, odom_pose, epoch))
    assert not has_map(world_model)


@pytest.mark.parametrize(("time_s", "x"), [(5, 500), (-900, 6)], ids=["pose jump", "time jump"])
def test_map_is_cleared_by_jump_during_restart(world_model, make_frame, time_s, x):
    world_model.observe(make_frame(time_s, (6, 2, 0), (x, 2, 0), NEXT_RUN))
    assert not world_model.observed_map.nbytes


def test_map_is_cleared_by_next_epoch(world_model, make_frame):
    world_model.observe(make_frame(0.1, (6.1, 2, 0), epoch=4))
    assert not has_map(world_model)


@pytest.mark.parametrize("change", [{"stamp_ns": 0}, {"world_frame_id": "other"}])
def test_inconsistent_frames_are_dropped_until_third_clears_map(world_model, make_frame, change):
    frame = replace(make_frame(0.1, (6, 2, 0), epoch=3), **change)
    for _ in range(2):
        with pytest.raises(SensorDataError, match="must be"):
            world_model.observe(frame)
        assert has_map(world_model)
    world_model.observe(frame)
    assert not has_map(world_model)


def test_one_stamp_in_future_neither_clears_map_nor_blocks_later_frames(world_model, make_frame):
    for time_s, x in ((1000, 6.1), (0.2, 6.2), (0.3, 6.3), (0.4, 6.4)):
        world_model.observe(make_frame(time_s, (x, 2, 0), epoch=3))
        forecast = world_model.forecast_motion([1.0], now_s=0)
    assert has_map(world_model)
    assert forecast.world_from_bases[0, 0, 3] == pytest.approx(7.4)


def test_measured_views_are_mapped_instead_of_fused_depth(world_model, make_frame):
    frame = make_frame(0.1, (6, 2, 0), epoch=4)
    view = SensorView(frame.world_from_isovist, frame.depth)
    world_model.observe(replace(frame, depth=np.full_like(frame.depth, 0.8), views=(view,)))
    world_model.update_map()
    assert world_model.get_window().get_occupancy([(6.7, 2), (9, 2)]).tolist() == [FREE, FREE]
    assert OCCUPIED in world_model.get_window().get_occupancy([(6, 8.9), (6, 9.1)])


@pytest.mark.parametrize("view_offsets", [(), (0.0, -0.8)], ids=["one sensor", "two sensors"])
def test_walking_person_is_mapped_only_at_current_position(view_offsets):
    world_model = WorldModel(Forecaster.load("lidar"), MapSettings(size=30))
    grid = world_model.forecaster.grid
    directions = grid.directions.reshape(-1, 3)

    def cast_view(robot_x, offset):
        """The person follows 2 m behind, and so hides the positions that they have left."""
        position = np.array([robot_x + offset, 0, 1])
        slabs = ([[[robot_x - 2.3, -0.25, 0]], [[robot_x - 2, 0.25, 1.75]]] - position) / directions
        entries, exits = slabs.min(axis=0).max(axis=1), slabs.max(axis=0).min(axis=1)
        is_hit = (entries > 0) & (entries < exits)
        depth = np.where(is_hit, entries, cast_room_ranges(position, directions))
        return SensorView(make_level_pose(*position), depth.reshape(grid.shape).astype(np.float32))

    for index in range(30):
        x = 0.12 * index
        pose, depth = cast_view(x, 0.0)
        views = tuple(cast_view(x, offset) for offset in view_offsets)
        base = make_level_pose(x, 0, 0)
        world_model.observe(IsovistFrame(index * 10**8, "odom", pose, base, depth, views=views))
        world_model.update_map()
    window = world_model.get_window()
    obstacles = window.get_cell_centers()[window.occupancy == OCCUPIED]
    offsets = obstacles[(np.abs(obstacles) < (6, 2)).all(axis=1), 0] - (x - 2)
    assert len(offsets) and np.abs(offsets).max() < 0.8


def test_empty_memory_does_not_replace_saved_map(world_model, tmp_path):
    path = tmp_path / "room.map"
    world_model.take_map_snapshot("").write(path)
    expected = path.read_bytes()
    world_model.reset()
    with pytest.raises(InputError, match="not replaced"):
        world_model.take_map_snapshot("").write(path)
    assert path.read_bytes() == expected
