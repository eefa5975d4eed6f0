"""The hyperparameters that, with the weights, define a model."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from isovist_wm_ros.errors import SettingsError
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.model.constants import ATTENTION_HEAD_COUNT
from isovist_wm_ros.settings import Settings

_CellCount = Annotated[int, Field(ge=1, le=32)]
_Width = Annotated[int, Field(ge=4, le=512)]

_MAX_COARSE_GRID_CELLS = 2**15
_FINE_GRID_DEFAULTS: dict[str, Any] = {
    "geometry": "points",
    "patch": (4, 8),
    "block": (2, 4),
    "widths": (48, 64, 64, 96),
    "plan_widths": (16, 32, 48),
    "token_width": 64,
    "spacing": 4.0,
    "burst": 5,
    "history": 8,
    "reprojected": 0,
    "recalled": 2,
    "doubt_of_no_return": 3.0,
}


class Design(Settings):
    """The defaults are those of the `city` model. Training files set fields by these names."""

    grid: Grid = Field(default_factory=Grid)
    geometry: Literal["surfaces", "points"] = "surfaces"  # reproject surfels or points
    patch: tuple[_CellCount, _CellCount] = (1, 1)  # rows and columns of one decoder position
    block: tuple[_CellCount, _CellCount] = (1, 1)  # rows and columns that share mixture weights
    # Channels at each level of the decoder and of the map completion, finest first.
    widths: tuple[_Width, ...] = Field(default=(32, 48, 64, 96), min_length=1, max_length=5)
    plan_widths: tuple[_Width, ...] = Field(default=(32, 48, 64), min_length=1, max_length=5)
    token_width: int = Field(default=128, ge=8, le=1024, multiple_of=ATTENTION_HEAD_COUNT)
    spacing: float = Field(default=3.0, ge=0.01, le=100)  # m between keyframes
    burst: int = Field(default=1, ge=1, le=16)  # recent frames reprojected at any spacing
    history: int = Field(default=16, ge=1, le=64)  # keyframes that the Transformer attends to
    reprojected: int = Field(default=8, ge=0, le=64)  # how many of those are reprojected
    recalled: int = Field(default=4, ge=0, le=16)  # other keyframes near the target, reprojected
    # Subtracted from the no-return logit: a LiDAR dropout does not imply free space.
    doubt_of_no_return: float = Field(default=0.0, ge=0, le=20)
    spread: float = Field(default=1.0, ge=0, le=100)  # scales the interval; training calibrates it

    # Switches for ablation studies.
    reprojection: bool = True
    residual: bool = True
    latent_map: bool = True

    @model_validator(mode="after")
    def _check_divisibility(self) -> "Design":
        axes = zip(self.grid.shape, self.patch, self.block, (2, 4), strict=True)
        for cell_count, patch, block, min_positions in axes:
            stride = patch * 2 ** (len(self.widths) - 1)
            if patch % block or cell_count % stride or cell_count < min_positions * stride:
                raise SettingsError(
                    f"{self.grid} does not divide into patches of {self.patch}, blocks of "
                    f"{self.block} and {len(self.widths)} levels"
                )
        return self

    @classmethod
    def from_grid(cls, grid: Grid, /, **changes: Any) -> "Design":
        """Return the `city` design on a coarse grid, or the `lidar` design on a fine one."""
        is_fine = grid.rows * grid.cols > _MAX_COARSE_GRID_CELLS
        defaults = _FINE_GRID_DEFAULTS if is_fine else {}
        return cls(**{"grid": grid, **defaults, **changes})

    @property
    def coarse_shape(self) -> tuple[int, int]:
        """The rows and columns of decoder positions, and of the encoder's input bands."""
        return self.grid.rows // self.patch[0], self.grid.cols // self.patch[1]
