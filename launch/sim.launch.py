"""In a scene: ros2 launch isovist_wm_ros sim.launch.py scene:=district.osm.pbf rviz:=true"""

from isovist_wm_ros.nodes.launch_actions import build_launch_description
from isovist_wm_ros.nodes.launch_presets import (
    DEMO_SCENE,
    SCENE_MODEL,
    LaunchArgument,
    is_true,
    make_sim_preset,
)


def generate_launch_description():
    return build_launch_description(
        lambda values: make_sim_preset(values["scene"], values["model"], is_true(values["follow"])),
        LaunchArgument("scene", DEMO_SCENE, "A city, mesh or world file, or procedural:SEED"),
        LaunchArgument("follow", "false", "Follow a robot's TF or odometry instead of walking"),
        LaunchArgument("odom", "odom", "The odometry topic to follow"),
        LaunchArgument("model", SCENE_MODEL, "Checkpoint: city, lidar or a path"),
    )
