"""Download of buildings and streets from an Overpass server, with sequential, cached requests."""

import hashlib
import logging
import math
import os
import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import requests

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.files import write_atomically
from isovist_wm_ros.scenes.readers import osm
from isovist_wm_ros.scenes.readers.parsing import (
    MAX_TEXT_BYTES,
    convert_format_errors,
    read_json_sequence,
)
from isovist_wm_ros.scenes.scene import Box

MAX_AREA_KM2 = 500.0
USER_AGENT = "isovist_wm_ros (isovist-wm download; 3D isovists for robotics and urban analysis)"

_QUERY_TIMEOUT_S = 180
_RETRY_DELAYS_S = (30, 60, 120)  # the server operators require at least 30 s
_MAX_RETRY_DELAY_S = 600
_BUSY_STATUS_CODES = (429, 502, 503, 504)
# Regions are often abbreviated, as in "UK", "NY" or "USA".
_REGION_NAME_KEYS = ("name", "name:en", "short_name", "ISO3166-1", "ISO3166-1:alpha3")
_REGION_SET_NAMES = "abcdefgh"  # Overpass QL set variables

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Overpass:
    url: str
    refresh: bool = False  # ignore cached replies

    def locate(self, place: str) -> Box:
        """Return the bounding box of a named boundary.

        "Soho, London, UK" is a boundary named Soho that lies within both London and the UK.
        """
        names = [_quote_string(part) for part in place.split(",") if part.strip()]
        if not 1 <= len(names) <= 1 + len(_REGION_SET_NAMES):
            raise InputError(
                f"place must be a name and up to {len(_REGION_SET_NAMES)} regions, got {place!r}"
            )
        name, *regions = names
        scope = within = ""
        for set_name, region in zip(_REGION_SET_NAMES, regions, strict=False):
            areas = "".join(f'area["{key}"={region}];' for key in _REGION_NAME_KEYS)
            scope += f"({areas})->.{set_name};"
            within += f"(area.{set_name})"
        matches = "".join(
            f'rel{tag_filter}["{key}"={name}]{within};'
            for key in ("name", "name:en")
            for tag_filter in ('["boundary"="administrative"]', '["place"]')
        )
        query = f"[out:json][timeout:{_QUERY_TIMEOUT_S}];{scope}({matches});out tags bb;"
        places = _read_places(self._fetch_reply(query, ".json", _read_places))
        if len(places) == 1:
            return next(iter(places))
        if not places:
            raise InputError(
                f"OpenStreetMap has no boundary called {place!r}. "
                f"Name fewer regions, or give a --box"
            )
        choices = [
            f"  --box={','.join(map(str, box))}  ({description})"
            for box, description in places.items()
        ]
        raise InputError(
            f"{len(places)} places are called {place!r}. Add a region after a comma, or choose:\n"
            + "\n".join(choices[:20])
        )

    def download(self, box: Box, output_path: Path) -> None:
        """Write the box's buildings and streets to a .json or .osm file."""
        west, south, east, north = box
        area = 111.32**2 * (north - south) * (east - west) * math.cos(math.radians(south))
        if area > MAX_AREA_KM2:
            raise InputError(
                f"the box covers {area:,.0f} km², and the limit is {MAX_AREA_KM2:.0f}. "
                "Choose a smaller box, or load a .osm.pbf extract, which spares the public servers"
            )
        suffix = output_path.suffix.lower()
        query = (
            f"[out:{'json' if suffix == '.json' else 'xml'}][timeout:{_QUERY_TIMEOUT_S}]"
            f"[bbox:{south:.7f},{west:.7f},{north:.7f},{east:.7f}];"
            '(wr["building"];wr["building:part"];way["highway"];);out geom;'
        )
        reply = self._fetch_reply(query, suffix, _require_buildings)
        with write_atomically(output_path) as temporary_path:
            shutil.copyfile(reply, temporary_path)

    def _fetch_reply(self, query: str, suffix: str, validate: Callable[[Path], object]) -> Path:
        """Return the path of the cached reply.

        A reply is cached only if `validate` accepts it, because failures also have HTTP status 200.
        """
        cache_directory = (
            Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "isovist_wm_ros"
        )
        key = hashlib.sha256(f"{self.url}\n{query}".encode()).hexdigest()[:32]
        cache_path = cache_directory / "overpass" / f"{key}{suffix}"
        if self.refresh or not cache_path.is_file():
            with write_atomically(cache_path) as temporary_path:
                try:
                    self._save_reply(query, temporary_path)
                    validate(temporary_path)
                except requests.RequestException as error:
                    raise InputError(
                        f"no complete reply from {self.url} ({error}). "
                        "Try again, name another --server, or load a .osm.pbf extract"
                    ) from error
                except InputError as error:
                    message = str(error).replace(str(temporary_path), f"the reply from {self.url}")
                    raise InputError(message) from error
        return cache_path

    def _save_reply(self, query: str, path: Path) -> None:
        with self._post_query(query) as reply, path.open("wb") as file:
            for chunk in reply.iter_content(1 << 20):
                file.write(chunk)
                if file.tell() > MAX_TEXT_BYTES:
                    raise InputError(f"{path} is too large to load. Choose a smaller box")

    def _post_query(self, query: str) -> requests.Response:
        for delay_s in (*_RETRY_DELAYS_S, math.inf):
            reply = requests.post(
                self.url,
                data={"data": query},
                headers={"User-Agent": USER_AGENT},
                timeout=(20, _QUERY_TIMEOUT_S + 60),
                stream=True,
            )
            if reply.status_code == 200:
                return reply
            retry_after = reply.headers.get("Retry-After", "")
            delay_s = max(delay_s, int(retry_after) if retry_after.isdecimal() else 0)
            if reply.status_code not in _BUSY_STATUS_CODES or delay_s > _MAX_RETRY_DELAY_S:
                break
            reply.close()
            _log.warning("The server is busy (HTTP %d). Waiting %d s.", reply.status_code, delay_s)
            time.sleep(delay_s)
        explanation = " ".join(re.sub(r"<[^<>]*>", " ", reply.text[:4000]).split())[-300:]
        raise InputError(
            f"{self.url} returned HTTP {reply.status_code} ({explanation}). "
            "Try later, choose a smaller box or name another --server"
        )


def _quote_string(text: str) -> str:
    """Return `text` as an Overpass QL string literal."""
    escaped = re.sub(r'["\\]', r"\\\g<0>", " ".join(text.split()))
    return f'"{escaped}"'


def _read_places(path: Path) -> dict[Box, str]:
    """Return a description for each distinct bounding box in the reply at `path`."""
    document = read_json_sequence(path)[0]
    with convert_format_errors(path, "Overpass JSON"):
        osm.require_complete_reply(path, document)
        places = {}
        for element in document["elements"]:
            west, south, east, north = (
                float(element["bounds"][key]) for key in ("minlon", "minlat", "maxlon", "maxlat")
            )
            description = element["tags"].get("wikipedia", f"relation {element['id']}")
            places[west, south, east, north] = description
        return places


def _require_buildings(path: Path) -> None:
    is_json = path.suffix == ".json"
    if not (
        osm.read_overpass(path, read_json_sequence(path)[0]) if is_json else osm.read_xml(path)
    ).buildings:
        raise InputError(
            "the box contains no buildings. It is WEST,SOUTH,EAST,NORTH: longitude first"
        )
