"""Parsing of SDF's scalar, vector and pose values."""

from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from isovist_wm_ros.isovist.poses import Pose

_MAX_MAGNITUDE = 1e8


def is_true(text: str | None) -> bool:
    return (text or "").strip().lower() in ("true", "1")


def parse_numbers(element: Element, child_path: str, default: tuple[float, ...]) -> np.ndarray:
    """Return the numbers in the child at `child_path`, which must be as many as in `default`."""
    text = element.findtext(child_path, "").strip()
    values = np.array(text.split() or default, np.float64)
    if len(values) != len(default) or not (np.abs(values) < _MAX_MAGNITUDE).all():
        raise ValueError(f"<{element.tag}> needs {len(default)} finite numbers, got {text[:80]!r}")
    return values


def parse_pose(pose: Element | None) -> Pose:
    """Return reference_from_element for a <pose>. A missing or empty one is the identity."""
    matrix = np.eye(4)
    if pose is not None and (pose.text or "").strip():
        if pose.get("rotation_format") == "quat_xyzw":
            values = parse_numbers(pose, ".", (0,) * 7)
            rotation = Rotation.from_quat(values[3:])
        else:
            values = parse_numbers(pose, ".", (0,) * 6)
            rotation = Rotation.from_euler("xyz", values[3:], is_true(pose.get("degrees")))
        matrix[:3, :3], matrix[:3, 3] = rotation.as_matrix(), values[:3]
    return matrix
