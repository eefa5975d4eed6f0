"""Gazebo worlds and models: the tree of includes and poses, flattened into one mesh."""

from collections import Counter
from copy import copy
from functools import cache, partial
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring

import numpy as np

from isovist_wm_ros.errors import FileFormatError, InputError
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.scenes.extrusion import Mesh, merge_meshes, transform_mesh
from isovist_wm_ros.scenes.readers.meshes import read_mesh
from isovist_wm_ros.scenes.readers.parsing import convert_format_errors, read_xml
from isovist_wm_ros.scenes.readers.sdf_frames import Model
from isovist_wm_ros.scenes.readers.sdf_paths import find_model_file, resolve_uri
from isovist_wm_ros.scenes.readers.sdf_shapes import MAX_TRIANGLE_COUNT, build_geometry_mesh
from isovist_wm_ros.scenes.readers.sdf_values import is_true, parse_numbers
from isovist_wm_ros.scenes.scene import Scene

MAX_NESTING_DEPTH = 32
MAX_MODEL_COUNT = 20_000

_SKIPPED_TAGS = ("actor", "population", "road", "experimental:params")
# Gazebo installs these models, so worlds include them without a copy.
_BUILT_IN_MODELS = {
    "sun": "<light/>",
    "ground_plane": "<model><link><visual><geometry><plane><size>100 100</size></plane>"
    "</geometry></visual></link></model>",
}


def load_sdf_scene(path: Path) -> Scene:
    """Return what a simulated LiDAR sees: each link's visuals, or else its collisions."""
    path = find_model_file(path)
    root = read_xml(path)
    world = root.find("world")
    loader = _WorldLoader()
    with convert_format_errors(path, "SDF"):
        for saved in root.findall("world/state/model"):
            is_scaled = bool((parse_numbers(saved, "scale", (1, 1, 1)) != 1).any())
            loader.notes["skipped: scales under <state>"] += is_scaled
    loader.notes["skipped: <insertions> models"] = len(root.findall("world/state/insertions/model"))
    model = loader.load_model(root if world is None else world, path, depth=0)
    loader.add_meshes(model, np.eye(4))
    if not loader.triangle_count:
        raise FileFormatError(f"{path} contains no models with geometry")
    return Scene(path.name, *merge_meshes(loader.meshes), notes=dict(+loader.notes))


class _WorldLoader:
    """Resolves includes and accumulates world-frame meshes. Each file is read once."""

    def __init__(self) -> None:
        self.meshes: list[Mesh] = []
        self.notes: Counter[str] = Counter()
        self.triangle_count = 0
        self._model_count = 0
        read_cached_mesh = cache(partial(read_mesh, notes=self.notes))
        self._build_geometry_mesh = cache(partial(build_geometry_mesh, read_mesh=read_cached_mesh))
        self._read_included_model = cache(_read_included_model)

    def load_model(self, element: Element, path: Path, depth: int) -> Model:
        """Return the tree of the <world> or <model> `element`, with its includes resolved."""
        self._model_count += 1
        if depth > MAX_NESTING_DEPTH or self._model_count > MAX_MODEL_COUNT:
            raise InputError(
                f"{path} exceeds {MAX_NESTING_DEPTH} nesting levels or {MAX_MODEL_COUNT:,} models. "
                "Does a model include itself?"
            )
        # A world saved from Gazebo has the current poses of its models under <state>.
        saved_poses = {
            saved.get("name"): pose
            for saved in element.findall("state/model")
            if (pose := saved.find("pose")) is not None
        }
        model = Model(element, path)
        for child in element:
            child_path, is_merged = path, is_true(child.get("merge"))
            if child.tag == "include":
                self._count_skipped(*child)
                child, child_path = self._resolve_include(child, path)
            if child.tag == "model":
                if child.get("name") in saved_poses:
                    child = _replace_pose(child, saved_poses[child.get("name")])
                    child.set("placement_frame", "")
                model.add_model(self.load_model(child, child_path, depth + 1), is_merged)
            self._count_skipped(child)
        return model

    def add_meshes(self, model: Model, world_from_model: Pose) -> None:
        """Add the geometry of the links of `model` and of its nested models."""
        with convert_format_errors(model.path, "SDF"):
            for link in model.element.findall("link"):
                for body in link.findall("visual") or link.findall("collision"):
                    world_from_body = world_from_model @ model.compute_pose(body, link)
                    self._add_body(body, model.path, world_from_body)
            for nested in model.nested_models:
                self.add_meshes(nested, world_from_model @ model.compute_model_pose(nested))

    def _add_body(self, body: Element, path: Path, world_from_body: Pose) -> None:
        geometry = body.find("geometry")
        if geometry is None or all(shape.tag == "empty" for shape in geometry):
            return
        vertices, triangles = self._build_geometry_mesh(geometry, path)
        self.notes["shapes"] += 1
        self.triangle_count += len(triangles)
        if self.triangle_count > MAX_TRIANGLE_COUNT:
            raise InputError(f"with {path}, the world exceeds {MAX_TRIANGLE_COUNT:,} triangles")
        self.meshes.append(transform_mesh((vertices, triangles), world_from_body))

    def _resolve_include(self, include: Element, path: Path) -> tuple[Element, Path]:
        """Return the included element, with the overrides of `include` applied, and its file."""
        original, source_path = self._read_included_model(include.findtext("uri", "").strip(), path)
        element = _replace_pose(original, include.find("pose"))
        for key in ("name", "placement_frame"):
            if value := include.findtext(key, "").strip():
                element.set(key, value)
        return element, source_path

    def _count_skipped(self, *elements: Element) -> None:
        self.notes.update(
            f"skipped: <{element.tag}> elements"
            for element in elements
            if element.tag in _SKIPPED_TAGS
        )


def _read_included_model(uri: str, referrer: Path) -> tuple[Element, Path]:
    """Return the top-level element of the model at `uri`, and the file that contains it."""
    try:
        path = find_model_file(resolve_uri(uri, referrer))
    except InputError:
        name = uri.rstrip("/").split("/")[-1].lower().replace("%20", "_").replace(" ", "_")
        if name not in _BUILT_IN_MODELS:
            raise
        element = fromstring(_BUILT_IN_MODELS[name])
        element.set("name", name)
        return element, referrer
    for element in read_xml(path):
        if element.tag in ("model", "light", "actor"):
            return element, path
    raise FileFormatError(f"{path}, which {referrer} includes, contains no <model>")


def _replace_pose(element: Element, pose: Element | None) -> Element:
    """Return a shallow copy of `element`, with `pose` instead of its own unless that is None."""
    result = copy(element)
    result.attrib = dict(element.attrib)
    if pose is not None:
        result[:] = [pose, *(child for child in element if child.tag != "pose")]
    return result
