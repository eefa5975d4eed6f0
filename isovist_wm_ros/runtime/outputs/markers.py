"""The fields of visualization_msgs/Marker."""

from typing import Any

from isovist_wm_ros.sensing.message_fields import Fields, make_time
from isovist_wm_ros.sensing.messages import SECOND_NS

ARROW, CUBE, LINE_STRIP, CUBE_LIST, TEXT = 0, 1, 4, 6, 9  # values of `type`
DELETE, DELETE_ALL = 2, 3  # values of `action`


def make_marker(
    header: Fields, lifetime_s: float, rgba: tuple[float, float, float, float], **fields: Any
) -> Fields:
    color = dict(zip("rgba", rgba, strict=True))
    lifetime = make_time(round(lifetime_s * SECOND_NS))
    return {"header": header, "color": color, "lifetime": lifetime, **fields}
