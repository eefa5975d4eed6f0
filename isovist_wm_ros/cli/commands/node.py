from typing import Annotated

import typer

CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}


def run_command(
    name: Annotated[
        str, typer.Argument(help="lidar_isovist, predictor, mesh_isovist or bag_player.")
    ],
) -> None:
    """Run one ROS 2 node without `ros2 run`. Its --ros-args follow the name."""
    from isovist_wm_ros.nodes.__main__ import main

    main(name)
