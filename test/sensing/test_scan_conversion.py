import numpy as np
import pytest
from synthetic_recording import cast_room_ranges, make_beam_directions, make_directions, make_pose

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.isovist.scan_conversion import ScanConverter

GRID = Grid.lidar()
LEVEL = np.eye(3)
ELEVATION, AZIMUTH = np.degrees(np.meshgrid(GRID.elevations, GRID.azimuths, indexing="ij"))
UNEVEN_ELEVATIONS_DEG = np.r_[-25, -19, -14, np.arange(-6, 2, 0.5), 3, 8, 15] + 0.04


def simulate_scan(rays, rotation=LEVEL):
    return rays * cast_room_ranges(np.array([0, 0, 1.5]), rays @ rotation.T)[:, None]


def select_sector(rays, azimuths, elevations=(-90, 90)):
    azimuth = np.degrees(np.arctan2(rays[:, 1], rays[:, 0]))
    elevation = np.degrees(np.arcsin(rays[:, 2]))
    is_in_azimuth = (azimuths[0] < azimuth) & (azimuth < azimuths[1])
    return is_in_azimuth & (elevations[0] < elevation) & (elevation < elevations[1])


def select_cells(rays):
    return ~np.isnan(GRID.from_points(rays))


@pytest.mark.parametrize("rotation", [LEVEL, make_pose(roll=0.1, pitch=0.3, yaw=2)[:3, :3]])
@pytest.mark.parametrize(
    "rays",
    [
        make_beam_directions(),
        make_beam_directions(UNEVEN_ELEVATIONS_DEG, 600),
        make_beam_directions(firings=1800),
    ],
)
def test_no_return_is_only_where_a_beam_pointed_and_missed(rays, rotation):
    glass = select_sector(rays, (20, 60), (-4.2, 90))
    points = simulate_scan(rays, rotation)[~glass]
    depth = ScanConverter(GRID).convert(points, rotation)

    hits = GRID.from_points(points @ rotation.T)
    np.testing.assert_allclose(np.where(np.isinf(depth), np.nan, depth), hits, rtol=1e-5)
    missed = select_cells(rays[glass] @ rotation.T)
    assert not (np.isinf(depth) & ~missed).any()
    assert np.isinf(depth[missed]).mean() > 0.85


def test_inverted_sensor_reports_sky_as_no_return():
    flipped, rays = make_pose(roll=np.pi)[:3, :3], make_beam_directions()
    sky = select_sector(rays, (20, 60), (-90, -4))
    depth = ScanConverter(GRID).convert(simulate_scan(rays, flipped)[~sky], flipped)
    assert np.isinf(depth[select_cells(rays[sky] @ flipped.T)]).mean() > 0.9


def test_blind_sectors_stay_unobserved_and_out_of_view():
    rays, converter = make_beam_directions(), ScanConverter(GRID)
    blind = select_sector(rays, (100, 170)) | select_sector(
        rays, (-40, -10), (-90, -6)
    )  # a mast and a hood
    depth = converter.convert(simulate_scan(rays)[~blind], LEVEL)
    assert not np.isinf(depth).any()

    visible = converter.get_visible_mask(LEVEL)
    assert visible[(np.abs(ELEVATION) < 14) & (AZIMUTH > 0) & (AZIMUTH < 99)].all()
    assert not visible[(np.abs(ELEVATION) > 16) | (np.abs(AZIMUTH - 135) < 33)].any()
    assert not visible[(ELEVATION < -6) & (np.abs(AZIMUTH + 25) < 13)].any()


def test_low_beam_with_earlier_returns_reports_no_return():
    rays, converter = make_beam_directions(), ScanConverter(GRID)
    puddle = select_sector(rays, (-40, -10), (-90, -6))
    converter.convert(simulate_scan(rays), LEVEL)
    depth = converter.convert(simulate_scan(rays)[~puddle], LEVEL)
    np.testing.assert_array_equal(np.isinf(depth), select_cells(rays[puddle]))


def test_lost_packets_and_empty_scans_stay_unobserved():
    rays, converter = make_beam_directions(), ScanConverter(GRID)
    converter.convert(simulate_scan(rays), LEVEL)
    assert not np.isinf(
        converter.convert(simulate_scan(rays)[~select_sector(rays, (0, 30))], LEVEL)
    ).any()
    assert np.isnan(converter.convert(np.empty((0, 3)), LEVEL)).all()


def test_masked_directions_stay_unobserved():
    rays = make_beam_directions()
    arm = select_sector(rays, (20, 60), (0, 90))
    depth = ScanConverter(GRID).convert(simulate_scan(rays)[~arm], LEVEL, masked=0.4 * rays[arm])
    assert np.isnan(depth[select_cells(rays[arm])]).all()


def test_scanner_without_rings_reports_no_return_only_in_large_gaps():
    rng, converter = np.random.default_rng(0), ScanConverter(GRID)
    for _ in range(4):
        elevation, azimuth = rng.uniform(-19, 19, (2, 20_000))
        rays = make_directions(elevation, azimuth)[np.hypot(elevation, azimuth) < 19]
        assert not np.isinf(converter.convert(simulate_scan(rays), LEVEL)).any()
    depth = converter.convert(simulate_scan(rays)[~select_sector(rays, (-7, 7), (-7, 7))], LEVEL)
    assert np.isinf(depth[(np.abs(ELEVATION) < 4) & (np.abs(AZIMUTH) < 4)]).mean() > 0.5
    assert not np.isinf(depth[(np.abs(ELEVATION) > 7) | (np.abs(AZIMUTH) > 7)]).any()
    assert not converter.get_visible_mask(LEVEL)[np.hypot(ELEVATION, AZIMUTH) > 19.5].any()


def test_sparse_random_points_are_not_classified_as_rings():
    rng = np.random.default_rng(1)
    for count in (10, 300, 3000, 20_000):
        rays = make_directions(rng.uniform(-7, 52, count), rng.uniform(-180, 180, count))
        assert (
            np.isinf(ScanConverter(GRID).convert(simulate_scan(rays), LEVEL)).sum() <= count / 100
        )


def test_every_real_sensor_keeps_its_hits_and_its_field_of_view(shared_data):
    paths = sorted((shared_data / "lidar/vendor/nebula").glob("hesai_*.pcd"))
    assert len(paths) == 9
    for path in paths:
        header, body = path.read_bytes().split(b"DATA binary\n", 1)
        points = np.frombuffer(body, "<f4", 3 * int(header.split()[-1])).reshape(-1, 3)
        depth, hits = ScanConverter(GRID).convert(points, LEVEL), GRID.from_points(points)
        np.testing.assert_array_equal(depth[~np.isnan(hits)], hits[~np.isnan(hits)])
        assert np.isinf(depth).any()
        assert np.isnan(depth[np.isnan(hits).all(axis=1)]).mean() > 0.99, path.name
