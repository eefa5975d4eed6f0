"""Conversion between scene coordinates in meters and WGS 84 longitude and latitude."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import shapely
from numpy.typing import ArrayLike
from pyproj import CRS, Proj, Transformer

MAX_RADIUS_M = 50_000.0  # the ray caster's float32 resolution is 4 mm at this distance

_AREA_OF_USE_MARGIN_DEG = 2.0


@dataclass(frozen=True)
class Georeference:
    """A scene's origin in WGS 84. x runs east and y north, in true meters."""

    lon: float
    lat: float

    @classmethod
    def from_median(cls, lonlat: np.ndarray) -> Georeference:
        """Return the origin at the median of (N, 2) `lonlat`, which outliers do not shift."""
        lon, lat = np.nanquantile(lonlat, 0.5, axis=0, method="lower")
        return cls(round(float(lon), 5), round(float(lat), 5))

    def project(self, shapes: ArrayLike) -> np.ndarray:
        """Return WGS 84 `shapes` in scene coordinates, or None for those beyond MAX_RADIUS_M."""
        local_shapes = shapely.transform(np.asarray(shapes, object), self.to_local)
        points, shape_indices = shapely.get_coordinates(local_shapes, return_index=True)
        local_shapes[shape_indices[~(np.abs(points) < MAX_RADIUS_M).all(axis=1)]] = None
        return local_shapes

    def to_local(self, lonlat: ArrayLike) -> np.ndarray:
        """Return the (..., 2) scene coordinates of (..., 2) longitudes and latitudes."""
        lon, lat = np.moveaxis(np.asarray(lonlat, np.float64), -1, 0)
        return np.stack(self._projection(lon, lat), axis=-1)

    def to_lonlat(self, xy: ArrayLike) -> np.ndarray:
        """Return the (..., 2) longitudes and latitudes of (..., 2) scene coordinates."""
        x, y = np.moveaxis(np.asarray(xy, np.float64), -1, 0)
        return np.stack(self._projection(x, y, inverse=True), axis=-1)

    @cached_property
    def _projection(self) -> Proj:
        return Proj(proj="tmerc", lon_0=self.lon, lat_0=self.lat, ellps="WGS84")


def to_wgs84(xy: np.ndarray, crs: str) -> np.ndarray:
    """Return the (N, 2) longitudes and latitudes of `xy`, which is easting first in any `crs`."""
    return np.column_stack(_get_transformer(crs).transform(xy[:, 0], xy[:, 1]))


@lru_cache(maxsize=8)
def _get_transformer(crs: str) -> Transformer:
    return Transformer.from_crs(crs, "EPSG:4326", always_xy=True)


def get_meters_per_height_unit(crs: str) -> float:
    """Return the length of the unit of the vertical axis of `crs`, or else of its last axis."""
    axis = CRS(crs).axis_info[-1]
    return 1.0 if axis.unit_name == "degree" else axis.unit_conversion_factor


def is_northing_first(crs: str) -> bool:
    """Return whether `crs` declares latitude or northing as its first axis."""
    return CRS(crs).axis_info[0].direction == "north"


def is_in_area_of_use(xy: np.ndarray, crs: str) -> bool:
    """Return whether the easting-first (2,) point `xy` is near the region that `crs` is for."""
    ((lon, lat),) = to_wgs84(xy[None], crs)
    area = CRS(crs).area_of_use
    west, south, east, north = area.bounds if area else (-180, -90, 180, 90)
    margin = _AREA_OF_USE_MARGIN_DEG
    width = east - west + (360 if east < west else 0)  # the region may span the antimeridian
    return bool(
        max(south - margin, -90) <= lat <= min(north + margin, 90)
        and (lon - west + margin) % 360 <= width + 2 * margin
    )
