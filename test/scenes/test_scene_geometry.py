import pickle
import subprocess
import sys

import numpy as np
import pytest
import shapely

from isovist_wm_ros.errors import PoseError
from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.scenes import Building, Scene, build_city_scene


@pytest.mark.parametrize("offset", [(0, 0), (452_000.0, 5_411_000.0)], ids=["origin", "utm"])
def test_courtyard_matches_closed_form_to_a_millimeter(offset):
    block = shapely.box(-40, -40, 40, 40) - shapely.box(-12, -7, 20, 9)
    scene = build_city_scene(
        "yard", [Building(shapely.transform(block, lambda p: p + offset), 15)], None
    )
    grid, eye = Grid(), np.array([1.3, -0.4, 1.6])
    pose = make_level_pose(eye[0] + offset[0], eye[1] + offset[1], eye[2], 0.7)

    rays = grid.directions @ pose[:3, :3].T
    exit_distances = (np.where(rays > 0, (20, 9, 15), (-12, -7, 0)) - eye) / rays
    is_sky = (exit_distances.argmin(axis=-1) == 2) & (rays[..., 2] > 0)
    depth = scene.isovist(grid, pose)
    assert depth.dtype == np.float32
    np.testing.assert_allclose(
        depth, np.where(is_sky, np.inf, exit_distances.min(axis=-1)), atol=1e-3
    )


def test_ground_extends_to_max_range_and_no_depth_exceeds_it():
    scene = build_city_scene("hut", [Building(shapely.box(0, 0, 1, 1), 0.1)], None)
    grid = Grid(rows=256)
    ground = 1.6 / -grid.directions[128:, :, 2]
    depth = scene.isovist(grid, make_level_pose(-30, -30, 1.6, 0))[128:]
    np.testing.assert_array_equal(np.isinf(depth), ground > grid.max_range)


@pytest.mark.parametrize("seed", range(3))
def test_is_solid_matches_overlapping_and_raised_prisms(seed):
    rng = np.random.default_rng(seed)
    buildings = []
    for center in shapely.points(rng.uniform(0, 100, (40, 2))):
        footprint = center.buffer(rng.uniform(5, 15), 2) - center.buffer(rng.uniform(0, 3), 1)
        footprint = footprint.reverse() if rng.random() < 0.5 else footprint
        buildings.append(Building(footprint, rng.choice([10, 20]), rng.choice([0, 0, 5])))
    x, y, z = rng.uniform((-10, -10, -2), (110, 110, 22), (5000, 3)).T
    inside_masks = [
        shapely.contains_xy(b.footprint, x, y) & (b.base < z) & (z < b.top) for b in buildings
    ]
    actual = build_city_scene("heap", buildings, None).is_solid(np.column_stack([x, y, z]))
    np.testing.assert_array_equal(actual, np.any(inside_masks, axis=0) | (z < 0))


def test_points_under_a_shared_edge_count_once():
    scene = build_city_scene("slab", [Building(shapely.box(0, 0, 8, 8), 6, base=3)], None)
    diagonals = [(i, j) for i in range(1, 8) for j in (i, 8 - i)]
    assert scene.is_solid([(x, y, 4) for x, y in diagonals]).all()
    assert not scene.is_solid([(x, y, 1) for x, y in diagonals]).any()


def test_walls_without_a_floor_enclose_nothing():
    wall = Scene("wall", np.array([[0.0, 0, 0], [0, 4, 0], [0, 0, 4]]), np.array([[0, 1, 2]]))
    assert not wall.is_solid([[0, 1, 1], [np.nan, 0, 0]]).any()
    distance, normal = wall.cast_with_normals([2, 1, 1], [-1, 0, 0])
    assert distance == pytest.approx(2)
    np.testing.assert_allclose(normal, [1, 0, 0])


def test_scene_can_be_pickled_after_casting():
    scene = build_city_scene("hut", [Building(shapely.box(5, -1, 6, 1), 3)], None)
    assert scene.cast([0, 0, 1], [1, 0, 0]) == pytest.approx(5)
    assert pickle.loads(pickle.dumps(scene)).cast([0, 0, 1], [1, 0, 0]) == pytest.approx(5)


def test_a_procedural_scene_needs_no_gis_library():
    script = """
import sys
from isovist_wm_ros.scenes import load_scene
load_scene("procedural:1")
sys.exit(" ".join({"osmium", "pyproj", "pyogrio", "trimesh"} & sys.modules.keys()) or 0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_isovist_rejects_a_transposed_pose():
    scene = build_city_scene("block", [Building(shapely.box(5, 5, 9, 9), 15)], None)
    with pytest.raises(PoseError, match="transposed"):
        scene.isovist(Grid(), make_level_pose(1, 2, 1.6).T)
