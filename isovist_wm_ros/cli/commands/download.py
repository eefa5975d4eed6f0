"""`isovist-wm download`: OpenStreetMap extracts from an Overpass server."""

import re
from pathlib import Path
from typing import Annotated

import typer

from isovist_wm_ros.cli import output_formats
from isovist_wm_ros.cli.outputs import reserve_outputs
from isovist_wm_ros.errors import InputError
from isovist_wm_ros.files import expand_user_path


def run_command(
    place: Annotated[
        str | None, typer.Argument(help='A named boundary, such as "Soho, London".')
    ] = None,
    box: Annotated[str | None, typer.Option(help="WEST,SOUTH,EAST,NORTH in degrees.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="A .json or .osm file. [default: PLACE.json]")
    ] = None,
    server: Annotated[
        str, typer.Option(envvar="OVERPASS_URL", help="The URL of an Overpass interpreter.")
    ] = "https://overpass-api.de/api/interpreter",
    refresh: Annotated[bool, typer.Option("--refresh", help="Ignore the cache.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier download.")
    ] = False,
) -> None:
    """Fetch a city's buildings and streets from OpenStreetMap, by place name or box."""
    from isovist_wm_ros.scenes.features import OSM_ATTRIBUTION
    from isovist_wm_ros.scenes.loading import parse_box
    from isovist_wm_ros.scenes.readers.overpass import Overpass

    if bool(place) == bool(box):
        raise InputError("name a place or give a --box, and not both")
    out = expand_user_path(out or re.sub(r"\W+", "_", place or "city").lower() + ".json")
    if out.suffix.lower() not in (".json", ".osm"):
        raise InputError(f"Overpass sends JSON or XML, so {out} must end in .json or .osm")
    with reserve_outputs((out, output_formats.OVERPASS_REPLY)):
        if out.exists() and not overwrite:
            raise InputError(f"{out} exists. Choose another --out, or add --overwrite")
        overpass = Overpass(server, refresh)
        overpass.download(overpass.locate(place) if place else parse_box(box or ""), out)
    typer.echo(f"Wrote {out}. {OSM_ATTRIBUTION}")
