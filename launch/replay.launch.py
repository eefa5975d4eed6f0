"""From a bag: ros2 launch isovist_wm_ros replay.launch.py bag:=path/to/bag rviz:=true"""

from isovist_wm_ros.nodes.launch_actions import build_launch_description
from isovist_wm_ros.nodes.launch_presets import (
    LIDAR_MODEL,
    LaunchArgument,
    is_true,
    make_replay_preset,
)


def generate_launch_description():
    return build_launch_description(
        lambda values: make_replay_preset(
            values["bag"],
            values["model"],
            values["topic"],
            float(values["speed"]),
            is_true(values["loop"]),
            is_true(values["use_sim_time"]),
        ),
        LaunchArgument("bag", None, "A bag or another recording: a directory or a file"),
        LaunchArgument("topic", "", "The bag's cloud topics, comma-separated; empty detects them"),
        LaunchArgument("speed", "1.0", "Multiple of the recorded rate"),
        LaunchArgument("loop", "false", "Restart at the end"),
        LaunchArgument("model", LIDAR_MODEL, "Checkpoint: lidar, city or a path"),
        LaunchArgument("use_sim_time", "true", "Use the bag's clock"),
    )
