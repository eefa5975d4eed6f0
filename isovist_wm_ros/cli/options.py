"""Options that are common to several commands."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from isovist_wm_ros.sensing import ScanSettings

_SixFloats = tuple[float, float, float, float, float, float]

Topic = Annotated[
    str | None, Option(help="Recordings: comma-separated cloud topics. [default: all LiDARs]")
]
OdomFrame = Annotated[str, Option(help="Recordings: the world-fixed frame.")]
BaseFrame = Annotated[str, Option(help="Recordings: the robot's frame.")]
Mount = Annotated[
    _SixFloats | None, Option(help="Recordings: the sensor in the base, x y z roll pitch yaw.")
]
SelfBox = Annotated[
    _SixFloats | None, Option(help="Recordings: the robot's body, xmin ymin zmin xmax ymax zmax.")
]
EstimatePoses = Annotated[
    bool, Option("--estimate-poses", help="Recordings: use KISS-ICP, not recorded poses.")
]


def make_scan_settings(
    odom_frame: OdomFrame, base_frame: BaseFrame, mount: Mount, self_box: SelfBox = None
) -> "ScanSettings":
    from isovist_wm_ros.sensing import ScanSettings

    return ScanSettings(
        odom_frame=odom_frame, base_frame=base_frame, mount=mount or (), self_box=self_box or ()
    )
