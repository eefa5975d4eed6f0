import numpy as np
import pytest
from synthetic_recording import (
    ROS2,
    SECOND_NS,
    START_STAMP_NS,
    make_beam_directions,
    make_point_records,
    make_pose,
    write_bag,
)

from isovist_wm_ros.datasets.generation import generate_dataset
from isovist_wm_ros.datasets.settings import DatasetSettings
from isovist_wm_ros.isovist import Grid

SETTINGS = DatasetSettings(grid=Grid(16, 32))
TIMES_S = np.arange(30) / 10


def generate_walk_lengths(directory, times_s, get_pose):
    """Return the walk lengths for a bag with one scan and one pose at each of `times_s`."""
    directions = make_beam_directions(firings=60)
    points = make_point_records(directions * np.linspace(4, 9, len(directions))[:, None])
    items = []
    for time_s in times_s:
        stamp_ns = START_STAMP_NS + round(time_s * SECOND_NS)
        items.append(("/tf", stamp_ns, ROS2.make_tf("odom", "lidar", get_pose(time_s), stamp_ns)))
        items.append(("/points", stamp_ns, ROS2.make_cloud(points, stamp_ns)))
    bag = write_bag(directory / "bag", items)
    dataset = generate_dataset([bag], directory / "dataset", SETTINGS, workers=1)
    lengths = [len(walk) for walk in dataset.get_walks()]
    assert any("end a walk" in note for note in dataset.notes) == (lengths != [len(times_s)])
    return lengths


@pytest.mark.parametrize(
    ("times_s", "expected_lengths"),
    [
        (np.delete(TIMES_S, [5, 11, 12]), [27]),
        (np.delete(TIMES_S, range(10, 18)), [10, 12]),
        (np.r_[TIMES_S, 8, 8.1], [30, 2]),
        (np.r_[-5, TIMES_S], [30]),
        (np.array([0, 0.1, 5]), [2]),
        (np.r_[TIMES_S, 4:16:2, 16 + TIMES_S], [30, 30]),
        (np.arange(12.0), [12]),
        (np.delete(np.arange(20.0), [8, 9]), [8, 10]),
    ],
)
def test_walk_ends_at_a_gap_in_time(times_s, expected_lengths, tmp_path):
    assert generate_walk_lengths(tmp_path, times_s, make_pose) == expected_lengths


@pytest.mark.parametrize("jump", [{"y": 0.5}, {"x": -1.2}, {"z": 0.6}, {"yaw": 0.4}])
@pytest.mark.parametrize("frame_index", [2, 15, 28])
def test_walk_ends_at_an_odometry_jump(jump, frame_index, tmp_path):
    def get_pose(time_s):
        offset = make_pose(**jump) if time_s >= TIMES_S[frame_index] else np.eye(4)
        return make_pose(time_s) @ offset

    assert generate_walk_lengths(tmp_path, TIMES_S, get_pose) == [frame_index, 30 - frame_index]


@pytest.mark.parametrize("interval_s", [0.1, 0.5])
@pytest.mark.parametrize(
    "get_pose",
    [
        lambda time_s: make_pose(20 * min(time_s, 2.5) - 4 * min(time_s, 2.5) ** 2),  # 8 m/s²
        lambda time_s: make_pose(5 * np.sin(time_s), -5 * np.cos(time_s), yaw=time_s + 2),
        lambda time_s: make_pose(yaw=1.5 * max(time_s - 1.5, 0)),
    ],
)
def test_walk_continues_through_braking_and_turns(get_pose, interval_s, tmp_path):
    assert generate_walk_lengths(tmp_path, interval_s * np.arange(30), get_pose) == [30]
