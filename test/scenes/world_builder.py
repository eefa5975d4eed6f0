"""Helpers that write small SDF and COLLADA files and check their bounds."""

import numpy as np

CUBE = "<box><size>2 2 2</size></box>"


def format_link(geometry=CUBE, pose="", body_pose=""):
    body = f"<visual name='v'>{body_pose}<geometry>{geometry}</geometry></visual>"
    return f"<link name='link'>{pose}{body}</link>"


def write_sdf(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"<sdf version='1.9'>{content}</sdf>")
    return path


def assert_bounds(scene, minimum, maximum, tolerance=1e-6):
    np.testing.assert_allclose(scene.bounds, [minimum, maximum], atol=tolerance)


def write_collada(path, up):
    """Write a tetrahedron of 100, 200 and 300 cm along its axes, translated by 100 cm along x."""
    path.write_text(f"""<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema"
        version="1.4.1">
      <asset><unit meter="0.01"/><up_axis>{up}</up_axis></asset>
      <library_geometries><geometry id="g"><mesh>
        <source id="p"><float_array id="a" count="12">0 0 0 100 0 0 0 200 0 0 0 300</float_array>
          <technique_common><accessor source="#a" count="4" stride="3">
            <param name="X" type="float"/><param name="Y" type="float"/>
            <param name="Z" type="float"/></accessor></technique_common></source>
        <vertices id="v"><input semantic="POSITION" source="#p"/></vertices>
        <triangles count="4"><input semantic="VERTEX" source="#v" offset="0"/>
          <p>0 2 1 0 1 3 0 3 2 1 2 3</p></triangles>
      </mesh></geometry></library_geometries>
      <library_visual_scenes><visual_scene id="s"><node id="n">
        <translate>100 0 0</translate><instance_geometry url="#g"/>
      </node></visual_scene></library_visual_scenes>
      <scene><instance_visual_scene url="#s"/></scene></COLLADA>""")
    return path
