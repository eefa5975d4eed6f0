"""Runs the real nodes on a scene or a bag, subscribes to their output, and scores it."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from subprocess import Popen

import numpy as np
import rclpy
from nav_msgs.msg import OccupancyGrid
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from rich.progress import Progress

from isovist_wm_ros import msg
from isovist_wm_ros.errors import ExecutionError, InputError
from isovist_wm_ros.isovist import (
    Grid,
    compute_relative_pose,
    compute_reprojection_baseline,
    fill_holes,
)
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.model import read_checkpoint_grid
from isovist_wm_ros.nodes import launch_presets, messages
from isovist_wm_ros.nodes.demo.processes import run_nodes
from isovist_wm_ros.nodes.demo.recorder import DemoSample, Recorder
from isovist_wm_ros.nodes.middleware import isolate_ros_graph
from isovist_wm_ros.recordings import Recording, is_recording
from isovist_wm_ros.sensing import ScanSettings
from isovist_wm_ros.visualization.animation import (
    AnimationFrame,
    MapLayer,
    TrackMarker,
    write_animation,
)
from isovist_wm_ros.visualization.report import Table, print_notes

SCENE_DURATION_S = 20.0
STARTUP_TIMEOUT_S = 300.0  # the first run compiles kernels
MIN_SCORED_RANGE_M, MAX_SCORED_RANGE_M = 2.5, 70.0  # of a real scan's returns

GroundTruth = Callable[[DemoSample, Pose], np.ndarray]  # the true depth at `world_from_isovist`


def run_demo(
    source: str,
    output_path: Path,
    duration_s: float | None,
    model: str | None,
    topic: str | None,
    settings: ScanSettings,
) -> None:
    """Print the forecast errors on `source`, and write an animation to `output_path`."""
    get_truth: GroundTruth
    if is_recording(source):
        model = model or launch_presets.LIDAR_MODEL
        preset = launch_presets.make_replay_preset(source, model, topic or "")
        for name in ("bag_player", "lidar_isovist"):
            preset[name] |= settings.model_dump(exclude_defaults=True)
        grid = read_checkpoint_grid(model)
        get_truth = partial(_reproject_target_scan, grid)
        bag = Recording(source, settings, topic)
        source_duration_s, notes = bag.duration_s, bag.notes
        del bag  # frees a decompressed copy before the player makes its own
        duration_s = duration_s if duration_s and duration_s < source_duration_s else None
    else:
        model = model or launch_presets.SCENE_MODEL
        preset, grid = launch_presets.make_sim_preset(source, model), read_checkpoint_grid(model)
        get_truth, notes = _load_scene_truth(grid, source)
        source_duration_s = SCENE_DURATION_S
        duration_s = duration_s or source_duration_s

    print_notes(notes)
    isolate_ros_graph()
    with run_nodes(preset, ["--log-level", "warn"]) as processes:
        recorder = _record_outputs(processes, duration_s, duration_s or source_duration_s)
    if not recorder.samples:
        raise InputError(f"{source} ended before the horizon of the first forecast")

    frames, errors = zip(
        *(_score_forecast(grid, s, get_truth) for s in recorder.samples), strict=True
    )
    horizon = recorder.samples[0].forecast.steps[-1].horizon
    means = {name: np.nanmean([error[name] for error in errors]) for name in errors[0]}
    rows = [(name, mean, mean / max(means["copy last"], 1e-9)) for name, mean in means.items()]
    print(f"{recorder.forecast_count} forecasts received; {len(frames)} of them scored.")
    Table(f"Error {horizon:g} s ahead", ("method", "MAE [m]", "over copy last"), rows).print()
    write_animation(output_path, grid, frames, horizon, notes)
    print(f"Animation: {output_path.resolve()}")


def _record_outputs(
    processes: dict[str, Popen], duration_s: float | None, expected_duration_s: float
) -> Recorder:
    """Record for `duration_s` after the first forecast, or until the bag player exits."""
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    try:
        recorder, executor = Recorder(), SingleThreadedExecutor()
        executor.add_node(recorder)
        with Progress(refresh_per_second=2) as progress:
            task = progress.add_task("Starting the nodes (slow the first time)", total=None)
            start_s = time.monotonic()
            while not recorder.forecast_count and _are_all_running(processes):
                executor.spin_once(timeout_sec=0.2)
                if time.monotonic() - start_s > STARTUP_TIMEOUT_S:
                    raise ExecutionError(
                        f"no forecast within {STARTUP_TIMEOUT_S:g} s: see the nodes' messages above"
                    )
            start_s, elapsed_s = time.monotonic(), 0.0
            while _are_all_running(processes) and elapsed_s < (duration_s or np.inf):
                executor.spin_once(timeout_sec=0.2)
                elapsed_s = time.monotonic() - start_s
                progress.update(
                    task,
                    description=f"{recorder.forecast_count} forecasts",
                    completed=elapsed_s,
                    total=expected_duration_s,
                )
        return recorder
    finally:
        rclpy.try_shutdown()


def _are_all_running(processes: dict[str, Popen]) -> bool:
    """Return whether no process has exited. Raise ExecutionError if one has failed."""
    for name, process in processes.items():
        if process.poll():
            raise ExecutionError(
                f"{name} exited with status {process.returncode}: see its message above"
            )
    return all(process.returncode is None for process in processes.values())


def _load_scene_truth(grid: Grid, source: str) -> tuple[GroundTruth, list[str]]:
    """Return a ray caster for the scene `source`, and the warnings of its import."""
    from isovist_wm_ros.scenes import load_scene  # its libraries are optional for bags

    scene = load_scene(source, plain=True)
    warnings = scene.import_report.format_warnings()
    return lambda _, world_from_isovist: scene.isovist(grid, world_from_isovist), warnings


def _reproject_target_scan(grid: Grid, sample: DemoSample, world_from_isovist: Pose) -> np.ndarray:
    """Return the target's returns at the forecast pose, which the robot never reaches exactly."""
    target = messages.read_isovist(sample.target)
    isovist_from_target = compute_relative_pose(world_from_isovist, target.world_from_isovist)
    depth = grid.from_points(grid.to_points(target.depth), isovist_from_target)
    return np.where((depth >= MIN_SCORED_RANGE_M) & (depth <= MAX_SCORED_RANGE_M), depth, np.nan)


def _score_forecast(
    grid: Grid, sample: DemoSample, get_truth: GroundTruth
) -> tuple[AnimationFrame, dict[str, float]]:
    """Return the sample's animation frame, and each method's mean absolute error in meters."""
    source, step = messages.read_isovist(sample.source), sample.forecast.steps[-1]
    world_from_isovist = messages.read_pose(step.pose)
    forecast, truth = messages.read_cells(step.depth, grid), get_truth(sample, world_from_isovist)
    depths = {
        "model": forecast,
        "reprojection": compute_reprojection_baseline(
            grid, source.depth, source.world_from_isovist, world_from_isovist
        ),
        "copy last": fill_holes(source.depth),
    }
    errors = {
        name: np.abs(depth.clip(max=grid.max_range) - truth.clip(max=grid.max_range))
        for name, depth in depths.items()
    }
    frame = AnimationFrame(
        observed=source.depth,
        forecast=forecast if source.visible is None else np.where(source.visible, forecast, np.nan),
        truth=truth,
        error=errors["model"],
        robot_xy=source.world_from_base[:2, 3],
        occupancy=_read_map_layer(sample.occupancy),
        predicted=_read_map_layer(sample.predicted),
        tracks=[_read_track_marker(track) for track in sample.tracks],
    )
    return frame, {name: float(np.ma.masked_invalid(e).mean()) for name, e in errors.items()}


def _read_track_marker(track: msg.Track) -> TrackMarker:
    position, velocity, size = (
        np.array([vector.x, vector.y]) for vector in (track.position, track.velocity, track.size)
    )
    return TrackMarker(position, velocity, size, track.yaw)


def _read_map_layer(message: OccupancyGrid) -> MapLayer:
    info = message.info
    origin_xy = np.array([info.origin.position.x, info.origin.position.y])
    cells = np.asarray(message.data).reshape(info.height, info.width)
    return MapLayer(origin_xy, info.resolution, cells)
