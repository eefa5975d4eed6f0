"""Walks in worlds without streets stay inside the walls, if the world has walls."""

import numpy as np
import pytest
import shapely

from isovist_wm_ros.scenes import Building, Scene
from isovist_wm_ros.scenes.extrusion import build_prism_mesh
from isovist_wm_ros.scenes.walks import city_walks

GROUND = Building(shapely.box(-50, -50, 50, 50), 0.0, -0.1)
ROOM = shapely.box(-10, -7, 10, 7)
HEXAGON = shapely.Point(3, 1).buffer(2.8, quad_segs=2)
U_SHAPE = shapely.box(-12, -10, 12, 10) - shapely.box(-3, -8, 3, 10)
L_CORRIDOR = shapely.box(0, 0, 40, 40) - shapely.box(3, 3, 40, 40)


def make_walls(interior, height):
    return Building(interior.buffer(0.15, join_style="mitre") - interior, height)


def sample_positions(solids):
    scene = Scene("world", *build_prism_mesh([GROUND, *solids]))
    return np.vstack(city_walks(scene, count=20, frames=6))[:, :3, 3]


@pytest.mark.parametrize(
    ("interior", "height"),
    [
        (ROOM, 2.5),
        (shapely.box(0, 0, 3, 3), 0.25),
        (HEXAGON, 0.5),
        (U_SHAPE, 2.5),
        (L_CORRIDOR, 2.5),
    ],
    ids=["room", "small arena with low walls", "polygonal arena", "concave arena", "corridor"],
)
def test_walks_stay_inside_an_arena_on_a_ground_plane(interior, height):
    x, y, z = sample_positions([make_walls(interior, height)]).T
    assert shapely.contains_xy(interior, x, y).all()
    np.testing.assert_allclose(z, 1.6, atol=1e-3)


def test_walks_do_not_leave_a_roofed_building_through_its_door():
    walls = Building(make_walls(ROOM, 3).footprint - shapely.box(-1, 6, 1, 8), 3)
    mailbox = Building(shapely.box(4, 12, 4.5, 12.5), 1)
    x, y, z = sample_positions([walls, mailbox, Building(ROOM.buffer(0.15), 3.2, 3)]).T
    assert shapely.contains_xy(ROOM, x, y).all()
    np.testing.assert_allclose(z, 1.6, atol=1e-3)


def test_a_few_objects_outside_an_arena_do_not_release_the_walks():
    corners = (25, 20), (-22, 18), (3, -25)
    posts = [Building(shapely.box(x, y, x + 1, y + 1), 4) for x, y in corners]
    x, y, _ = sample_positions([make_walls(ROOM, 2.5), *posts]).T
    assert shapely.contains_xy(ROOM, x, y).all()


def test_one_enclosure_among_scattered_objects_does_not_confine_the_walks():
    posts = [Building(shapely.box(x, y, x + 2, y + 2), 4) for x in (-40, 40) for y in (-40, 40)]
    x, y, _ = sample_positions([make_walls(ROOM, 2.5), *posts]).T
    assert shapely.contains_xy(ROOM, x, y).mean() < 0.2
