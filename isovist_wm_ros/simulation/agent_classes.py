"""The shapes, speeds and road use of vehicles, cyclists and people."""

from dataclasses import dataclass

from isovist_wm_ros.simulation import object_shapes
from isovist_wm_ros.simulation.clutter import ObjectFactory


@dataclass(frozen=True)
class AgentClass:
    """The parameters of one class of road user. Each pair bounds a uniform distribution."""

    name: str
    make_objects: ObjectFactory
    uses_roads: bool  # False: any street, its sidewalks, and free floor
    speed_range_m_per_s: tuple[float, float]
    acceleration_m_per_s2: float  # the limit, both longitudinal and lateral
    turn_radius_m: float  # typical; the minimum is half of it
    point_spacing_m: float  # of its path
    stop_spacing_m: float  # mean distance between stops
    curb_offset_range_m: tuple[float, float]  # positive on the sidewalk
    max_range_m: float  # from the walk to the streets that it uses
    street_length_per_agent_m: float  # at the highest density
    lane_width_m: float  # lateral distance at which it passes the sensor


AGENT_CLASSES = (
    AgentClass(
        "vehicle",
        object_shapes.make_vehicles,
        uses_roads=True,
        speed_range_m_per_s=(4.0, 14.0),
        acceleration_m_per_s2=2.5,
        turn_radius_m=5.0,
        point_spacing_m=0.5,
        stop_spacing_m=120.0,
        curb_offset_range_m=(-7.0, -2.0),
        max_range_m=90.0,
        street_length_per_agent_m=45.0,
        lane_width_m=3.0,
    ),
    AgentClass(
        "cyclist",
        object_shapes.make_cyclists,
        uses_roads=True,
        speed_range_m_per_s=(2.5, 7.0),
        acceleration_m_per_s2=1.5,
        turn_radius_m=2.5,
        point_spacing_m=0.4,
        stop_spacing_m=80.0,
        curb_offset_range_m=(-2.8, -0.7),
        max_range_m=60.0,
        street_length_per_agent_m=90.0,
        lane_width_m=2.0,
    ),
    AgentClass(
        "person",
        object_shapes.make_people,
        uses_roads=False,
        speed_range_m_per_s=(0.7, 1.9),
        acceleration_m_per_s2=1.2,
        turn_radius_m=0.5,
        point_spacing_m=0.15,
        stop_spacing_m=18.0,
        curb_offset_range_m=(-0.4, 1.3),
        max_range_m=30.0,
        street_length_per_agent_m=8.0,
        lane_width_m=1.5,
    ),
)
