import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from isovist_wm_ros.sensing.message_fields import make_pose


def test_pose_quaternion_equals_scipys_for_any_rotation():
    random_quaternions = np.random.default_rng(0).normal(size=(200, 4))
    for rotation in map(Rotation.from_quat, [*np.eye(4), *random_quaternions]):
        pose = np.eye(4)
        pose[:3, :3] = rotation.as_matrix()
        quaternion = [make_pose(pose)["orientation"][name] for name in "xyzw"]
        assert abs(rotation.as_quat() @ quaternion) == pytest.approx(1, abs=1e-12)
        assert np.linalg.norm(quaternion) == pytest.approx(1)
