import numpy as np
import pytest
from crossroads import make_crossroads, make_eastward_poses, make_northward_poses

from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.model.alignment import DriftAligner
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.keyframes import KeyframeStore, MemoryFrame
from isovist_wm_ros.scenes import Scene

SCENE = make_crossroads()
CROSSING_POSES = make_northward_poses(*range(-15, 21, 5))


def cast_frames(grid, poses, drift=(0, 0, 0)):
    return [
        MemoryFrame(make_level_pose(*drift) @ pose, SCENE.isovist(grid, pose)) for pose in poses
    ]


def align_visit(grid, earlier):
    return DriftAligner(grid).correct_poses(
        cast_frames(grid, make_eastward_poses(*range(-15, -45, -5))), [earlier]
    )


@pytest.mark.parametrize("grid", [Grid(), Grid.lidar()])
@pytest.mark.parametrize("drift", [(0.4, 0, 0), (-2, 1.5, 0), (1, 1, 0, 0.03)])
def test_drift_of_an_earlier_visit_is_corrected(grid, drift):
    poses = align_visit(grid, cast_frames(grid, CROSSING_POSES, drift))
    np.testing.assert_allclose(list(poses.values()), CROSSING_POSES, atol=0.05)


def test_exact_odometry_is_not_corrected():
    assert align_visit(Grid(), cast_frames(Grid(), CROSSING_POSES)) == {}


@pytest.mark.parametrize("fill", [np.inf, np.nan])
def test_frames_without_walls_are_not_corrected(fill):
    empty = [MemoryFrame(pose, np.full(Grid().shape, fill, np.float32)) for pose in CROSSING_POSES]
    assert align_visit(Grid(), empty) == {}
    assert DriftAligner(Grid()).correct_poses(empty, [cast_frames(Grid(), CROSSING_POSES)]) == {}


@pytest.mark.parametrize("grid", [Grid(), Grid.lidar()])
@pytest.mark.parametrize("grade", [0.05, 0.12])
def test_a_slope_causes_no_correction(grid, grade):
    hill = Scene(
        "hill", SCENE.vertices + np.outer(SCENE.vertices[:, 0], [0, 0, grade]), SCENE.triangles
    )

    def cast_hill_frames(xs):
        poses = [make_level_pose(x, 0.3, 1.6 + grade * x) for x in xs]
        return [MemoryFrame(pose, hill.isovist(grid, pose)) for pose in poses]

    assert (
        DriftAligner(grid).correct_poses(
            cast_hill_frames(range(-30, -56, -5)), [cast_hill_frames(np.arange(-32.5, 5, 5))]
        )
        == {}
    )


def test_each_earlier_visit_is_corrected_separately():
    grid, keyframes = Grid(), KeyframeStore(Design())
    first = make_northward_poses(*range(-58, 59, 4))
    second = make_level_pose(-3, 0, 0) @ first
    walks = cast_frames(grid, first, (1.5, 0, 0)), cast_frames(grid, second)
    for path in (*walks, cast_frames(grid, make_eastward_poses(*range(-40, -14, 5)))):
        keyframes.start_path()
        for frame in filter(keyframes.add_frame, path):
            keyframes.store_keyframe(frame)
    sources = keyframes.select_sources(make_level_pose(-0.5, 0, 1.6))
    poses = DriftAligner(grid).correct_poses(keyframes.history, sources.visits)
    xs = sorted(poses.get(frame, frame.memory_from_isovist)[0, 3] for frame in sources.recalled)
    np.testing.assert_allclose(xs, [-2.6, -2.6, 0.4, 0.4], atol=0.05)
