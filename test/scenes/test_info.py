import json

import numpy as np
import pytest
from map_builder import MapBuilder
from PIL import Image
from typer.testing import CliRunner

from isovist_wm_ros.cli.main import build_app
from isovist_wm_ros.errors import InputError


def run_info(*arguments):
    result = CliRunner().invoke(build_app(), ["info", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.output


def test_info_summarizes_and_plots_a_city(tmp_path):
    town = MapBuilder(tmp_path)
    town.add_building(0, 10, 100, 30, height=20)
    town.add_building(0, -30, 100, -10)
    town.add_building(0, 40, 10, 50, location="underground")
    town.add_way([(0, 0), (100, 0)], highway="primary")
    path = town.save().rename(tmp_path / "[red]$x^$.json")
    output = run_info(path, "--picture", tmp_path / "a.png", "--json", tmp_path / "summary.json")

    assert "heights guessed" in output
    assert path.name in output
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert [summary[key] for key in ("buildings", "heights guessed", "skipped: underground")] == [
        2,
        1,
        1,
    ]
    pixels = np.asarray(Image.open(tmp_path / "a.png").convert("RGB"))
    assert (pixels == (220, 20, 60)).all(axis=-1).sum() > 200  # the walks, in crimson


def test_info_summarizes_a_bag(shared_data):
    assert "/points" in run_info(shared_data / "lidar/livox_mid100_keyframes")


def test_unknown_suffix_error_lists_the_supported_suffixes(tmp_path):
    (tmp_path / "city.dwg").touch()
    with pytest.raises(InputError, match=r"\.geojson"):
        run_info(tmp_path / "city.dwg")


@pytest.mark.parametrize(
    ("command", "option"),
    [("info", "--json"), ("measure", "--out"), ("evaluate", "--json"), ("navigate", "--json")],
)
def test_no_command_overwrites_its_source(command, option, tmp_path):
    path = tmp_path / "town.json"
    path.write_text("{}")
    result = CliRunner().invoke(build_app(), [command, str(path), option, str(path)])
    assert "is a source" in str(result.exception) and path.read_text() == "{}"
