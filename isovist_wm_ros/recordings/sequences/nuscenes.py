"""One scene of a nuScenes release: the key frames and sweeps of its top LiDAR."""

import json
import math
import reprlib
from collections.abc import Collection
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError, field_validator

from isovist_wm_ros.errors import FileFormatError, InputError
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.recordings.parsing import convert_parser_errors
from isovist_wm_ros.recordings.sequences.sequence import ScanSequence
from isovist_wm_ros.recordings.sequences.text_files import check_stamps
from isovist_wm_ros.sensing.messages import to_pose_matrices
from isovist_wm_ros.settings import format_validation_error

SCENE_OPTION = "@scene="
_CHANNEL = "LIDAR_TOP"
# The car's body above its wheels, in the ego frame. Unprocessed scans include its roof and hood.
_VEHICLE_BOX_M = np.array([[-0.7, -0.9, 0.3], [3.5, 0.9, 2.2]])


class _Row(BaseModel):
    file_name: ClassVar[str]
    token: str


class _Scene(_Row):
    file_name = "scene.json"
    name: str


class _Sample(_Row):
    file_name = "sample.json"


class _Sensor(_Row):
    file_name = "sensor.json"


class _SampleData(_Row):
    file_name = "sample_data.json"
    timestamp: int  # µs
    filename: str
    ego_pose_token: str
    calibrated_sensor_token: str


class _EgoPose(_Row):
    file_name = "ego_pose.json"
    translation: Annotated[list[FiniteFloat], Field(min_length=3, max_length=3)]
    rotation: Annotated[list[FiniteFloat], Field(min_length=4, max_length=4)]  # w, x, y, z

    @field_validator("rotation")
    @classmethod
    def _check_norm(cls, rotation: list[float]) -> list[float]:
        if not 0.5 < math.hypot(*rotation) < 2:
            raise ValueError(f"must be a unit quaternion, got {rotation}")
        return rotation

    def to_pose(self) -> Pose:
        return to_pose_matrices(np.array([*self.translation, *self.rotation[1:], self.rotation[0]]))


class _CalibratedSensor(_EgoPose):
    file_name = "calibrated_sensor.json"


RowType = TypeVar("RowType", bound=_Row)


def is_nuscenes(path: Path) -> bool:
    return bool(_list_table_directories(_split_scene_option(path)[0]))


def open_nuscenes(path: Path) -> ScanSequence:
    """Return the scene that `DATAROOT@scene=NAME` selects, or the only scene in `DATAROOT`."""
    tables, scene = _find_scene(*_split_scene_option(path))
    samples = _read_table(tables, _Sample, scene_token={scene.token})
    sensors = _read_table(tables, _Sensor, channel={_CHANNEL})
    calibrations = _read_table(tables, _CalibratedSensor, sensor_token=sensors)
    all_scans = _read_table(
        tables, _SampleData, sample_token=samples, calibrated_sensor_token=calibrations
    )
    data_root = tables.absolute().parent
    scans = [scan for scan in all_scans.values() if (data_root / scan.filename).exists()]
    if not scans:
        raise FileFormatError(f"{data_root} has no {_CHANNEL} scan of {scene.name}")
    scans.sort(key=attrgetter("timestamp"))
    notes = []
    if len(scans) < len(all_scans):  # as after a download of the key frames alone
        missing = next(scan for scan in all_scans.values() if scan not in scans)
        notes.append(
            f"{len(all_scans) - len(scans)} of {len(all_scans)} scans are missing, "
            f"such as {missing.filename}"
        )

    ego_pose_tokens = {scan.ego_pose_token for scan in scans}
    ego_poses = _read_table(tables, _EgoPose, token=ego_pose_tokens)
    if len(ego_poses) < len(ego_pose_tokens):
        raise FileFormatError(
            f"{tables / _EgoPose.file_name} has {len(ego_poses)} poses for {len(scans)} scans"
        )
    world_from_bases = np.array([ego_poses[scan.ego_pose_token].to_pose() for scan in scans])
    base_from_sensors = np.array([calibrations[s.calibrated_sensor_token].to_pose() for s in scans])
    return ScanSequence(
        [data_root / scan.filename for scan in scans],
        check_stamps([scan.timestamp * 1000 for scan in scans], tables / _SampleData.file_name),
        world_from_bases @ base_from_sensors,
        base_from_sensors[0],
        notes,
        _VEHICLE_BOX_M,
    )


def _split_scene_option(path: Path) -> tuple[Path, str]:
    directory, _, scene_name = str(path).partition(SCENE_OPTION)
    return Path(directory), scene_name


def _list_table_directories(path: Path) -> list[Path]:
    """Return `path` if it holds the tables, and otherwise its releases, such as `v1.0-mini`."""
    candidates = [path, *sorted(path.glob("v[0-9]*"))] if path.is_dir() else []
    return [candidate for candidate in candidates if (candidate / _SampleData.file_name).is_file()]


def _find_scene(path: Path, name: str) -> tuple[Path, _Scene]:
    """Return the table directory and the row of the scene `name`, or of the only scene."""
    scenes: dict[str, tuple[Path, _Scene]] = {}
    for tables in _list_table_directories(path):
        for scene in _read_table(tables, _Scene).values():
            scenes.setdefault(scene.name, (tables, scene))  # v1.0-mini precedes v1.0-trainval
    if not name and len(scenes) == 1:
        (name,) = scenes
    if name not in scenes:
        raise InputError(
            f"{path} has {f'no scene {name!r}' if name else f'{len(scenes)} scenes'}. "
            f"Choose one of {reprlib.repr(sorted(scenes))} with {path}{SCENE_OPTION}NAME"
        )
    return scenes[name]


def _read_table(
    directory: Path, row_type: type[RowType], **allowed_values: Collection[str]
) -> dict[str, RowType]:
    """Return, by token, the rows in which each field named in `allowed_values` has such a value."""

    def filter_row(row: dict[str, Any]) -> dict[str, Any] | None:
        """Discard rows while parsing: the full release has 2.6 million in one table."""
        is_selected = all(row.get(name) in values for name, values in allowed_values.items())
        return row if is_selected else None

    path = directory / row_type.file_name
    with convert_parser_errors(path), path.open(encoding="utf-8-sig") as file:
        rows = list(filter(None, json.load(file, object_hook=filter_row)))
    try:
        return {row.token: row for row in map(row_type.model_validate, rows)}
    except ValidationError as error:
        raise FileFormatError(f"{path}: {format_validation_error(error, row_type)}") from None
