"""A simulated drive, read back as any other recording."""

import numpy as np
import pytest

from isovist_wm_ros.datasets.simulated_drive import write_simulated_drive
from isovist_wm_ros.errors import InputError
from isovist_wm_ros.evaluation.lidar.boxes import get_world_points, is_in_box, read_boxes
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.recordings import Recording


def test_moving_field_marks_the_points_in_moving_boxes(tmp_path):
    write_simulated_drive(tmp_path / "drive", duration_s=1.0)
    bag, boxes = Recording(tmp_path / "drive"), read_boxes(tmp_path / "drive/boxes.tsv")
    frames = list(bag.read_frames(Grid.lidar(), "moving"))
    assert np.diff([frame.stamp_ns for frame in frames]).tolist() == [10**8] * 10
    assert not bag.notes
    for scan_index, frame in enumerate(frames):
        points, is_moving = get_world_points(frame), frame.labels > 0
        is_near_box, is_in_upper_box = np.zeros((2, len(points)), bool)
        for box in boxes[(boxes["scan_index"] == scan_index) & (boxes["speed"] > 0.5)]:
            position, size, yaw = box["position"], box["size"], box["yaw"]
            is_near_box |= is_in_box(points, position, size + 0.4, yaw)
            is_in_upper_box |= is_in_box(points, position, size - 0.6, yaw)
        assert is_moving.sum() > 100
        assert is_near_box[is_moving].mean() > 0.99
        assert is_moving[is_in_upper_box].mean() > 0.95


def test_shorter_drive_is_the_start_of_a_longer_one(tmp_path):
    clouds = []
    for duration_s in (0.1, 0.3):
        write_simulated_drive(tmp_path / str(duration_s), "procedural:1:office", duration_s)
        messages = Recording(tmp_path / str(duration_s)).read_messages()
        clouds.append([item.message.data.tobytes() for item in messages if item.kind == "points"])
    assert len(clouds[1]) == 4
    assert clouds[0] == clouds[1][:2]


@pytest.mark.parametrize("duration_s", [0, 301, np.nan])
def test_duration_outside_the_limits_is_refused(duration_s, tmp_path):
    with pytest.raises(InputError, match="300 s"):
        write_simulated_drive(tmp_path / "drive", duration_s=duration_s)


def test_existing_directory_is_refused(tmp_path):
    with pytest.raises(InputError, match="exists"):
        write_simulated_drive(tmp_path)
