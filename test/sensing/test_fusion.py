import numpy as np
import pytest
from pipeline_driver import (
    DIRECTIONS,
    GRID,
    SPHERE,
    list_epochs,
    list_indices,
    make_cloud_item,
    make_tf_item,
    run_pipeline,
    simulate_points,
)
from synthetic_recording import make_beam_directions, make_pose, measure_wall_distances

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.sensing import ScanPipeline

MOUNTS = {"front": make_pose(0.4, 0, 0.6), "rear": make_pose(-0.4, 0.1, 1.0, 0, 0.1, np.pi)}
FORWARD_DIRECTIONS = DIRECTIONS[DIRECTIONS[:, 0] > -0.17]  # 200°


def get_base_pose(index):
    return make_pose(0.2 * index, yaw=0.05 * index)


def make_sensor_item(sensor, index):
    points = simulate_points(get_base_pose(index) @ MOUNTS[sensor], FORWARD_DIRECTIONS)
    return make_cloud_item(index, points, sensor)


def make_items(front_indices, rear_indices, rear_latency=0.0):
    """Return the messages of both sensors in order of arrival, with poses 0.1 s ahead."""
    last_index = max([*front_indices, *rear_indices])
    arrivals = [
        (i - 1, make_tf_item("odom", "base_link", get_base_pose(i), i))
        for i in np.arange(0, last_index + 2)
    ]
    arrivals += [(index, make_sensor_item("front", index)) for index in front_indices]
    arrivals += [(index + rear_latency, make_sensor_item("rear", index)) for index in rear_indices]
    mounts = [make_tf_item("base_link", sensor, mount) for sensor, mount in MOUNTS.items()]
    return mounts + [item for _, item in sorted(arrivals, key=lambda arrival: arrival[0])]


def is_surround_view(frame):
    return np.isfinite(frame.depth).any(axis=0).all() and frame.visible.any(axis=0).all()


@pytest.mark.parametrize(
    ("rear_indices", "rear_latency"),
    [
        (range(12), 0),
        (range(12), 1.7),
        (np.arange(0.5, 12), 0),
        (np.arange(0, 12, 0.5), 0),
        (np.arange(0.3, 12, 2), 0),
    ],
    ids=["synchronized", "delayed", "interleaved", "faster", "slower"],
)
def test_each_reference_scan_gives_one_frame_with_both_sensors(rear_indices, rear_latency):
    frames, pipeline = run_pipeline(make_items(range(12), rear_indices, rear_latency))
    assert list_indices(frames) == list(range(12))
    assert set(list_epochs(frames)) == {0}
    assert (pipeline.drops.total(), pipeline.problem, pipeline.warning) == (0, "", "")
    for index, frame in enumerate(frames[3:], 3):
        expected_origin = (get_base_pose(index) @ MOUNTS["front"])[:3, 3]
        np.testing.assert_allclose(frame.world_from_isovist[:3, 3], expected_origin, atol=1e-9)
        assert measure_wall_distances(frame).max() < 0.002
        assert is_surround_view(frame)


def test_views_are_the_isovists_that_each_sensor_measured():
    fused, _ = run_pipeline(make_items(range(4), range(4)))
    front, rear = (run_pipeline(make_items(*args))[0] for args in ((range(4), []), ([], range(4))))
    for view, expected in zip(fused[-1].views, (front[-1], rear[-1]), strict=True):
        np.testing.assert_array_equal(view.depth, expected.depth)
        np.testing.assert_array_equal(view.world_from_isovist, expected.world_from_isovist)


def test_scan_of_a_slower_sensor_is_listed_as_a_view_once():
    frames, _ = run_pipeline(make_items(range(9), np.arange(0.5, 9, 2)))
    assert [len(frame.measured_views) for frame in frames] == [1, 2] * 4 + [1]


def test_surface_behind_the_reference_rings_is_not_fused():
    """The second sensor is outside the sphere that encloses the first."""
    items = [
        make_tf_item("odom", "inner", make_pose()),
        make_tf_item("odom", "outer", make_pose(z=3)),
    ]
    outer_points = 6 * make_beam_directions(np.linspace(-40, -25, 16))
    for index in range(3):
        items += [make_cloud_item(index, make_beam_directions(firings=720) * 2, "inner")]
        items += [make_cloud_item(index, outer_points, "outer")]
    frame = run_pipeline(items, ScanPipeline(Grid.lidar()))[0][-1]
    assert len(frame.views) == 2
    assert np.nanmax(frame.depth) == pytest.approx(2)


@pytest.mark.parametrize("silent", ["front", "rear"])
def test_silent_sensor_is_reported_while_the_other_continues(silent):
    indices = {sensor: range(30) for sensor in MOUNTS} | {silent: [*range(4), *range(20, 30)]}
    items = make_items(*indices.values())
    split = next(i for i, item in enumerate(items) if item[0] == "/points" and i > 2 * 19 + 4)
    first, pipeline = run_pipeline(items[:split])
    assert f"sensor '{silent}' on /points: no cloud" in pipeline.warning
    assert pipeline.problem == ""
    assert not is_surround_view(first[-1])
    second, _ = run_pipeline(items[split:], pipeline)
    assert list_indices(first + second) == list(range(30))
    assert set(list_epochs(first + second)) == {0}
    assert pipeline.warning == ""
    assert is_surround_view(second[-1])


@pytest.mark.parametrize(
    ("make_faulty_item", "text"),
    [
        (lambda index: make_cloud_item(index, 0.1 * DIRECTIONS, "rear"), "blind"),
        (lambda index: make_cloud_item(index, frame="unmounted"), "no transform links"),
        (lambda index: make_cloud_item(index + 10_000, frame="rear"), "two clocks"),
        (lambda index: make_cloud_item(index - 10_000, frame="rear"), "two clocks"),
    ],
)
def test_faulty_sensor_does_not_delay_the_other(make_faulty_item, text):
    items, (_, pipeline) = make_items(range(10), []), run_pipeline([])
    index = 0
    for item in items:
        frames, _ = run_pipeline([item], pipeline)
        if item[0] == "/points":
            assert list_indices(frames) == [index]
            run_pipeline([make_faulty_item(index)], pipeline)
            index += 1
    assert text in pipeline.warning
    assert pipeline.problem == ""


def test_sensor_with_most_returns_becomes_the_reference():
    items = [
        make_tf_item("odom", "small", make_pose(1)),
        make_tf_item("odom", "large", make_pose(2)),
    ]
    for index in range(4):
        items += [
            make_cloud_item(index, SPHERE[::5], "small"),
            make_cloud_item(index, SPHERE, "large"),
        ]
    assert [frame.world_from_isovist[0, 3] for frame in run_pipeline(items)[0]] == [1, 2, 2, 2]


def test_topics_separate_sensors_that_share_a_frame_id():
    items = [make_tf_item("odom", "lidar", make_pose())]
    for index in range(3):
        items.append(make_cloud_item(index, SPHERE[SPHERE[:, 0] > 0], topic="/a/points"))
        items.append(make_cloud_item(index, SPHERE[SPHERE[:, 0] <= 0], topic="/b/points"))
    frames, pipeline = run_pipeline(items)
    np.testing.assert_allclose(frames[-1].depth, GRID.from_points(SPHERE), rtol=1e-5)
    assert not pipeline.drops


def test_loop_with_two_sensors_starts_one_epoch():
    frames, _ = run_pipeline(make_items(range(10), np.arange(0.5, 10)) * 2)
    assert list_epochs(frames) == [0] * 10 + [1] * 10


def test_mount_setting_is_refused_for_several_sensors():
    _, pipeline = run_pipeline(make_items(range(15), range(15)), mount=(0, 0, 1, 0, 0, 0))
    assert "mount describes one sensor" in pipeline.problem
