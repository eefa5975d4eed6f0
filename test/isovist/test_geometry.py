"""The grid and reprojection, against a box room in which every range is known."""

import numpy as np
import pytest

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.isovist import Grid, compute_relative_pose, make_level_pose, reproject
from isovist_wm_ros.isovist.reprojection import compute_reprojection_baseline, rotate_depth_image
from isovist_wm_ros.model.candidates import CandidateQuery, create_candidate_builder
from isovist_wm_ros.model.candidates.gap_filling import fill_gaps
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.keyframes import MemoryFrame

ROOM = np.array([[-10.0, -6.0, 0.0], [20.0, 7.0, 5.0]])
SOURCE_POSE, TARGET_POSE = make_level_pose(0, 0, 1.6, 0.3), make_level_pose(6, 2, 1.9, -1.1)


def cast_room(grid, pose):
    rays = grid.directions @ pose[:3, :3].T
    return ((np.where(rays > 0, ROOM[1], ROOM[0]) - pose[:3, 3]) / rays).min(axis=-1).astype("f4")


def test_image_axes_follow_the_documented_convention():
    points = np.array([[5, -0.01, -0.01], [0.01, 7, -0.01], [0.01, -0.001, 9]])
    depth = Grid().from_points(points)
    assert np.argwhere(np.isfinite(depth)).tolist() == [[0, 66], [32, 32], [32, 64]]


def test_cell_holds_its_nearest_return_or_inf_or_nan():
    points = [
        [8, -0.1, -0.1],
        [5, -0.1, -0.1],
        [-150, 1, 1],
        [0, 0, 0],
        [np.nan, 1, 1],
        [np.inf, 0, 0],
    ]
    depth = Grid().from_points(np.array(points))
    assert depth[32, 64] == pytest.approx(5.002, abs=1e-3) and depth[31, 0] == np.inf
    assert np.isnan(depth).sum() == depth.size - 2


@pytest.mark.parametrize("grid", [Grid(), Grid.lidar(), Grid(7, 13, 40.0)])
def test_points_and_depth_make_a_round_trip(grid):
    rng = np.random.default_rng(0)
    depth = rng.uniform(0.5, 39, grid.shape).astype("f4")
    depth[rng.random(grid.shape) < 0.3] = np.nan
    np.testing.assert_allclose(grid.from_points(grid.to_points(depth)), depth, rtol=1e-5)


def test_transposed_transform_is_refused():
    with pytest.raises(InputError, match="transposed"):
        Grid().from_points(np.ones((1, 3)), TARGET_POSE.T)


def test_utm_points_keep_their_precision():
    grid, world_from_isovist = Grid(), make_level_pose(500_000.3, 5_400_000.7, 30, 0.4)
    depth = cast_room(grid, SOURCE_POSE)
    points = grid.to_points(depth) @ world_from_isovist[:3, :3].T + world_from_isovist[:3, 3]
    np.testing.assert_allclose(
        grid.from_points(points, np.linalg.inv(world_from_isovist)), depth, atol=1e-4
    )


@pytest.mark.parametrize("fields", [(1, 128), (64, 128, np.nan), (2, 8, 10, (0.0, 0.1, 0.2))])
def test_invalid_grid_is_refused(fields):
    with pytest.raises(InputError):
        Grid(*fields)


@pytest.mark.parametrize("grid", [Grid(), Grid.lidar()])
def test_reprojection_is_exact_on_planes_and_leaves_no_holes_in_an_approached_wall(grid):
    target = make_level_pose(16, 0, 1.6)
    reprojected, truth = (
        reproject(grid, cast_room(grid, SOURCE_POSE), SOURCE_POSE, target),
        cast_room(grid, target),
    )
    wall = np.abs(grid.directions[..., 1:]).max(axis=-1) < 0.3 * grid.directions[..., 0]
    assert not np.isnan(reprojected[wall]).any()
    assert np.median(np.abs(reprojected - truth)[wall]) < 1e-3


def test_unobserved_cells_are_not_reprojected():
    grid = Grid()
    depth = cast_room(grid, make_level_pose(0, 0, 1.6))
    depth[:, :64] = np.nan
    reprojected = reproject(grid, depth, make_level_pose(0, 0, 1.6), make_level_pose(2, 0, 1.6))
    assert (
        np.isnan(reprojected[:, 2:62]).all() and np.isfinite(reprojected[8:-8, 66:-2]).mean() > 0.98
    )
    assert not np.isnan(compute_reprojection_baseline(grid, depth, SOURCE_POSE, TARGET_POSE)).any()


def test_rotation_in_place_only_shifts_the_columns():
    grid, after = Grid(), SOURCE_POSE @ make_level_pose(0, 0, 0, 2 * np.pi * 9 / 128)
    shifted = rotate_depth_image(
        grid, cast_room(grid, SOURCE_POSE), compute_relative_pose(after, SOURCE_POSE)
    )
    np.testing.assert_allclose(shifted, cast_room(grid, after), rtol=1e-4)


def build_nearest_layer(depths, world_from_frames, world_from_target, recent_count):
    frames = list(map(MemoryFrame, world_from_frames, depths))
    target_from_frames = compute_relative_pose(world_from_target, np.array(world_from_frames))
    query = CandidateQuery(frames, recent_count, target_from_frames, target_from_frames[0])
    return create_candidate_builder(Design()).build_candidates([query]).ranges[0, 0].numpy()


def test_surface_that_a_newer_frame_contradicts_gives_no_candidate():
    current, earlier = cast_room(Grid(), SOURCE_POSE), cast_room(Grid(), SOURCE_POSE)
    earlier[28:36, 60:68] = 4.0  # an object that has since been removed

    def count_near_cells(*depths):
        layer = build_nearest_layer(depths, [SOURCE_POSE] * len(depths), TARGET_POSE, 1)
        return np.sum(layer < 0.6 * cast_room(Grid(), TARGET_POSE))

    assert count_near_cells(earlier) > 50 + count_near_cells(current, earlier)
    assert count_near_cells(current, earlier) == count_near_cells(current)


def test_old_frame_near_the_target_supplies_the_floor():
    poses = [make_level_pose(x, 0, 1.6) for x in (18, 12, 6, 0)]
    truth, unobserved = cast_room(Grid(), poses[3]), np.full(Grid().shape, np.nan, "f4")
    layer = build_nearest_layer([unobserved] * 3 + [truth], poses, poses[3], 4)
    np.testing.assert_allclose(layer[41:], truth[41:], rtol=0.01)


def test_gaps_between_beams_follow_the_ground_but_not_across_an_edge():
    grid = Grid.lidar()
    truth = cast_room(grid, SOURCE_POSE)
    truth[:64, :100] = 2.0  # a sign overhead
    sparse = np.full_like(truth, np.nan)
    sparse[::8, ::2] = truth[::8, ::2]
    filled, gaps = np.empty_like(truth), np.empty(truth.shape, np.int8)
    fill_gaps(grid.params, sparse, filled, gaps)
    np.testing.assert_allclose(filled[112:120], truth[112:120], rtol=0.01)
    assert ((filled[56:65, 5:95] == 2.0) | (filled[56:65, 5:95] > 6)).all()
    assert ((gaps == 0) == np.isfinite(sparse)).all() and (gaps[68] > gaps[65]).all()
