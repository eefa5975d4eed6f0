"""SDFormat's frame semantics: relative poses, scoped names, placement frames and merged models."""

from __future__ import annotations

from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.scenes.readers.sdf_values import parse_pose

_FRAME_TAGS = ("link", "joint", "frame")
_OWN_FRAME_NAMES = ("__model__", "world")


class Model:
    """A <model> or <world>: the scope in which frame names are resolved."""

    def __init__(self, element: Element, path: Path) -> None:
        self.element, self.path = element, path
        self.nested_models: list[Model] = []
        self._merged_models: list[Model] = []
        self._frames: dict[str | None, Element | Model] = {
            child.get("name"): child for child in element if child.tag in _FRAME_TAGS
        }
        self._model_from_frame: dict[str, Pose | None] = {}  # None while it is being computed

    def add_model(self, model: Model, is_merged: bool) -> None:
        """Add a nested model. If `is_merged`, its frames are also visible without its scope."""
        self.nested_models.append(model)
        self._frames.setdefault(model.element.get("name"), model)
        if is_merged:
            self._merged_models.append(model)

    def compute_pose(self, element: Element, link: Element | None = None) -> Pose:
        """Return model_from_element for a child of this model, or for a child of `link`."""
        pose = element.find("pose")
        if frame_name := self._get_reference_frame(element, pose):
            return self._compute_frame_pose(frame_name) @ parse_pose(pose)
        return parse_pose(pose) if link is None else self.compute_pose(link) @ parse_pose(pose)

    def compute_model_pose(self, nested: Model) -> Pose:
        """Return model_from_nested. The <pose> of `nested` locates its placement frame."""
        placement_frame = nested.element.get("placement_frame") or "__model__"
        nested_from_placement = nested._compute_frame_pose(placement_frame)
        return self.compute_pose(nested.element) @ np.linalg.inv(nested_from_placement)

    def _get_reference_frame(self, element: Element, pose: Element | None) -> str:
        """Return the name of the frame that `pose` is relative to, or "" for the parent."""
        attributes = {} if pose is None else pose.attrib
        if name := attributes.get("relative_to"):
            return name
        # Up to SDFormat 1.6 the attribute was `frame`. Gazebo 9 ignored it, so it may be invalid.
        if (name := attributes.get("frame")) and self._has_frame(name):
            return name
        if element.tag == "joint":
            return element.findtext("child", "").strip()
        return element.get("attached_to", "")

    def _has_frame(self, name: str) -> bool:
        return name in _OWN_FRAME_NAMES or name in self._frames or bool(self._find_owner(name))

    def _find_owner(self, name: str) -> tuple[Model, str] | None:
        """Return the nested model that contains the frame `name`, and the frame's name there."""
        scope, _, inner_name = name.partition("::")
        if isinstance(owner := self._frames.get(scope), Model) and owner._has_frame(inner_name):
            return owner, inner_name
        return next(
            ((model, name) for model in self._merged_models if model._has_frame(name)), None
        )

    def _compute_frame_pose(self, name: str) -> Pose:
        """Return model_from_frame for a possibly scoped `name`, such as "shelf::top"."""
        if name not in self._model_from_frame:
            self._model_from_frame[name] = None
            self._model_from_frame[name] = self._resolve_frame(name)
        if (model_from_frame := self._model_from_frame[name]) is None:
            raise ValueError(f"the pose of {name!r} is relative to itself")
        return model_from_frame

    def _resolve_frame(self, name: str) -> Pose:
        if isinstance(frame := self._frames.get(name), Model):
            return self.compute_model_pose(frame)
        if frame is not None:
            return self.compute_pose(frame)
        if name in _OWN_FRAME_NAMES:
            return np.eye(4)
        if not (location := self._find_owner(name)):
            raise ValueError(f"the frame {name!r} is missing")
        owner, inner_name = location
        return self.compute_model_pose(owner) @ owner._compute_frame_pose(inner_name)
