"""Conversion of a preset and its launch arguments to a launch description."""

from collections.abc import Callable

from ament_index_python.packages import get_package_share_path
from launch.actions import DeclareLaunchArgument, GroupAction, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from isovist_wm_ros.nodes.launch_presets import (
    COMMON_ARGUMENTS,
    LaunchArgument,
    Preset,
    is_true,
    resolve_parameter_files,
)
from launch import LaunchContext, LaunchDescription

PACKAGE = "isovist_wm_ros"
_REMAPPED_TOPICS = ("odom", "plan", "cmd_vel")
_BOOLEAN_CHOICES = ["true", "false", "True", "False"]


def build_launch_description(
    make_preset: Callable[[dict[str, str]], Preset], *arguments: LaunchArgument
) -> LaunchDescription:
    """Return a description that starts the preset which `make_preset` builds from the values."""
    # The file's own arguments are listed first, and override the common ones.
    declared = {item.name: item for item in (*arguments, *COMMON_ARGUMENTS, *arguments)}

    def start_nodes(context: LaunchContext) -> list[Node]:
        values = {name: context.launch_configurations[name] for name in declared}
        return _make_node_actions(make_preset(values), values)

    declarations = [
        DeclareLaunchArgument(
            name,
            default_value=default,
            description=description,
            choices=_BOOLEAN_CHOICES if default in _BOOLEAN_CHOICES else None,
        )
        for name, default, description in declared.values()
    ]
    # The group's scope keeps these defaults from replacing those of files that are included later.
    return LaunchDescription([GroupAction([*declarations, OpaqueFunction(function=start_nodes)])])


def _make_node_actions(preset: Preset, values: dict[str, str]) -> list[Node]:
    remappings = [("/tf", values["tf"]), ("/tf_static", values["tf"] + "_static")]
    remappings += [(topic, values[topic]) for topic in _REMAPPED_TOPICS if topic in values]
    common = {"namespace": values["namespace"], "remappings": remappings, "output": "screen"}
    clock_parameters = {"use_sim_time": is_true(values["use_sim_time"])}
    parameter_files = resolve_parameter_files(values["params_file"])
    nodes = [
        Node(
            package=PACKAGE,
            executable=name,
            parameters=[{**clock_parameters, **_to_typed_values(parameters)}, *parameter_files],
            **common,
        )
        for name, parameters in preset.items()
    ]
    if is_true(values["rviz"]):
        layout_path = get_package_share_path(PACKAGE) / "config" / "isovist.rviz"
        nodes.append(
            Node(
                package="rviz2",
                executable="rviz2",
                arguments=["-d", str(layout_path), "-f", values["fixed_frame"]],
                parameters=[clock_parameters],
                **common,
            )
        )
    return nodes


def _to_typed_values(parameters: dict[str, object]) -> dict[str, ParameterValue]:
    """Fix each type: launch parses untyped text as YAML, so a bag named 2024 becomes a number."""
    return {
        name: ParameterValue(value, value_type=type(value)) for name, value in parameters.items()
    }
