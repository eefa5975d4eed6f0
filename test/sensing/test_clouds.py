import array
from dataclasses import replace

import numpy as np
import pytest
from synthetic_recording import ROS2, SECOND_NS, START_STAMP_NS, XYZ, make_point_records

from isovist_wm_ros.errors import SensorDataError
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.recordings.messages import load_typestore
from isovist_wm_ros.sensing import ScanPipeline, decode_cloud

POINTS = np.random.default_rng(0).uniform(-30, 30, (4, 16, 3)).astype(np.float32)
SWEEP = np.linspace(0, 0.1, 64).reshape(4, 16)
STAMP_S = START_STAMP_NS / SECOND_NS
OUSTER = {
    "names": ["x", "y", "z", "intensity", "t", "ring"],
    "formats": ["f4", "f4", "f4", "f4", "u4", "u2"],
    "offsets": [0, 4, 8, 16, 20, 26],
    "itemsize": 48,
}
RING = [*XYZ, ("intensity", "f4"), ("ring", "u2")]
VENDORS = {  # layout, time field, its values, and the start of the sweep after the stamp
    "velodyne": ([*RING, ("time", "f4")], {"time": SWEEP - 0.1}, -0.1),
    "ouster": (OUSTER, {"t": SWEEP * 1e9}, 0),
    "hesai": ([*RING, ("timestamp", "f8")], {"timestamp": STAMP_S + SWEEP}, 0),
    "robosense": ([*RING, ("timestamp", "f8")], {"timestamp": STAMP_S + SWEEP - 0.1}, -0.1),
    "livox": (
        [*XYZ, ("tag", "u1"), ("timestamp", "f8")],
        {"timestamp": START_STAMP_NS + SWEEP * 1e9},
        0,
    ),
    "nebula": ([*XYZ, ("intensity", "u1"), ("time_stamp", "u4")], {"time_stamp": SWEEP * 1e9}, 0),
    "milliseconds": ([*XYZ, ("time", "f4")], {"time": SWEEP * 1e3}, 0),
    "luminar": (
        [*XYZ, ("time_sec", "u4"), ("time_nsec", "u4")],
        {"time_sec": STAMP_S, "time_nsec": SWEEP * 1e9},
        0,
    ),
}


@pytest.mark.parametrize("vendor", VENDORS)
def test_vendor_layouts_give_the_same_points_and_times(vendor):
    dtype, columns, start = VENDORS[vendor]
    cloud = decode_cloud(ROS2.make_cloud(make_point_records(POINTS, dtype, **columns)))
    np.testing.assert_array_equal(cloud.points, POINTS.reshape(-1, 3))
    np.testing.assert_allclose(cloud.times, start + SWEEP.ravel(), atol=1e-6)


@pytest.mark.parametrize("padding", [0, 7])
@pytest.mark.parametrize("code", ["<f4", ">f4", "<f8", ">f8"])
def test_decoding_follows_byte_order_width_padding_and_field_order(code, padding):
    dtype = {"names": list("xyz"), "formats": [code] * 3, "offsets": [21, 1, 11], "itemsize": 33}
    message = ROS2.make_cloud(make_point_records(POINTS, dtype), row_padding=padding)
    rclpy_message = replace(message, data=array.array("B", message.data.tobytes()))
    np.testing.assert_array_equal(decode_cloud(rclpy_message).points, POINTS.reshape(-1, 3))


def test_misses_are_removed_regardless_of_is_dense():
    points = POINTS.copy()
    points[0, :4] = [0, 0, 0], [np.nan] * 3, [np.inf, -np.inf, np.nan], [1, 2, np.inf]
    times = SWEEP + STAMP_S
    times[0, :4] = 0  # as drivers leave them
    cloud = decode_cloud(
        ROS2.make_cloud(make_point_records(points, [*XYZ, ("timestamp", "f8")], timestamp=times))
    )
    np.testing.assert_array_equal(cloud.points, POINTS.reshape(-1, 3)[4:])
    np.testing.assert_allclose(cloud.times, SWEEP.ravel()[4:], atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "origin", "unit", "outliers"),
    [
        ("u4", 0, 1e-9, [2**32 - 1] * 5),
        ("f4", 0, 1, [np.nan, np.inf, -3, 0.4]),
        ("f4", 0, 1, [100]),  # a sweep, if the unit were ms
        ("f8", STAMP_S, 1, [0] * 40),
    ],
)
def test_points_with_outlying_times_are_removed(dtype, origin, unit, outliers):
    rng = np.random.default_rng(0)
    points, seconds = rng.uniform(1, 9, (4096, 3)).astype("f4"), np.linspace(0, 0.1, 4096)
    records = make_point_records(points, [*XYZ, ("t", dtype)], t=origin + seconds / unit)
    indices = rng.choice(len(points), len(outliers), replace=False)
    records["t"][indices] = outliers
    cloud = decode_cloud(ROS2.make_cloud(records))
    np.testing.assert_array_equal(cloud.points, np.delete(points, indices, axis=0))
    np.testing.assert_allclose(cloud.times, np.delete(seconds, indices), atol=1e-6)


@pytest.mark.parametrize("times", [SWEEP * 10, SWEEP + 3484, SWEEP * np.nan, SWEEP / 1000])
def test_times_that_are_not_one_sweep_are_ignored_with_a_reason(times):
    cloud = decode_cloud(
        ROS2.make_cloud(make_point_records(POINTS, [*XYZ, ("time", "f8")], time=times))
    )
    assert cloud.times is None
    assert "'time'" in cloud.time_problem
    assert len(cloud.points) == 64


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        ({"data": np.zeros(700, np.uint8)}, "need 768 bytes, and it has 700"),
        ({"row_step": 100}, "row_step is 100"),
        ({"point_step": 10}, "ends at byte 12"),
        ({"fields": []}, "no field 'x'"),
        ({"width": 2**32 - 1}, "over the limit"),
    ],
)
def test_malformed_cloud_error_names_the_sizes(change, pattern):
    with pytest.raises(SensorDataError, match=pattern):
        decode_cloud(replace(ROS2.make_cloud(make_point_records(POINTS)), **change))


def test_integer_coordinates_are_rejected():
    with pytest.raises(SensorDataError, match="unknown unit"):
        decode_cloud(
            ROS2.make_cloud(make_point_records(POINTS * 100, [(axis, "i2") for axis in "xyz"]))
        )


def test_fuzzed_clouds_are_read_or_refused_and_never_stop_the_pipeline():
    rng, pipeline = np.random.default_rng(0), ScanPipeline(Grid())
    pipeline.add_tf(ROS2.make_tf("odom", "lidar", np.eye(4)), static=True)

    def sample_edge_value():
        return int(rng.choice([0, 1, 2**31, 2**32 - 1, *rng.integers(0, 64, 8)]))

    frame_count = 0
    for trial in range(1500):
        dtype, columns, _ = list(VENDORS.values())[trial % len(VENDORS)]
        message = ROS2.make_cloud(
            make_point_records(POINTS, dtype, **columns), START_STAMP_NS + trial * 1000
        )
        message.data[rng.integers(0, len(message.data), 9)] = rng.integers(0, 256, 9)
        field = message.fields[rng.integers(len(message.fields))]
        targets = [(message, name) for name in ("height", "width", "point_step", "row_step")]
        targets += [(message, "is_bigendian"), (field, "offset"), (field, "datatype")]
        for index in rng.integers(0, len(targets), rng.integers(3)):
            setattr(*targets[index], sample_edge_value())
        pipeline.add_cloud(message)
        if frame := pipeline.poll():
            frame_count += 1
            assert np.isfinite(frame.points).all()
            assert not (frame.depth <= 0).any()
    assert frame_count + pipeline.drops.total() == 1500
    assert min(frame_count, pipeline.drops["malformed"]) > 300


def test_recorded_cdr_message_is_decoded(shared_data):
    data = (shared_data / "lidar/vendor/pointcloud2_xyzirt.cdr").read_bytes()
    cloud = decode_cloud(load_typestore().deserialize_cdr(data, "sensor_msgs/msg/PointCloud2"))
    assert (cloud.frame_id, len(cloud.points)) == ("lidar_link", 64_000 - 4578)
    assert np.ptp(cloud.times) == pytest.approx(0.05, abs=0.002)


def test_decoding_agrees_with_sensor_msgs_py():
    upstream = pytest.importorskip("sensor_msgs_py.point_cloud2")
    header = pytest.importorskip("std_msgs.msg").Header()
    message = upstream.create_cloud_xyz32(header, POINTS.reshape(-1, 3))
    np.testing.assert_array_equal(decode_cloud(message).points, upstream.read_points_numpy(message))
