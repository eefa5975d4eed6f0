"""The base class of all settings. Options, YAML files and ROS parameters share its validation."""

import reprlib
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from isovist_wm_ros.errors import SettingsError

SettingsType = TypeVar("SettingsType", bound="Settings")


class Settings(BaseModel):
    """Immutable values with limits in `Field()`. Invalid values raise SettingsError."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise SettingsError(format_validation_error(error, type(self))) from None

    def replace(self: SettingsType, /, **changes: Any) -> SettingsType:
        """Return a validated copy with `changes` applied."""
        return type(self)(**dict(self) | changes)

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        if (
            isinstance(value, bool)
            and cls.model_fields[info.field_name or ""].annotation is not bool
        ):
            raise ValueError(f"must not be a boolean, got {value}")
        return value


def format_validation_error(error: ValidationError, model: type[BaseModel]) -> str:
    """Return one line that names the first invalid field, its constraint and its value."""
    detail = error.errors()[0]
    name = ".".join(map(str, detail["loc"]))
    if detail["type"] == "extra_forbidden":
        return f"unknown setting {name!r}; valid names are {', '.join(model.model_fields)}"
    if detail["type"] == "value_error":
        return f"{name} {detail['ctx']['error']}".lstrip()
    if detail["type"] == "missing":
        return f"{name} is missing"
    constraint = detail["msg"].partition("should ")[2]
    requirement = f"must {constraint}" if constraint else f"is invalid ({detail['msg']})"
    return f"{name} {requirement}, got {reprlib.repr(detail['input'])}"
