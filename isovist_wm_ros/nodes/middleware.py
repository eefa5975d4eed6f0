"""DDS settings, which are read from the environment. Call these functions before `rclpy.init`."""

import os
from pathlib import Path

PROFILE_PATH = Path(__file__).with_name("fastdds.xml")
UDP_INPUT_PROFILE_PATH = PROFILE_PATH.with_name("fastdds_udp_input.xml")
# Fast DDS 3 renamed the second variable to the first.
_PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")
# Each can connect a process to peers outside its domain or host. A discovery server, for one,
# matches its clients whatever their domain IDs.
_DISCOVERY_VARIABLES = (
    *_PROFILE_VARIABLES,
    "CYCLONEDDS_URI",
    "FASTDDS_ENVIRONMENT_FILE",
    "ROS2_EASY_MODE",
    "ROS_DISCOVERY_SERVER",
    "ROS_STATIC_PEERS",
    "ROS_SUPER_CLIENT",
)


def get_profile_variable() -> str:
    """Return the environment variable in which the installed Fast DDS looks for a profile."""
    prefixes = os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)
    is_version_2 = any(Path(prefix, "share", "fastrtps").is_dir() for prefix in prefixes)
    return _PROFILE_VARIABLES[is_version_2]


def configure_large_messages(profile_path: Path = PROFILE_PATH) -> None:
    """Select one of this package's Fast DDS profiles, unless the user has selected one."""
    if os.environ.get("ROS_LOCALHOST_ONLY") == "1":
        profile_path = PROFILE_PATH  # that variable does not restrict a profile's own UDP transport
    if not any(name in os.environ for name in _PROFILE_VARIABLES):
        os.environ[get_profile_variable()] = str(profile_path)


def isolate_ros_graph() -> None:
    """Keep synthetic TF and plans from reaching a robot, on the network or on this machine."""
    for name in _DISCOVERY_VARIABLES:
        os.environ.pop(name, None)
    os.environ["SKIP_DEFAULT_XML_FILE"] = "1"  # a Fast DDS profile in the working directory
    domain_ids = [str(n) for n in range(1, 101) if str(n) != os.environ.get("ROS_DOMAIN_ID")]
    os.environ["ROS_DOMAIN_ID"] = domain_ids[os.getpid() % len(domain_ids)]
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    else:
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
