"""`download` against a loopback server that replies as the Overpass documentation specifies."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs

import pytest
from map_builder import MapBuilder, get_roof_height
from typer.testing import CliRunner

from isovist_wm_ros.cli.main import build_app
from isovist_wm_ros.errors import InputError
from isovist_wm_ros.scenes import load_scene
from isovist_wm_ros.scenes.readers import overpass

BOX = "--box=2.34,48.84,2.36,48.86"
TIMEOUT_REMARK = 'runtime error: Query timed out in "query" at line 1 after 181 seconds.'


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.server.queries.append(form["data"][0])
        status, body, headers = self.server.replies.pop(0)
        self.send_response(status if "isovist_wm_ros" in self.headers["User-Agent"] else 406)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.queries, server.replies, server.delays = [], [], []
        monkeypatch.setenv("OVERPASS_URL", f"http://127.0.0.1:{server.server_port}/api/interpreter")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setattr(overpass, "time", SimpleNamespace(sleep=server.delays.append))
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def town(tmp_path):
    town = MapBuilder(tmp_path)
    town.add_building(0, 0, 10, 10, height=14)
    return town


def make_reply(body, **headers):
    return 200, body if isinstance(body, bytes) else json.dumps(body).encode(), headers


def make_boundary_reply(*west_longitudes):
    corners = [
        {"minlon": w, "minlat": 48.8, "maxlon": w + 0.125, "maxlat": 48.9} for w in west_longitudes
    ]
    return make_reply({"elements": [{"id": 1, "bounds": bounds, "tags": {}} for bounds in corners]})


def run_download(*arguments):
    CliRunner().invoke(build_app(), ["download", *arguments], catch_exceptions=False)


@pytest.mark.parametrize(("suffix", "encoding"), [(".json", "json"), (".osm", "xml")])
def test_box_is_fetched_once_and_loads(server, town, suffix, encoding):
    server.replies = [make_reply(town.save(suffix).read_bytes())] * 2
    run_download(BOX, f"--out=a{suffix}")
    run_download(BOX, f"--out=b{suffix}")
    (query,) = server.queries
    assert f"[out:{encoding}]" in query
    assert "[bbox:48.8400000,2.3400000,48.8600000,2.3600000]" in query
    assert get_roof_height(load_scene(f"b{suffix}"), 5, 5) == pytest.approx(14, abs=1e-3)
    run_download(BOX, f"--out=b{suffix}", "--refresh", "--overwrite")
    assert len(server.queries) == 2


def test_place_name_is_escaped_and_resolves_to_its_box(server, town):
    server.replies = [make_boundary_reply(2.25, 2.25), make_reply(town.save().read_bytes())]
    run_download('Île "X\\"];out;\n, Paris', "--out=a.json")
    assert r'["name"="Île \"X\\\"];out;"](area.a)' in server.queries[0]
    assert 'area["name"="Paris"]' in server.queries[0]
    assert "[bbox:48.8000000,2.2500000,48.9000000,2.3750000]" in server.queries[1]


@pytest.mark.parametrize(
    ("west_longitudes", "message"), [((), "no boundary"), ((2, -95), "--box=-95.0,48")]
)
def test_unknown_or_ambiguous_place_is_refused(server, west_longitudes, message):
    server.replies = [make_boundary_reply(*west_longitudes)]
    with pytest.raises(InputError, match=message):
        run_download("Paris")


def test_busy_server_is_retried_with_backoff(server, town):
    busy = [(429, b"", {}), (504, b"", {}), (429, b"", {"Retry-After": "200"})]
    server.replies = [*busy, make_reply(town.save().read_bytes())]
    run_download(BOX)
    assert server.delays == [30, 60, 200]
    assert load_scene("city.json").notes["buildings"] == 1


@pytest.mark.parametrize(
    ("replies", "output_name", "message"),
    [
        ([(429, b"", {})] * 4, "a.json", "HTTP 429"),
        ([(400, b"<p><strong>Error</strong>: line 1: parse</p>", {})], "a.json", "line 1: parse"),
        ([make_reply({"elements": [], "remark": TIMEOUT_REMARK})], "a.json", "timed out"),
        (
            [make_reply(f"<osm><remark> {TIMEOUT_REMARK} </remark></osm>".encode())],
            "a.osm",
            "timed out",
        ),
        ([make_reply({"elements": []})], "a.json", "longitude first"),
        ([make_reply(b"<html>Sign in</html>")], "a.json", "reply from .* not valid JSON"),
        ([make_reply(b'{"elements": [', **{"Content-Length": 999})], "a.json", "no complete reply"),
    ],
)
def test_failure_is_reported_and_not_cached(server, tmp_path, replies, output_name, message):
    server.replies = list(replies)
    with pytest.raises(InputError, match=message):
        run_download(BOX, f"--out={output_name}")
    assert len(server.queries) == len(replies)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--box=2,48,3,49"], "the limit is 500"),
        (["--box=3,48,2,49"], "WEST,SOUTH"),
        ([BOX, "--out=map.json"], "--overwrite"),
        ([BOX, "--out=a.osm.pbf"], "must end in"),
        ([], "name a place"),
    ],
)
def test_invalid_request_is_not_sent(server, town, arguments, message):
    town.save()
    with pytest.raises(InputError, match=message):
        run_download(*arguments)
    assert not server.queries


def test_each_region_after_a_comma_constrains_the_place(server, town):
    server.replies = [make_boundary_reply(2.25), make_reply(town.save().read_bytes())]
    run_download("Soho, London, UK,", "--out=a.json")
    london, uk, matches = re.split(r"->\.\w;", server.queries[0])
    assert 'area["name"="London"]' in london
    assert 'area["short_name"="UK"]' in uk
    assert matches.count("rel[") == matches.count('="Soho"](area.a)(area.b);') == 4
