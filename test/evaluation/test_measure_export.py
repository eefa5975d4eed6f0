import json
from dataclasses import replace

import numpy as np
import pyogrio.raw
import pytest
import shapely
from known_answers import build_grid_town

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.evaluation.measures.export import write_measures
from isovist_wm_ros.evaluation.measures.sampling import measure_scene, sample_viewpoints
from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.scenes import load_scene


@pytest.fixture(scope="module")
def courtyard(tmp_path_factory):
    """A building around a courtyard of about 40 m by 40 m, in Paris."""
    center, degrees_per_meter = np.array([2.35, 48.85]), np.array([1 / 73_390, 1 / 111_210])
    outer, inner = (
        shapely.box(*(center - r * degrees_per_meter), *(center + r * degrees_per_meter))
        for r in (30, 20)
    )
    feature = {
        "type": "Feature",
        "properties": {"height": 15},
        "geometry": (outer - inner).__geo_interface__,
    }
    path = tmp_path_factory.mktemp("city") / "yard.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    return load_scene(path)


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".csv"])
def test_exported_layer_has_courtyard_position_and_area(courtyard, tmp_path, suffix):
    viewpoints, path = sample_viewpoints(courtyard, spacing=10), tmp_path / f"yard{suffix}"
    write_measures(path, courtyard, viewpoints, measure_scene(courtyard, viewpoints, Grid()))
    options = (
        {"X_POSSIBLE_NAMES": "longitude", "Y_POSSIBLE_NAMES": "latitude"}
        if suffix == ".csv"
        else {}
    )
    meta, _, points, columns = pyogrio.raw.read(path, **options)
    coordinates = shapely.get_coordinates(shapely.from_wkb(points))
    assert len(coordinates) == 16 and np.allclose(
        coordinates.mean(axis=0), [2.35, 48.85], atol=1e-5, rtol=0
    )
    areas = columns[list(meta["fields"]).index("area")].astype(float)
    np.testing.assert_allclose(areas, 1600, rtol=0.02)


def test_surprise_is_higher_at_junction_than_between_walls():
    viewpoints = np.array([[144.5, 150.0, 1.6, 0.0], [125.0, 150.0, 1.6, 0.0]])
    town = build_grid_town()
    corner, walled = measure_scene(town, viewpoints, Grid(), model="city", worker_count=1)[
        "surprise"
    ]
    assert corner > walled > 0


def test_spacing_over_viewpoint_limit_is_refused():
    with pytest.raises(InputError, match="Raise --spacing"):
        sample_viewpoints(build_grid_town(), spacing=1e-6)


def test_lattice_is_limited_to_box(courtyard):
    eastern_half = replace(courtyard, box=(2.35, -90, 180, 90))
    assert len(sample_viewpoints(eastern_half, spacing=10)) == 8
