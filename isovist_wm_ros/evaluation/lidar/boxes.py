"""Ground-truth boxes from a recording's `boxes.tsv`, and the scores of tracks against them."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from isovist_wm_ros.errors import FileFormatError
from isovist_wm_ros.evaluation.bootstrap import BootstrapAccumulator, summarize_estimates
from isovist_wm_ros.evaluation.lidar.labels import MAX_OBJECT_RANGE_M
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.sensing.messages import SECOND_NS
from isovist_wm_ros.tracking import Track

BOXES_FILE_NAME = "boxes.tsv"
MIN_SPEED_M_PER_S = 0.5  # of a moving box
MIN_POINT_COUNT = 5  # in a box that counts toward recall
MATCH_DISTANCE_M = 1.0  # from a track's position to a box's footprint
BOX_MARGIN_M = 0.3  # at the sides and the top, for returns just outside a box
_VELOCITY_WINDOW_NS = SECOND_NS // 2  # on each side of a scan
_COLUMNS = ["scan_index", "track_id", "x", "y", "z", "length", "width", "height", "yaw", "speed"]
_BOX_DTYPE = np.dtype(
    [
        ("scan_index", int),
        ("track_id", int),
        ("position", float, 3),
        ("size", float, 3),
        ("yaw", float),
        ("speed", float),
    ]
)


def read_boxes(path: Path) -> np.ndarray:
    """Return one record for each row, sorted by scan. Lengths are meters in the world frame."""
    records = []
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        reader = csv.DictReader((line for line in file if line.strip()), delimiter="\t")
        try:
            reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or ()]
            if missing := [name for name in _COLUMNS if name not in reader.fieldnames]:
                raise ValueError(f"the tab-separated UTF-8 header has no column {missing[0]!r}")
            for row in reader:
                values = np.asarray_chkfinite([float(row[name] or "") for name in _COLUMNS])
                records.append((*map(int, values[:2]), values[2:5], values[5:8], *values[8:]))
            return np.sort(np.array(records, _BOX_DTYPE), order=["scan_index", "track_id"])
        except (ValueError, OverflowError, csv.Error) as error:
            raise FileFormatError(f"{path}, row {reader.line_num}: {error}") from error


def to_box_frame(points: np.ndarray, position: np.ndarray, yaw: float) -> np.ndarray:
    """Return (N, 3) world `points` in the frame of a box: x along its length, from its center."""
    cos, sin = np.cos(yaw), np.sin(yaw)
    return (points - position) @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def is_in_box(points: np.ndarray, position: np.ndarray, size: np.ndarray, yaw: float) -> np.ndarray:
    """Return the (N,) mask of world `points` in a box that is enlarged by BOX_MARGIN_M.

    The bottom is not enlarged, so that the ground is excluded.
    """
    radius = np.hypot(*(size[:2] / 2 + BOX_MARGIN_M))
    mask = np.abs(points[:, 0] - position[0]) <= radius  # a cheap test that rejects most points
    offsets = to_box_frame(points[mask], position, yaw)
    is_inside = (np.abs(offsets) <= size / 2 + BOX_MARGIN_M).all(axis=1)
    mask[mask] = is_inside & (offsets[:, 2] > -size[2] / 2)
    return mask


def get_world_points(frame: IsovistFrame) -> np.ndarray:
    """Return the frame's (N, 3) points in the world frame, as float64."""
    return frame.points @ frame.world_from_isovist[:3, :3].T + frame.world_from_isovist[:3, 3]


class TrackScorer:
    """Accumulates detection recall, false tracks and velocity error within MAX_OBJECT_RANGE_M."""

    def __init__(
        self, boxes: np.ndarray, scan_stamps_ns: Sequence[int], segment_count: int
    ) -> None:
        """`scan_stamps_ns` holds the stamp of every cloud message, by `scan_index`."""
        self._stamps_ns = np.array(scan_stamps_ns, np.int64)
        last_index = len(self._stamps_ns) - 1
        # A track may persist while its object stops, so every box of a moving object is kept.
        moving_ids = boxes["track_id"][boxes["speed"] > MIN_SPEED_M_PER_S]
        is_recorded = (boxes["scan_index"] >= 0) & (boxes["scan_index"] <= last_index)
        self._boxes = boxes[np.isin(boxes["track_id"], moving_ids) & is_recorded]
        self._velocities = _compute_velocities(self._boxes, self._stamps_ns)
        self._accumulator = BootstrapAccumulator(segment_count)
        self._support: dict[tuple[int, int], list[bool]] = defaultdict(list)  # by epoch and id
        self._scan_count = 0

    def add_scan(self, segment_index: int, frame: IsovistFrame, tracks: Sequence[Track]) -> None:
        """Score the `tracks` that the model holds after it has observed `frame`."""
        scan_index = np.abs(self._stamps_ns - frame.stamp_ns).argmin()
        rows = slice(*np.searchsorted(self._boxes["scan_index"], [scan_index, scan_index + 1]))
        boxes, velocities = self._boxes[rows], self._velocities[rows]
        positions = np.reshape([track.position for track in tracks], (-1, 3))
        distances = np.zeros((len(boxes), len(tracks)))
        for index, box in enumerate(boxes):
            offsets = np.abs(to_box_frame(positions, box["position"], box["yaw"])) - box["size"] / 2
            distances[index] = np.linalg.norm(offsets[:, :2].clip(min=0), axis=1)
        is_match = distances <= MATCH_DISTANCE_M

        def is_near(position: np.ndarray) -> bool:
            return np.hypot(*(position - frame.world_from_isovist[:3, 3])[:2]) <= MAX_OBJECT_RANGE_M

        for index, track in enumerate(tracks):
            if is_near(track.position):
                self._support[frame.epoch, track.id].append(bool(is_match[:, index].any()))

        points = get_world_points(frame)
        scored = [
            index
            for index, box in enumerate(boxes)
            if box["speed"] > MIN_SPEED_M_PER_S
            and is_near(box["position"])
            and is_in_box(points, box["position"], box["size"], box["yaw"]).sum() >= MIN_POINT_COUNT
        ]
        costs = np.linalg.norm((boxes["position"][:, None] - positions)[..., :2], axis=-1)
        assignment = linear_sum_assignment(np.where(is_match, costs, 1e6)[scored])
        errors = [
            np.linalg.norm(tracks[column].velocity[:2] - velocities[scored[row]])
            for row, column in zip(*assignment, strict=True)
            if is_match[scored[row], column]
        ]
        scores = {
            "recall": (len(errors), len(scored)),
            "velocity_error": (float(np.sum(errors)), len(errors)),
        }
        self._accumulator.add_scores(segment_index, (), scores)
        self._scan_count += 1

    def summarize(self) -> dict[str, Any]:
        """Return the scores. A track is false if it is away from moving objects in most scans."""
        false_count = sum(bool(np.mean(support) < 0.5) for support in self._support.values())
        minutes = self._scan_count * np.median(np.diff(self._stamps_ns)) / SECOND_NS / 60
        means = {
            name: self._accumulator.compute_means(name) for name in ("recall", "velocity_error")
        }
        return summarize_estimates(**means) | {
            "boxes": self._accumulator.get_count("recall"),
            "tracks": len(self._support),
            "false_tracks": false_count,
            "false_tracks_per_minute": float(false_count / minutes) if minutes > 0 else np.nan,
        }


def _compute_velocities(boxes: np.ndarray, scan_stamps_ns: np.ndarray) -> np.ndarray:
    """Return (N, 2) m/s: each box's speed along its displacement, since yaw may be reversed."""
    velocities = np.zeros((len(boxes), 2))
    for track_id in np.unique(boxes["track_id"]):
        rows = np.flatnonzero(boxes["track_id"] == track_id)
        stamps_ns = scan_stamps_ns[boxes["scan_index"][rows]] - scan_stamps_ns[0]
        xy = boxes["position"][rows, :2] @ (1, 1j)
        start, end = (
            np.interp(stamps_ns + sign * _VELOCITY_WINDOW_NS, stamps_ns, xy) for sign in (-1, 1)
        )
        headings = np.angle(end - start)
        velocities[rows] = (boxes["speed"][rows] * [np.cos(headings), np.sin(headings)]).T
    return velocities
