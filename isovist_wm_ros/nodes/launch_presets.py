"""The sets of nodes that the launch files and the demo start, with their parameters."""

from pathlib import Path
from typing import Any, NamedTuple

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.files import expand_user_path

Preset = dict[str, dict[str, Any]]  # parameters by node name

DEMO_SCENE = "procedural:1000:organic"
LIDAR_MODEL = "lidar"
SCENE_MODEL = "city"


class LaunchArgument(NamedTuple):
    name: str
    default: str | None  # None makes the argument required
    description: str


COMMON_ARGUMENTS = (
    LaunchArgument("namespace", "", "Namespace of the nodes and their topics"),
    LaunchArgument("use_sim_time", "false", "Use the time on /clock"),
    LaunchArgument("params_file", "", "A YAML file of node parameters; overrides these arguments"),
    LaunchArgument("rviz", "false", "Start RViz"),
    LaunchArgument("fixed_frame", "odom", "RViz's fixed frame: the odometry frame"),
    LaunchArgument("tf", "/tf", "The TF topic; static transforms are on this name plus _static"),
)


def is_true(value: str) -> bool:
    return value.lower() == "true"


def resolve_parameter_files(params_file: str) -> list[Path]:
    """Return the argument's file, if any. launch_ros would only warn about a missing one."""
    if not params_file:
        return []
    path = expand_user_path(params_file)
    if not path.is_file():
        raise InputError(f"params_file {path} is not a file")
    return [path]


def make_robot_preset(model: str = LIDAR_MODEL, cloud_topics: str = "points") -> Preset:
    return {
        "lidar_isovist": {"model": model, "cloud_topics": cloud_topics},
        "predictor": {"model": model},
    }


def make_sim_preset(
    scene: str = DEMO_SCENE, model: str = SCENE_MODEL, follow: bool = False
) -> Preset:
    return {
        "mesh_isovist": {"model": model, "scene": scene, "follow": follow},
        "predictor": {"model": model, "map_frame": ""},  # a scene's coordinates are constant
    }


def make_replay_preset(
    bag: str,
    model: str = LIDAR_MODEL,
    topic: str = "",
    speed: float = 1.0,
    loop: bool = False,
    use_sim_time: bool = True,
) -> Preset:
    preset = {
        name: {**parameters, "use_sim_time": use_sim_time}
        for name, parameters in make_robot_preset(model).items()
    }
    return {"bag_player": {"bag": bag, "topic": topic, "speed": speed, "loop": loop}, **preset}
