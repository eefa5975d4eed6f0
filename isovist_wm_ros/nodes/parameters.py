"""Settings as ROS parameters, so that each default and limit is defined once."""

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from isovist_wm_ros.errors import SettingsError
from isovist_wm_ros.settings import SettingsType

_LIMIT_SYMBOLS = {
    "minimum": ">=",
    "exclusiveMinimum": ">",
    "maximum": "<=",
    "exclusiveMaximum": "<",
}


def declare_parameters(
    node: Node, settings_type: type[SettingsType], prefix: str = ""
) -> SettingsType:
    """Declare a read-only parameter for each field, and return the validated values."""
    values, schemas = {}, settings_type.model_json_schema()["properties"]
    for name, field in settings_type.model_fields.items():
        schema = schemas[name].get("items", schemas[name])
        limits = [
            f"{symbol} {schema[key]:g}" for key, symbol in _LIMIT_SYMBOLS.items() if key in schema
        ]
        is_list = isinstance(field.default, tuple)
        descriptor = ParameterDescriptor(
            description=field.description or "",
            additional_constraints=", ".join(["list of " * is_list + schema["type"], *limits]),
            read_only=True,
            dynamic_typing=True,  # otherwise ROS rejects 50 where it expects 50.0
        )
        value = node.declare_parameter(prefix + name, field.default, descriptor).value
        if is_list and (value is None or isinstance(value, int | float | str)):
            value = () if value is None else (value,)  # ROS reads an empty list as None
        values[name] = value
    try:
        return settings_type(**values)
    except SettingsError as error:
        raise SettingsError(f"parameter {prefix}{error}") from None
