"""The settings and source names that determine a dataset's contents."""

import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field, model_validator

from isovist_wm_ros.datasets.manifest import Split
from isovist_wm_ros.errors import InputError, SettingsError
from isovist_wm_ros.files import resolve_source_paths
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.sensing import ScanSettings
from isovist_wm_ros.settings import Settings

IDEAL = "ideal"
MAX_WALK_CELLS = 2**27  # depth cells; a walk is held in memory while it is generated
MAX_WALKS = 1_000_000
MAX_SOURCES = 100_000
_SOURCE_OPTION = re.compile(r"@\w+=[^@/]*")


class DatasetSettings(Settings):
    """The options of the `dataset` command. Manifests store these field names."""

    grid: Grid = Field(default_factory=Grid)
    sensor: str = IDEAL
    plain: bool = False
    clutter: bool = False
    varied: bool = False
    pairs: bool = True
    walks: int = Field(default=64, ge=1, le=MAX_WALKS)
    walks_per_km: float | None = Field(default=None, gt=0, le=1000)
    frames: int = Field(default=32, ge=2, le=10_000)
    split: Split | None = None
    seed: int = Field(default=0, ge=0)
    # The remaining fields apply to recordings.
    scan_settings: ScanSettings = Field(default_factory=ScanSettings)
    topic: str | None = None
    estimate_poses: bool = False

    @model_validator(mode="after")
    def _check_walk_size(self) -> "DatasetSettings":
        max_frames = MAX_WALK_CELLS // (self.grid.rows * self.grid.cols)
        if self.frames > max_frames:
            raise SettingsError(
                f"frames must be at most {max_frames:,} on {self.grid}, got {self.frames}"
            )
        return self

    def select_source_split(self, source_index: int) -> Split:
        """Return the split of an undivided source: of every ten, the last two are held out."""
        held_out: dict[int, Split] = {8: "validation", 9: "test"}
        return self.split or held_out.get(source_index % 10, "train")


def expand_sources(sources: Sequence[str]) -> list[str]:
    """Return unique source names, with ranges such as "procedural:0-199" expanded.

    Paths become absolute, since a Dask worker has another working directory.
    """
    names: list[str] = []
    for source in sources:
        if match := re.fullmatch(r"procedural:([0-9]{1,18})-([0-9]{1,18})(:\w+)?", source):
            seeds = range(int(match[1]), int(match[2]) + 1)
            if not 0 < len(seeds) <= MAX_SOURCES - len(names):
                raise InputError(f"{source} must name 1 to {MAX_SOURCES:,} seeds, lowest first")
            names += [f"procedural:{seed}{match[3] or ''}" for seed in seeds]
        else:
            names.append(source if source.startswith("procedural:") else _make_absolute(source))
    return list(dict.fromkeys(names))  # a repeated source could be assigned to two splits


def list_source_files(source: str) -> list[Path]:
    """Return the zero, one or two paths that `source` names, without options such as "@box="."""
    if source.startswith("procedural:"):
        return []
    return resolve_source_paths(_SOURCE_OPTION.sub("", source))


def _make_absolute(source: str) -> str:
    options = "".join(_SOURCE_OPTION.findall(source))
    return "+".join(str(path.absolute()) for path in list_source_files(source)) + options
