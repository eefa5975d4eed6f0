import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely
from matplotlib.figure import Figure
from PIL import Image
from synthetic_recording import SyntheticRecording, write_bag
from typer.testing import CliRunner

from isovist_wm_ros.cli import output_formats
from isovist_wm_ros.cli.main import build_app
from isovist_wm_ros.cli.outputs import OutputFormat, reserve_outputs
from isovist_wm_ros.errors import InputError
from isovist_wm_ros.files import lock_output
from isovist_wm_ros.visualization.report import save_figure

FORMATS = {
    name: value for name, value in vars(output_formats).items() if isinstance(value, OutputFormat)
}
MEASURE = "measure city.geojson --spacing 100"
TRAIN = "train towns --config training.yaml --workers 0"
GUESS_NOTE = "16 of 16 building heights are guessed"
OUTPUT_FORMATS = {
    **dict.fromkeys(["scene.json", "bag.json", "dataset.json"], "INFO_JSON"),
    **dict.fromkeys(["scene.png"], "INFO_IMAGE"),
    **{
        f"measure.{suffix}": "MEASURE_OUTPUT"
        for suffix in ("csv", "geojson", "gpkg", "html", "pdf")
    },
    **dict.fromkeys(["walks.json", "scans.json"], "EVALUATE_JSON"),
    "scans.html": "EVALUATE_REPORT",
    "navigate.json": "NAVIGATE_JSON",
    "navigate.html": "NAVIGATE_REPORT",
    "model": "CHECKPOINT",
    "model.csv": "TRAINING_CURVES",
}


def run_command(command):
    return CliRunner().invoke(build_app(), command.split(), catch_exceptions=False).output


def list_matching_formats(path):
    return [name for name, output_format in FORMATS.items() if output_format.matches(Path(path))]


def write_city(path):
    """Write 4 × 4 building footprints without heights."""
    corners = [(2.3 + 0.0007 * i, 48.8 + 0.0005 * j) for i, j in np.ndindex(4, 4)]
    footprints = [shapely.box(x, y, x + 0.0004, y + 0.0003) for x, y in corners]
    features = [
        {"type": "Feature", "properties": {}, "geometry": footprint.__geo_interface__}
        for footprint in footprints
    ]
    Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": features}, indent=2))


@pytest.fixture(scope="module")
def completed_runs(tmp_path_factory):
    """A directory with inputs and each command's outputs, and the terminal text by command."""
    directory, terminal_text = tmp_path_factory.mktemp("commands"), {}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        write_city("city.geojson")
        write_bag(directory / "bag", SyntheticRecording().generate_messages(3))
        Path("training.yaml").write_text(
            "{steps: 1, batch: 1, round_batches: 1, validation_samples: 1, validations: 1, "
            "model: {widths: [8, 8], plan_widths: [8, 8], token_width: 16}}"
        )
        measure_outputs = [f"--out {name}" for name in OUTPUT_FORMATS if name.startswith("measure")]
        for command in [
            "dataset city.geojson --plain --walks 2 --frames 10 --split train --workers 1 "
            "--out towns",
            "info bag --json bag.json",
            "info towns --json dataset.json",
            "info city.geojson --json scene.json --picture scene.png",
            f"{MEASURE} {' '.join(measure_outputs)}",
            f"{TRAIN} --out model",
            "evaluate bag --horizon 0.1 --json scans.json --report scans.html",
            "evaluate towns --walks 1 --model model --json walks.json",
            "navigate city.geojson --model model --episodes 1 --workers 1 --json navigate.json "
            "--report navigate.html",
        ]:
            terminal_text[command.split()[0]] = run_command(command)
    return directory, terminal_text


@pytest.fixture
def terminal_text(completed_runs, tmp_path, monkeypatch):
    """The terminal text by command, with a copy of their directory as the working directory."""
    shutil.copytree(completed_runs[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return completed_runs[1]


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_each_output_matches_only_its_own_format(terminal_text):
    for name, format_name in OUTPUT_FORMATS.items():
        assert list_matching_formats(name) == [format_name], name
    assert not list(Path().rglob(".partial-*"))


def test_repeated_command_replaces_its_own_output(terminal_text):
    previous_row_count = len(pyogrio.raw.read("measure.gpkg")[2])
    run_command("measure city.geojson --spacing 30 --out measure.gpkg")
    assert len(pyogrio.raw.read("measure.gpkg")[2]) > previous_row_count
    run_command("info bag --json scene.json")
    assert Path("scene.json").read_text() == Path("bag.json").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("info bag --json bag/metadata.yaml", "inside the source"),
        ("info towns --json towns/dataset.json", "inside the source"),
        ("info towns --json symbolic_link", "inside the source"),
        ("info city.geojson --json walks.json", "is not a JSON result"),
        ("info city.geojson --json towns", "not a regular file"),
        ("info city.geojson --picture measure.pdf", "is not an image"),
        ("evaluate towns --model model --json model", "is a source"),
        ("evaluate towns --json new --report new", "two outputs"),
        ("evaluate towns --report navigate.html", "is not an HTML report"),
        ("navigate city.geojson@box=2,48,3,49 --json hard_link", "is a source"),
        ("probe a=city.geojson b=towns --json navigate.json", "is not a JSON result"),
        ("measure procedural:3 --out new.csv --out city.geojson", "is not an unmodified output"),
        ("measure measure.geojson --out measure.geojson", "is a source"),
        (
            "download --box=2,48,2.01,48.01 --server none --out bag.json --overwrite",
            "is not an Open",
        ),
        ("dataset bag --out bag/data", "inside the source"),
        ("dataset towns/shards/city.geojson --out towns --overwrite", "inside the output"),
        (f"{TRAIN} --out measure", "measure.csv exists and is not"),
        (f"{TRAIN} --out scene.png --overwrite", "is not a checkpoint"),
        (f"{TRAIN} --out notes --overwrite", "is not a training state"),
        (f"{TRAIN} --out model --from model --overwrite", "is a source"),
        (f"{TRAIN} --out towns/model", "inside the source"),
    ],
)
def test_command_refuses_output_and_changes_no_file(terminal_text, command, message):
    os.link("city.geojson", "hard_link")
    Path("symbolic_link").symlink_to("towns/dataset.json")
    Path("notes.state").write_text('"isovist-training state"')
    write_city("towns/shards/city.geojson")
    expected_files = read_files()
    with pytest.raises(InputError, match=message):
        run_command(command)
    assert read_files() == expected_files


def test_user_files_match_no_format(terminal_text):
    texts = [
        "site,score\nyard,3\n",
        "x,y,z,volume\n1,2,3,4\n",
        "step,training_loss,validation_loss\n1,2,3\n",
        Path("measure.csv").read_text().replace("\n", ",comment\n"),
        Path("measure.geojson").read_text().replace('"z":', '"comment": "", "z":'),
        json.dumps({"seconds": 1, "frames": 2, "model": {}, "horizons": []}, indent=2),
        json.dumps({"first run": json.loads(Path("scans.json").read_text())}, indent=2),
        "<!DOCTYPE html>\n<title>Forecasts in Paris</title>",
        "isovist-wm demo\nisovist-wm info\nisovist-wm measure",
        "<?xml version='1.0'?>\n<osm version='0.6' generator='JOSM'></osm>",
        "SQLite format 3",
    ]
    for index, text in enumerate(texts):
        Path(f"user_{index}").write_text(text)
    figure = Figure((16, 9))
    figure.subplots().plot([0, 1])
    for suffix in ("png", "pdf", "svg", "jpg"):
        figure.savefig(f"user_figure.{suffix}")
    Image.new("P", (1202, 600)).save("user_animation.gif")
    points = shapely.to_wkb([shapely.Point(0, 0)])
    options = {"layer": "trees", "geometry_type": "Point", "crs": "EPSG:4326"}
    pyogrio.raw.write(shutil.copy("measure.gpkg", "user_project.gpkg"), points, [], [], **options)
    for path in [*Path().glob("user_*"), "city.geojson", "towns/dataset.json"]:
        assert list_matching_formats(path) == [], path


@pytest.mark.parametrize("suffix", ["png", "jpg", "pdf", "svg"])
def test_saved_figure_is_recognized_as_its_commands_output(tmp_path, suffix):
    save_figure(Figure(), path := tmp_path / f"figure.{suffix}", "info")
    assert list_matching_formats(path) == ["INFO_IMAGE"]


def test_tagged_and_version_0_1_animations_are_recognized(tmp_path):
    Image.new("P", (8, 8)).save(tmp_path / "tagged.gif", comment=b"isovist-wm demo")
    Image.new("P", (1208, 444)).save(tmp_path / "untagged.gif", duration=200, loop=0)
    for path in tmp_path.iterdir():
        assert list_matching_formats(path) == ["DEMO_ANIMATION"]


def test_second_run_is_refused_while_first_holds_output(terminal_text):
    with lock_output("new"), ThreadPoolExecutor(1) as executor:
        for command in (f"{TRAIN} --out new", "evaluate towns --json new"):
            with pytest.raises(InputError, match="another run is writing new"):
                executor.submit(run_command, command).result()


def test_reservation_accepts_empty_file_and_removes_abandoned_partial_files(tmp_path):
    path, abandoned = tmp_path / "scores[1].json", tmp_path / ".partial-k3_x9qzw"
    path.touch()
    abandoned.mkdir()
    (abandoned / path.name).write_text("{")
    with reserve_outputs((path, output_formats.EVALUATE_JSON)):
        assert not abandoned.exists()


def test_guessed_heights_are_reported_in_terminal_and_outputs(terminal_text):
    for command, text in terminal_text.items():
        assert GUESS_NOTE in text, command
    for name in (
        "measure.geojson",
        "measure.gpkg",
        "measure.html",
        "walks.json",
        "navigate.json",
        "navigate.html",
    ):
        assert GUESS_NOTE.encode() in Path(name).read_bytes(), name
    assert (np.genfromtxt("measure.csv", delimiter=",", names=True)["guessed_heights"] == 16).all()


def test_evaluate_names_scored_split(terminal_text):
    assert "towns: scored on its train split" in terminal_text["evaluate"]
    assert json.loads(Path("walks.json").read_text())["splits"] == {"towns": "train"}


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "isovist_wm_ros.cli.main", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in modules and not modules & {"numpy", "pydantic", "torch"}
