"""The time of the planning outputs, and how well the information gain ranks viewpoints."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import spearmanr

from benchmarks.harness import DATA_DIRECTORY, BenchmarkRow, measure_median_ms
from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.mapping import FREE, UNKNOWN, MapSettings, ObservedMap
from isovist_wm_ros.model import Forecaster
from isovist_wm_ros.planning.information_gain import estimate_information_gains
from isovist_wm_ros.planning.local_map import LocalMap
from isovist_wm_ros.planning.paths import PosePath, Velocity
from isovist_wm_ros.recordings import Recording
from isovist_wm_ros.runtime.world_model import WorldModel
from isovist_wm_ros.scenes import load_scene
from isovist_wm_ros.scenes.routes import RouteSampler, find_walkable_streets
from isovist_wm_ros.scenes.scene import EYE_HEIGHT_M, Scene
from isovist_wm_ros.sensing.messages import SECOND_NS

SCENES = {
    "offices": [f"procedural:{seed}:office" for seed in (101, 102, 103)],
    "halls": [f"procedural:{seed}:hall" for seed in (101, 102, 103)],
    "towns": ["procedural:101:grid", "procedural:102:organic", "procedural:103:suburb"],
}
_WALKS_PER_SCENE, _VIEWPOINT_COUNT, _WALK_LENGTH_M = 4, 16, 8.0
_RANGE_M = 20.0


def run() -> Iterator[BenchmarkRow]:
    forecaster = Forecaster.load("lidar", "cpu")
    if (drive := DATA_DIRECTORY / "lidar/vls128_scooters").exists():
        yield from measure_times(WorldModel(forecaster), Recording(drive))
    for name, sources in SCENES.items():
        scores = np.array(
            [row for source in sources for row in rank_viewpoints(forecaster, source)]
        )
        gain, unpredicted, counted = np.nanmean(scores, axis=0)
        for peer, baseline in (("unknown cells in range", counted), ("no prediction", unpredicted)):
            yield BenchmarkRow(f"gain, {name}: rank correlation", gain[0], peer, baseline[0], "")
            yield BenchmarkRow(f"gain, {name}: best area found", gain[1], peer, baseline[1], "")


def measure_times(world_model: WorldModel, recording: Recording) -> Iterator[BenchmarkRow]:
    for _, frame in zip(
        range(15), recording.read_frames(world_model.forecaster.grid), strict=False
    ):
        world_model.observe(frame)
        world_model.update_map()
    arcs = (Velocity(1.0, yaw_rate=rate) for rate in np.linspace(-0.3, 0.3, 64))
    distances = np.linspace(0, 10, 41)
    paths = [
        (PosePath.from_xy(arc.trace_path(frame.world_from_base, distances)), "") for arc in arcs
    ]
    # The calls alternate, so the first use of the local map after each update builds it.
    _, first, repeated, _, speed, forecast = measure_median_ms(
        world_model.update_map,
        lambda: world_model.score_paths(paths),
        lambda: world_model.score_paths(paths),
        world_model.update_map,
        lambda: world_model.recommend_speed(0.0),
        lambda: world_model.forecast_motion([1.0], 0.0),
    )
    yield BenchmarkRow("64 paths of 10 m, first call after a scan", first, "budget", 20, target=1)
    yield BenchmarkRow("64 paths of 10 m, further calls", repeated, "budget", 20, target=1)
    yield BenchmarkRow("recommended speed, with its window", speed, "one forecast", forecast)


def rank_viewpoints(forecaster: Forecaster, source: str) -> Iterator[list[tuple[float, float]]]:
    """Yield the scores of the gain, of the gain without prediction, and of counting, for each walk.

    The scores are the rank correlation with the area that each viewpoint reveals, and the area of
    the first choice over that of the best.
    """
    scene, rng = load_scene(source, plain=True), np.random.default_rng(0)
    sampler = RouteSampler(find_walkable_streets(scene))
    for _ in range(_WALKS_PER_SCENE):
        world_model = WorldModel(forecaster, MapSettings(size=70))
        (route,) = sampler.sample_routes(rng, [_WALK_LENGTH_M])
        walk = PosePath(route, np.zeros(len(route)))
        for index, pose in enumerate(walk.interpolate_poses(np.arange(0, _WALK_LENGTH_M, 2.0))):
            world_model.observe(_simulate_frame(forecaster, scene, pose, index))
            world_model.update_map()
        local_map, base = world_model.get_local_map(), world_model.get_frame().world_from_base
        window, centers = local_map.window, local_map.window.get_cell_centers()
        is_near = np.linalg.norm(centers - base[:2, 3], axis=-1) < 15
        candidates = centers[is_near & (window.occupancy == FREE)]
        candidates = candidates[local_map.obstacle_tree.query(candidates)[0] > 0.5]
        viewpoints = rng.choice(candidates, _VIEWPOINT_COUNT)

        unknown_xy, revealed_counts, unknown_counts = centers[window.occupancy == UNKNOWN], [], []
        for x, y in viewpoints:
            frame = _simulate_frame(forecaster, scene, make_level_pose(x, y, base[2, 3]), 0)
            view_map = ObservedMap(MapSettings(size=2 * _RANGE_M, interpolation_range=_RANGE_M))
            view_map.update(forecaster.grid, frame.depth, frame.world_from_isovist, base[2, 3])
            in_range_xy = unknown_xy[np.hypot(*(unknown_xy - (x, y)).T) < _RANGE_M]
            occupancy = view_map.get_window(frame.world_from_base).get_occupancy(in_range_xy)
            revealed_counts.append(np.sum(occupancy != UNKNOWN))
            unknown_counts.append(len(in_range_xy))
        gains = [
            estimate_information_gains(item, viewpoints[:, None], _RANGE_M)
            for item in (local_map, LocalMap(window, lambda xy: np.zeros(len(xy))))
        ]
        revealed = np.array(revealed_counts)
        yield [
            (spearmanr(estimates, revealed)[0], revealed[np.argmax(estimates)] / revealed.max())
            for estimates in (*gains, unknown_counts)
        ]


def _simulate_frame(
    forecaster: Forecaster, scene: Scene, base: np.ndarray, index: int
) -> IsovistFrame:
    pose = base @ make_level_pose(0, 0, EYE_HEIGHT_M)
    return IsovistFrame(index * SECOND_NS, "odom", pose, base, scene.isovist(forecaster.grid, pose))
