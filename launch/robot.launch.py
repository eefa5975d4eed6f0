"""On a robot: ros2 launch isovist_wm_ros robot.launch.py points:=/ouster/points rviz:=true"""

from isovist_wm_ros.nodes.launch_actions import build_launch_description
from isovist_wm_ros.nodes.launch_presets import LIDAR_MODEL, LaunchArgument, make_robot_preset


def generate_launch_description():
    return build_launch_description(
        lambda values: make_robot_preset(values["model"], values["points"]),
        LaunchArgument("points", "points", "The LiDARs' PointCloud2 topics, comma-separated"),
        LaunchArgument("odom", "odom", "Odometry, used if TF does not carry the robot's motion"),
        LaunchArgument("plan", "plan", "Nav2's path"),
        LaunchArgument("cmd_vel", "cmd_vel", "Twist or TwistStamped commands"),
        LaunchArgument("model", LIDAR_MODEL, "Checkpoint: lidar, city or a path"),
    )
