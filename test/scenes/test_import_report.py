import json
import pickle

import numpy as np
from map_builder import MapBuilder

from isovist_wm_ros.scenes.import_report import ImportReport


def test_report_survives_cropping_pickling_and_json(tmp_path):
    town = MapBuilder(tmp_path)
    town.add_building(0, 0, 10, 10, height=20)
    town.add_building(20, 0, 30, 10)
    town.add_building(40, 0, 50, 10, location="underground")
    cropped = pickle.loads(pickle.dumps(town.load().crop(np.zeros((1, 2)), 5.0)))
    report = ImportReport(**json.loads(json.dumps(cropped.import_report.to_dict())))
    assert report == ImportReport(2, 1, {"underground": 1})
    heights_warning, skipped_warning = report.format_warnings()
    assert heights_warning.startswith("1 of 2 building heights are guessed")
    assert skipped_warning == "skipped geometry: underground (1)"


def test_complete_scene_has_no_warnings(tmp_path):
    town = MapBuilder(tmp_path)
    town.add_building(0, 0, 10, 10, height=20)
    assert town.load().import_report.format_warnings() == []
