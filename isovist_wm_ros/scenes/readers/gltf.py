"""Detection of the glTF features that trimesh ignores without an error."""

import json
from collections import Counter
from pathlib import Path

from isovist_wm_ros.errors import FileFormatError

_DRACO = "KHR_draco_mesh_compression"
_QUANTIZATION = "KHR_mesh_quantization"
_APPEARANCE_KEYWORDS = ("material", "texture", "technique", "light")
_TRIANGLE_FAN_MODE = 6


def check_gltf_features(path: Path, content: bytes, notes: Counter[str]) -> None:
    """Raise FileFormatError if the geometry in `content` needs an unsupported feature.

    Geometry that is omitted while the rest stays correct is counted in `notes`.
    """
    if content.startswith(b"glTF"):  # binary: the JSON chunk follows two headers
        content = content[20 : 20 + int.from_bytes(content[12:16], "little")]
    document = json.loads(content)
    unsupported = {
        extension
        for extension in document.get("extensionsRequired", ())
        if extension != _QUANTIZATION and not any(key in extension for key in _APPEARANCE_KEYWORDS)
    }
    for mesh in document.get("meshes", ()):
        for primitive in mesh["primitives"]:
            index = primitive["attributes"].get("POSITION")
            positions = {} if index is None else document["accessors"][index]
            if _DRACO in primitive.get("extensions", ()) and "bufferView" not in positions:
                unsupported.add(_DRACO)
            if positions.get("normalized"):
                unsupported.add(_QUANTIZATION)
            if "sparse" in positions:
                unsupported.add("sparse accessors")
            notes["skipped: triangle fans"] += primitive.get("mode") == _TRIANGLE_FAN_MODE
    for node in document.get("nodes", ()):
        notes["skipped: GPU instances"] += "EXT_mesh_gpu_instancing" in node.get("extensions", ())
    if unsupported:
        raise FileFormatError(
            f"{path} needs the unsupported glTF feature {', '.join(sorted(unsupported))}. "
            "Export it without mesh compression, such as Draco"
        )
