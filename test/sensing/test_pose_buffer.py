import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp
from synthetic_recording import ROS2, SECOND_NS, START_STAMP_NS, make_pose

from isovist_wm_ros.errors import PoseError
from isovist_wm_ros.sensing import PoseBuffer


def test_interpolation_agrees_with_scipy_in_any_arrival_order():
    rng, buffer = np.random.default_rng(0), PoseBuffer()
    rotations = Rotation.from_quat(rng.normal(size=(5, 4)))
    positions = rng.normal(size=(5, 3)) + np.array([5e5, 5.4e6, 0])
    for i in rng.permutation(5):
        values = (*positions[i], *rotations[i].as_quat())
        buffer.add("odom", "base", values, START_STAMP_NS + int(i) * SECOND_NS // 10)
    for index in rng.uniform(0, 4, 20):
        actual = buffer.lookup("odom", "base", START_STAMP_NS + round(index * SECOND_NS / 10))
        expected = Slerp(range(5), rotations)(index).as_matrix()
        np.testing.assert_allclose(actual[:3, :3], expected, atol=1e-6)
        position = [np.interp(index, range(5), axis) for axis in positions.T]
        np.testing.assert_allclose(actual[:3, 3], position, rtol=0, atol=1e-6)


def test_lookups_cross_branches_and_ignore_a_leading_slash():
    left, right, base = make_pose(1, 2, 3, yaw=1), make_pose(0, -1, roll=2), make_pose(7, pitch=0.2)
    buffer = PoseBuffer()
    buffer.add_tf(ROS2.make_tf("/base", "left", left), static=True)
    buffer.add_tf(ROS2.make_tf("base", "/right", right), static=True)
    buffer.add_tf(ROS2.make_tf("odom", "base", base, START_STAMP_NS))
    left_from_right = buffer.lookup("left", "right", 0)
    np.testing.assert_allclose(left_from_right, np.linalg.inv(left) @ right, atol=1e-12)
    np.testing.assert_allclose(buffer.lookup("/odom", "left"), base @ left, atol=1e-12)
    with pytest.raises(PoseError, match="'odom' to 'camera'"):
        buffer.lookup("odom", "camera")

    buffer.clear()
    np.testing.assert_allclose(buffer.lookup("left", "right"), left_from_right)
    with pytest.raises(PoseError):
        buffer.lookup("odom", "base")


def test_history_is_bounded_and_never_extrapolated():
    buffer = PoseBuffer()
    for second in range(100):
        buffer.add_tf(ROS2.make_tf("odom", "base", make_pose(second), second * SECOND_NS))
    assert buffer.lookup("odom", "base", 80 * SECOND_NS + SECOND_NS // 4)[0, 3] == pytest.approx(
        80.25
    )
    for second in (10, 100):
        with pytest.raises(PoseError, match=f"at {second}.000 s"):
            buffer.lookup("odom", "base", second * SECOND_NS)


def test_transform_that_closes_a_cycle_is_rejected():
    buffer = PoseBuffer()
    for parent, child in ("ab", "bc", "ca"):
        buffer.add_tf(ROS2.make_tf(parent, child, make_pose(1)), static=True)
    assert buffer.list_ancestors("b") == ["b", "a"]
    assert buffer.rejected_count == 1
    assert buffer.lookup("a", "b")[0, 3] == 1


def test_one_late_transform_is_inserted_but_several_start_a_new_timeline():
    buffer = PoseBuffer()

    def add_poses(*samples):
        for seconds, x in samples:
            buffer.add_tf(ROS2.make_tf("odom", "base", make_pose(x), round(seconds * SECOND_NS)))

    add_poses((1, 1), (2, 2), (3, 3), (1.5, 7), (4, 4))
    assert [buffer.lookup("odom", "base", t * SECOND_NS // 2)[0, 3] for t in (3, 7)] == [7, 3.5]
    add_poses((0, 10), (0.1, 11), (0.2, 12))
    assert buffer.lookup("odom", "base")[0, 3] == 12
    assert buffer.lookup("odom", "base", 0)[0, 3] == 10
