"""Prediction of the robot's poses from its plan, its velocity command or its recent motion."""

from collections import deque
from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
from pydantic import Field

from isovist_wm_ros.errors import PoseError
from isovist_wm_ros.isovist import get_heading
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.planning.paths import PosePath, Velocity, remove_tilt, transform_xy
from isovist_wm_ros.sensing import PoseBuffer
from isovist_wm_ros.sensing.messages import SECOND_NS
from isovist_wm_ros.settings import Settings

VELOCITY_WINDOW_NS = SECOND_NS // 4  # long enough to average out odometry jitter
GOAL_TOLERANCE_M = 0.05
MIN_PROGRESS_M = 0.1  # along a plan, which renews it
MIN_MOVING_SPEED_M_S = 0.02
MAX_COMMAND_ANGLE_RAD = np.radians(120)  # from the plan's direction
MIN_COMMAND_SPEED_M_S = 1e-3  # a command under a 1% speed limit still has a direction
MERGE_DISTANCE_M = 1.0  # within which the robot rejoins its plan, in addition to its offset


class MotionSettings(Settings):
    plan_timeout: float = Field(
        default=10.0, ge=0, le=86400, description="Time without progress that ends a plan [s]"
    )
    plan_tolerance: float = Field(
        default=2.0, ge=0, le=100, description="Distance from a plan beyond which it is ignored [m]"
    )
    plan_speed: float = Field(
        default=0.5, ge=0, le=100, description="Minimum speed assumed along a plan [m/s]"
    )
    cmd_vel_timeout: float = Field(
        default=1.5, ge=0, le=3600, description="Age at which a velocity command expires [s]"
    )


@dataclass
class _Plan:
    path: PosePath
    frame_id: str
    arrival_s: float
    renewal_s: float
    progress_m: float = 0.0
    renewal_progress_m: float | None = None

    def advance(self, progress_m: float, now_s: float) -> None:
        """Record the robot's arc length. Progress renews the plan, which Nav2 may never resend."""
        self.progress_m = progress_m
        if self.renewal_progress_m is None:
            self.renewal_progress_m = progress_m
        elif progress_m >= self.renewal_progress_m + MIN_PROGRESS_M:
            self.renewal_s, self.renewal_progress_m = now_s, progress_m


class MotionPredictor:
    """`now_s` and `arrival_s` are times on the node's clock, since a Twist has no stamp."""

    def __init__(self, settings: MotionSettings, transforms: PoseBuffer) -> None:
        self.settings = settings
        self._transforms = transforms
        self.clear()

    def clear(self) -> None:
        self.plan_warning = ""
        self._plan: _Plan | None = None
        self._command: tuple[Velocity, float] | None = None
        self._trajectory: deque[tuple[int, Pose]] = deque()

    def set_plan(self, path: PosePath | None, frame_id: str, arrival_s: float) -> None:
        self._plan = _Plan(path, frame_id, arrival_s, arrival_s) if path else None

    def set_command(self, velocity: Velocity, arrival_s: float) -> None:
        self._command = (velocity, arrival_s) if np.isfinite(astuple(velocity)).all() else None

    def predict_base_poses(
        self, frame: IsovistFrame, horizons: Sequence[float], now_s: float
    ) -> tuple[str, Pose]:
        """Return the motion's source and (K, 4, 4) `world_from_base`."""
        velocity, command = self._estimate_velocity(frame), self._get_command(now_s)
        latest_command = command
        if not command and self._command and self._plan and velocity.speed < MIN_MOVING_SPEED_M_S:
            # Nav2 does not retract a canceled plan. It sends one last command, to stop.
            latest_command = self._command[0] if self._command[1] > self._plan.arrival_s else None
        is_stopping = latest_command and latest_command.speed < MIN_MOVING_SPEED_M_S
        if (position := self._locate_on_plan(frame, latest_command, now_s)) and not is_stopping:
            path, progress_m, world_from_plan = position
            distances = np.multiply(horizons, self.estimate_path_speed(frame))
            return "plan", sample_path_poses(path, progress_m, distances, world_from_plan, frame)
        poses = [(command or velocity).extrapolate(frame.world_from_base, t) for t in horizons]
        return "cmd_vel" if command else "recent_motion", np.array(poses)

    def predict_path(self, frame: IsovistFrame, distances: np.ndarray, now_s: float) -> np.ndarray:
        """Return the (N, 2) world positions at evenly spaced `distances` from 0, up to any goal.

        It is where the robot would drive, also while it is stopped: along its plan, or else ahead.
        """
        velocity, command = self._estimate_velocity(frame), self._get_command(now_s)
        if command and command.speed < MIN_COMMAND_SPEED_M_S:
            command = None
        if not (position := self._locate_on_plan(frame, command, now_s)):
            if velocity.speed < MIN_MOVING_SPEED_M_S:
                velocity = Velocity(forward=1.0)
            return (command or velocity).trace_path(frame.world_from_base, distances)
        path, progress_m, world_from_plan = position
        plan_xy = transform_xy(path.interpolate_xy(progress_m + distances), world_from_plan)
        offset = frame.world_from_base[:2, 3] - plan_xy[0]
        weights = (1 - distances / (MERGE_DISTANCE_M + np.hypot(*offset))).clip(0)
        merged = PosePath.from_xy(plan_xy + weights[:, None] * offset)
        return merged.interpolate_xy(distances[: max(np.sum(distances <= merged.length), 2)])

    def estimate_path_speed(self, frame: IsovistFrame) -> float:
        """Return the speed in m/s at which the robot is assumed to follow a path."""
        return max(self._estimate_velocity(frame).speed, self.settings.plan_speed)

    def _get_command(self, now_s: float) -> Velocity | None:
        """Return the velocity command, unless it has expired."""
        if self._command and abs(now_s - self._command[1]) <= self.settings.cmd_vel_timeout:
            return self._command[0]
        return None

    def _estimate_velocity(self, frame: IsovistFrame) -> Velocity:
        trajectory = self._trajectory
        while trajectory and trajectory[-1][0] >= frame.stamp_ns:  # an outlier in the future
            trajectory.pop()
        while len(trajectory) > 1 and frame.stamp_ns - trajectory[1][0] >= VELOCITY_WINDOW_NS:
            trajectory.popleft()
        trajectory.append((frame.stamp_ns, frame.world_from_base))
        start_ns, start_pose = trajectory[0]
        if start_ns == frame.stamp_ns:
            return Velocity()
        duration_s = (frame.stamp_ns - start_ns) / SECOND_NS
        return Velocity.from_poses(start_pose, frame.world_from_base, duration_s)

    def _locate_on_plan(
        self, frame: IsovistFrame, command: Velocity | None, now_s: float
    ) -> tuple[PosePath, float, Pose] | None:
        """Return the plan, the robot's arc length and `world_from_plan`; None if none applies."""
        plan, self.plan_warning = self._plan, ""
        if plan is None or abs(now_s - plan.renewal_s) > self.settings.plan_timeout:
            return None
        try:
            world_from_plan = look_up_level_transform(self._transforms, frame, plan.frame_id)
        except PoseError as error:
            self.plan_warning = f"the plan is ignored: {error}"
            return None
        position = np.linalg.solve(world_from_plan, frame.world_from_base[:, 3])
        progress_m, deviation_m = plan.path.project_point(position[:2], plan.progress_m)
        is_finished = progress_m > plan.path.length - GOAL_TOLERANCE_M
        if is_finished or deviation_m > self.settings.plan_tolerance:
            return None
        plan.advance(progress_m, now_s)
        if command:
            start, end = world_from_plan @ plan.path.interpolate_poses(
                [progress_m, progress_m + GOAL_TOLERANCE_M]
            )
            if _is_command_opposed(command, frame.world_from_base, end[:2, 3] - start[:2, 3]):
                return None
        return plan.path, progress_m, world_from_plan


def _is_command_opposed(command: Velocity, world_from_base: Pose, direction_xy: np.ndarray) -> bool:
    """Return whether `command` drives the robot against a direction in the world."""
    command_angle = get_heading(world_from_base) + np.arctan2(command.left, command.forward)
    deviation = command_angle - np.arctan2(direction_xy[1], direction_xy[0])
    return bool(np.cos(deviation) < np.cos(MAX_COMMAND_ANGLE_RAD))


def look_up_level_transform(transforms: PoseBuffer, frame: IsovistFrame, source_id: str) -> Pose:
    """Return the latest `world_from_source`, without tilt. An empty `source_id` is the world.

    The transform to `map` changes in discrete corrections, so its latest value is the best.
    """
    return remove_tilt(transforms.lookup(frame.world_frame_id, source_id or frame.world_frame_id))


def sample_path_poses(
    path: PosePath,
    start_m: float,
    distances: np.ndarray,
    world_from_path: Pose,
    frame: IsovistFrame,
) -> Pose:
    """Return (K, 4, 4) `world_from_base` at `distances` beyond the arc length `start_m`.

    Nav2 plans at z = 0 on any terrain, so the path is shifted to the base's height at `start_m`.
    """
    robot_heading = get_heading(frame.world_from_base) - get_heading(world_from_path)
    path = path.fill_unset_headings(float(robot_heading))
    poses = world_from_path @ path.interpolate_poses([start_m, *(start_m + distances)])
    poses[:, 2, 3] += frame.world_from_base[2, 3] - poses[0, 2, 3]
    return poses[1:]
