from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from isovist_wm_ros.errors import FileFormatError, InputError
from isovist_wm_ros.evaluation.lidar.boxes import TrackScorer, read_boxes
from isovist_wm_ros.evaluation.lidar.labels import label_scans
from isovist_wm_ros.evaluation.lidar.occupancy_4d import evaluate_4d_occupancy, score_forecast
from isovist_wm_ros.evaluation.lidar.plots import ReplayPlots
from isovist_wm_ros.evaluation.lidar.replay import evaluate_bag
from isovist_wm_ros.evaluation.lidar.report import print_scores, write_report
from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.isovist.frames import Forecast, IsovistFrame
from isovist_wm_ros.recordings import Recording

GRID = Grid(48, 360, row_edges=tuple(np.radians(np.linspace(10, -20, 49))))
PERIOD_NS = 10**8
VELOCITY = np.array([0.0, 2.0, 0.0])
SIZE = np.array([0.8, 0.8, 1.8])
PARKED_POSITION = np.array([-5.0, 3.0, 0.9])
HEADER = "scan_index\ttrack_id\tclass\tx\ty\tz\tlength\twidth\theight\tyaw\tspeed"


def get_object_position(time_s):
    return np.array([8.0, -3.0, 0.9]) + time_s * VELOCITY


def cast_rays(origin, directions, time_s):
    """Return ranges in a hall with a parked and a moving box, and the mask of the moving one."""

    def intersect_box(center, size):
        corners = center + np.outer([-0.5, 0.5], size) - origin
        slabs = corners[:, None] / np.where(directions == 0, 1e-12, directions)
        return slabs.min(axis=0).max(axis=1), slabs.max(axis=0).min(axis=1)

    ranges = [intersect_box((0, 0, 5), (40, 40, 10))[1]]
    for center in (PARKED_POSITION, get_object_position(time_s)):
        near, far = intersect_box(center, SIZE)
        ranges.append(np.where((near > 0) & (near < far), near, np.inf))
    return np.min(ranges, axis=0).astype(np.float32), np.argmin(ranges, axis=0) == 2


def make_frame(index):
    pose, directions = make_level_pose(0.05 * index, 0, 1.5), GRID.directions.reshape(-1, 3)
    ranges, is_moving = cast_rays(pose[:3, 3], directions, index / 10)
    points, depth = directions * ranges[:, None], ranges.reshape(GRID.shape)
    return IsovistFrame(
        index * PERIOD_NS, "odom", pose, pose, depth, points=points, labels=is_moving
    )


FRAMES = [make_frame(index) for index in range(24)]


def make_track(track_id, position, velocity=VELOCITY):
    return SimpleNamespace(id=track_id, position=position, velocity=velocity, size=SIZE, yaw=0.0)


class FrameRecording(Recording):
    """A recording of FRAMES with their labels."""

    scan_count, notes = len(FRAMES), ()

    def __init__(self, path):
        self.path = path

    def read_frames(self, grid, label_field=None):
        return (
            frame if label_field == "moving" else replace(frame, labels=None) for frame in FRAMES
        )

    def summarize(self):
        return {"path": str(self.path), "notes": []}


class ExactForecaster:
    """Casts the true scene at the requested time, or at the last frame's without a timestamp."""

    grid = GRID
    moving_mask = np.zeros(GRID.shape, bool)

    def reset(self):
        self.frame_count = 0

    def observe(self, depth, pose, timestamp=None, points=None):
        self.time_s = self.frame_count / 10
        self.frame_count += 1

    def forecast_rays(self, pose, directions, timestamp=None):
        ranges = cast_rays(pose[:3, 3], directions, timestamp or self.time_s)[0]
        return Forecast(ranges, ranges - 0.1, ranges + 0.1)

    def get_tracks(self):
        return [make_track(0, get_object_position(self.time_s))]


def test_moving_rays_separate_model_from_static_and_constant_velocity(tmp_path, capsys):
    result = evaluate_bag(FrameRecording(tmp_path), ExactForecaster(), (1.0,), ExactForecaster())
    moving = result["moving"]
    assert result["moving_labels"] == "field" and result["tracks"] is None
    assert moving["rays"] == sum(frame.labels.sum() for frame in FRAMES[18:])
    assert (moving["model"]["miss_rate"], moving["model"]["coverage"]) == (0, 1)
    # The rays on the lowest 0.2 m of the box reach the floor less than 1 m behind it.
    assert moving["static"]["miss_rate"] == pytest.approx(1 - 0.2 / SIZE[2], abs=0.03)
    assert moving["static"]["coverage"] < 0.02
    assert moving["constant_velocity"]["miss_rate"] == 0
    assert moving["model"]["mae"] < 1e-3 < moving["constant_velocity"]["mae"] < 0.1
    print_scores(result)
    assert "constant velocity" in capsys.readouterr().out


def test_report_has_error_plots_examples_and_map(tmp_path):
    plots, path = ReplayPlots(), tmp_path / "report.html"
    result = evaluate_bag(FrameRecording(tmp_path), ExactForecaster(), (1.0, 3.0), plots=plots)
    write_report(result, path, plots.plot_figures(result))
    page = path.read_text(encoding="utf-8")
    assert page.count("<img") == 5
    assert all(f"{label}: the scan at" in page for label in ("Best", "Median", "Worst"))


def test_4d_occupancy_observes_five_scans_and_scores_next_five(tmp_path):
    class SampleForecaster(ExactForecaster):
        def observe(self, depth, pose, timestamp, points):
            self.timestamps = [*self.timestamps[: self.frame_count], timestamp]
            self.frame_count += 1

        def forecast_rays(self, pose, directions, timestamp):
            assert np.diff(self.timestamps) == pytest.approx([0.2] * 4)
            horizons_s.append(timestamp - self.timestamps[-1])
            return super().forecast_rays(pose, directions, timestamp)

    forecaster, horizons_s = SampleForecaster(), []
    forecaster.timestamps = []
    result = evaluate_4d_occupancy([FrameRecording(tmp_path)], forecaster, [1.0])
    assert result["frames"] == 10 and horizons_s == pytest.approx([0.2, 0.4, 0.6, 0.8, 1.0] * 2)
    assert result["model"]["mae"] < 1e-3 and result["ray_tracing"]["mae"] > 0.02
    write_report(result, tmp_path / "report.html")
    assert "ray tracing" in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="needs 6 s"):
        evaluate_4d_occupancy([FrameRecording(tmp_path)], forecaster, [3.0])


def test_4d_occupancy_clamps_rays_to_volume():
    points = np.array([[60.0, 0, 0], [0, 80.0, 0], [0, 0, 10.0]])
    scores = score_forecast(np.zeros(3), points, np.array([100.0, 75.0, 3.5]))
    assert scores["mae"] == pytest.approx((10 + 0 + 1) / 3)
    assert scores["absrel"] == pytest.approx((10 / 60 + 1 / 4.5) / 3)
    assert scores["chamfer"] == pytest.approx((40**2 + 5**2 + 6.5**2) / 3)
    assert scores["chamfer_inside"] == pytest.approx(60**2 + 3.5**2)

    # From outside, the first ray enters the volume after 10 m and the second misses it.
    origin, points = np.array([80.0, 0, 0]), np.array([[50.0, 0, 0], [90.0, 0, 0]])
    assert score_forecast(origin, points, np.array([5.0, 50.0]))["mae"] == pytest.approx(20 / 2)


def test_recorded_labels_are_removed_from_frames_that_model_observes():
    for scan, frame in zip(label_scans(GRID, FRAMES), FRAMES, strict=True):
        assert scan.frame.labels is None and np.array_equal(scan.is_moving, frame.labels)


def test_automatic_labels_mark_moving_box_and_no_static_surface():
    scans = list(label_scans(GRID, [replace(frame, labels=None) for frame in FRAMES]))
    actual = np.concatenate([scan.is_moving for scan in scans[::5]])
    expected = np.concatenate([frame.labels for frame in FRAMES[::5]])
    assert [index for index, scan in enumerate(scans) if scan.is_moving.any()] == [0, 5, 10, 15, 20]
    assert all(scan.is_automatic for scan in scans)
    assert not (actual & ~expected).any() and actual.sum() > 0.8 * expected.sum()


def test_scans_without_points_or_references_have_no_automatic_labels():
    frame = replace(FRAMES[0], labels=None)
    for scan_frame in (frame, replace(frame, points=frame.points[:0])):
        (scan,) = label_scans(GRID, [scan_frame])
        assert scan.is_moving.shape == (len(scan_frame.points),) and not scan.is_moving.any()


def format_boxes():
    """Return a moving box with reversed yaw, a parked box, and a moving box that has no points."""
    rows = [
        (index, track_id, "person", *position, *SIZE, -np.pi / 2, speed)
        for index in range(len(FRAMES))
        for track_id, position, speed in [
            (0, get_object_position(index / 10), 2),
            (1, PARKED_POSITION, 0),
            (2, (25, 0.1 * index, 0.9), 1),
        ]
    ]
    return "\n".join([HEADER, *("\t".join(map(str, row)) for row in rows)])


def test_track_scores_match_known_detections_and_errors(tmp_path):
    (path := tmp_path / "boxes.tsv").write_text(format_boxes())
    scorer = TrackScorer(read_boxes(path), [frame.stamp_ns for frame in FRAMES], 2)
    for index, frame in enumerate(FRAMES):
        tracks = [make_track(1, PARKED_POSITION), make_track(2, np.array([0, 50.0, 0]))]
        if index % 4:
            tracks.append(make_track(0, get_object_position(index / 10), np.array([0.3, 2.4, 0])))
        scorer.add_scan(index % 2, frame, tracks)
    scores = scorer.summarize()
    assert (scores["boxes"], scores["tracks"], scores["recall"]) == (24, 2, 0.75)
    assert scores["velocity_error"] == pytest.approx(0.5)
    assert scores["false_tracks_per_minute"] == pytest.approx(60 / 2.4)


def test_boxes_are_read_as_spreadsheets_save_them(tmp_path):
    path, text = tmp_path / "boxes.tsv", format_boxes()
    path.write_text(text)
    expected = read_boxes(path)
    reordered = ["\t".join(line.split("\t")[::-1]) for line in text.upper().splitlines()]
    path.write_text("\r\n".join([*reordered, "\t\t", ""]), encoding="utf-8-sig")
    assert np.array_equal(read_boxes(path), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER.replace("\t", ","), "no column 'scan_index'"),
        (f"{HEADER}\n0\t0\tcar\t1,5", "row 2: .*'1,5'"),
        (f"{HEADER}\n0\t0\tcar" + "\tnan" * 8, "row 2: .*NaN"),
    ],
)
def test_malformed_boxes_are_refused_with_row_and_cause(tmp_path, text, message):
    (path := tmp_path / "boxes.tsv").write_text(text)
    with pytest.raises(FileFormatError, match=message):
        read_boxes(path)
