"""Heightmap images and digital elevation models (DEMs), scaled as Gazebo scales them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import TiffImageFile

from isovist_wm_ros.errors import FileFormatError, InputError

# GeoTIFF tags and keys.
_PIXEL_SCALE_TAG = 33550
_TIE_POINT_TAG = 33922
_GEO_KEYS_TAG = 34735
_NO_DATA_TAG = 42113
_MODEL_TYPE_KEY = 1024
_GEOGRAPHIC_MODEL_TYPE = 2

_MAX_IMPLICIT_NO_DATA = -9999.0  # -9999 and -32768 are conventional
_METERS_PER_DEGREE = 111_195.0  # on a sphere of the Earth's mean radius


def read_heightmap(
    path: Path, size: np.ndarray | None, max_pixel_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (rows, cols) heights and the (2,) horizontal extent, in meters.

    `size` is SDF's <size>, or None if that is absent. In an image, black is at height 0 and the
    brightest pixel at size[2]. A TIFF is a DEM: its lowest point keeps its elevation, its highest
    is size[2] above that, and `size` defaults to its true dimensions.
    """
    try:
        with Image.open(path) as image:
            if image.width * image.height > max_pixel_count:
                raise InputError(f"{path} has more than {max_pixel_count:,} pixels. Downsample it")
            values = np.asarray(image.convert("F"), np.float64)
            tiff_tags = dict(image.tag_v2) if isinstance(image, TiffImageFile) else None
    except (OSError, Image.DecompressionBombError) as error:
        raise FileFormatError(
            f"{path} cannot be read as a heightmap ({error}). "
            "Convert a DEM with: gdal_translate -ot Float32 DEM terrain.tif"
        ) from error
    if tiff_tags is None:
        size = np.ones(3) if size is None else size
        return values * size[2] / (values.max() or 1), size[:2]

    if _NO_DATA_TAG in tiff_tags:
        is_valid = np.isfinite(values) & (values != np.float32(tiff_tags[_NO_DATA_TAG]))
    else:
        is_valid = np.isfinite(values) & (values > _MAX_IMPLICIT_NO_DATA)
    if not is_valid.any():
        raise FileFormatError(f"{path} contains no valid elevation")
    minimum = values[is_valid].min()
    relief = np.where(is_valid, values - minimum, 0.0)
    if size is None:
        return minimum + relief, _get_dem_extent(path, tiff_tags, values.shape)
    return minimum + relief * size[2] / (relief.max() or 1), size[:2]


def _get_dem_extent(path: Path, tiff_tags: Mapping[int, Any], shape: tuple[int, ...]) -> np.ndarray:
    """Return the (2,) east-west and north-south extent of a GeoTIFF, in meters."""
    if _PIXEL_SCALE_TAG not in tiff_tags:
        raise InputError(f"{path} has no pixel size. Add a <size> to its <heightmap>")
    extent = np.multiply(tiff_tags[_PIXEL_SCALE_TAG][:2], shape[::-1])
    geo_keys = tiff_tags.get(_GEO_KEYS_TAG, ())  # rows of key, location, count and value
    model_type = dict(zip(geo_keys[::4], geo_keys[3::4], strict=True)).get(_MODEL_TYPE_KEY)
    if model_type == _GEOGRAPHIC_MODEL_TYPE:
        latitude = tiff_tags[_TIE_POINT_TAG][4] - extent[1] / 2
        extent *= _METERS_PER_DEGREE * np.array([np.cos(np.radians(latitude)), 1])
    return extent
