"""Training settings and their YAML file."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator
from ruamel.yaml import YAML, YAMLError

from isovist_wm_ros.errors import SettingsError
from isovist_wm_ros.settings import Settings

MAX_FILE_BYTES = 100_000


class TrainingSettings(Settings):
    """See docs/training.md. The defaults suit a short run on a CPU."""

    steps: int = Field(default=2000, ge=1, le=1000000000)
    minutes: float = Field(
        default=0.0, ge=0, le=1000000.0
    )  # if not 0, the schedule also ends after this long
    batch: int = Field(
        default=4, ge=1, le=4096
    )  # samples a step, over all processes; each has two targets
    learning_rate: float = Field(default=3e-3, ge=1e-09, le=0.1)
    weight_decay: float = Field(default=0.02, ge=0, le=1)
    round_batches: int = Field(
        default=8, ge=1, le=1024
    )  # loaded together; a run can resume after any round
    reuse: int = Field(
        default=1, ge=1, le=64
    )  # passes over each round, if the GPU is faster than sampling
    cpu_bfloat16: bool = False  # faster with AVX-512 BF16 or AMX, and far slower without
    skip_ground: bool = False  # most steps omit the lowest rows, which is faster
    map_samples: int = Field(default=0, ge=0, le=64)  # with each sample, for map completion alone
    long_horizon_fraction: float = Field(default=0.0, ge=0, le=1)  # of samples from a sensor
    context: Literal["rollout", "teacher", "noise"] = "rollout"
    foresight: float = Field(default=0.03, ge=0, le=100)  # weight of the latent's contrastive loss
    validation_samples: int = Field(default=32, ge=1, le=10000)
    validations: int = Field(default=10, ge=1, le=1000)
    seed: int = Field(default=0, ge=0, le=2147483648)
    model: dict[str, Any] = Field(default_factory=dict)  # fields of `Design`

    @field_validator("model", mode="before")
    @classmethod
    def _accept_empty_section(cls, value: Any) -> Any:
        return {} if value is None else value


def read_settings(path: Path, defaults: TrainingSettings) -> TrainingSettings:
    """Return `defaults` with the values of the YAML file applied."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise SettingsError(
            f"{path} is over {MAX_FILE_BYTES:,} bytes, the limit for a settings file"
        )
    try:
        values = YAML(typ="safe", pure=True).load(path) or {}
        if not isinstance(values, dict):
            raise SettingsError("expected lines of `name: value`")
        return defaults.replace(**{str(name): value for name, value in values.items()})
    except (YAMLError, SettingsError, RecursionError) as error:
        raise SettingsError(f"{path}: {error}") from error
