"""The mesh_isovist node: ideal isovists ray-cast in a scene, on a generated or a robot's path."""

import time

import numpy as np
from geometry_msgs.msg import TransformStamped
from nav_msgs.msg import Odometry, Path
from pydantic import Field, model_validator
from tf2_msgs.msg import TFMessage

from isovist_wm_ros.errors import PoseError, SettingsError
from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.isovist.frames import IsovistFrame
from isovist_wm_ros.isovist.poses import Pose
from isovist_wm_ros.model import read_checkpoint_grid
from isovist_wm_ros.nodes import messages
from isovist_wm_ros.nodes.base import ODOMETRY_QOS, TF_QOS, StreamNode
from isovist_wm_ros.nodes.launch_presets import DEMO_SCENE, SCENE_MODEL
from isovist_wm_ros.nodes.parameters import declare_parameters
from isovist_wm_ros.planning.paths import PosePath, remove_tilt
from isovist_wm_ros.runtime.outputs.isovists import IsovistOutputs
from isovist_wm_ros.scenes import Scene, load_scene
from isovist_wm_ros.scenes.routes import RouteSampler, find_walkable_streets
from isovist_wm_ros.scenes.scene import EYE_HEIGHT_M
from isovist_wm_ros.sensing import PoseBuffer
from isovist_wm_ros.sensing.messages import (
    SECOND_NS,
    normalize_frame_id,
    to_nanoseconds,
    to_pose_vector,
)
from isovist_wm_ros.settings import Settings

WALK_LENGTH_M = 1000.0  # before the walk reverses
PLAN_DURATION_S = 6.0


class MeshSettings(Settings):
    scene: str = Field(
        default=DEMO_SCENE, description="A city, mesh or world file, or procedural:SEED"
    )
    plain: bool = Field(
        default=True, description="Use only a city's buildings, as in the city model's training"
    )
    model: str = Field(
        default=SCENE_MODEL, description="Checkpoint that defines the grid: city, lidar or a path"
    )
    follow: bool = Field(
        default=False, description="Take the base's pose from TF or odom instead of walking"
    )
    pose: tuple[float, ...] = Field(
        default=(), description="A fixed pose instead of a walk: x y z heading [m, rad]"
    )
    seed: int = Field(default=0, ge=0, le=2**31, description="Random seed of the walk")
    speed: float = Field(default=5.0, ge=0.01, le=50, description="Walking speed [m/s]")
    rate: float = Field(default=10.0, ge=0.01, le=1000, description="Maximum isovist rate [Hz]")
    sensor_height: float = Field(
        default=EYE_HEIGHT_M, ge=0, le=1000, description="Height of the sensor above the base [m]"
    )
    odom_frame: str = Field(default="odom", description="Frame of the scene's coordinates")
    base_frame: str = Field(default="base_link", description="The robot's frame, x forward")

    @model_validator(mode="after")
    def _check_pose(self) -> "MeshSettings":
        if self.pose and (self.follow or len(self.pose) != 4):
            raise SettingsError(
                f"pose must be x y z heading, with follow false; got {list(self.pose)}"
            )
        return self


class MeshIsovist(StreamNode):
    def __init__(self) -> None:
        super().__init__("mesh_isovist", ["odom"])
        self.settings = declare_parameters(self, MeshSettings)
        self.grid = read_checkpoint_grid(self.settings.model)
        self.scene = load_scene(self.settings.scene, plain=self.settings.plain)
        self.scene.isovist(self.grid, np.eye(4))  # builds the ray caster
        self._outputs = IsovistOutputs(self, self.grid)
        self._pose_source = (RobotPoseSource if self.settings.follow else WalkPoseSource)(self)
        self._is_scan_due = False
        self.create_timer(1 / self.settings.rate, self._on_timer)
        self.get_logger().info(f"ready: {self.scene} on {self.grid}")

    def step(self) -> bool:
        if self._is_scan_due:
            self._is_scan_due = False
            if stamped_pose := self._pose_source.poll_pose():
                self._publish_isovist(*stamped_pose)
        return False

    def _on_timer(self) -> None:
        self._is_scan_due = True
        self.worker.wake()

    def _publish_isovist(self, stamp_ns: int, world_from_base: Pose) -> None:
        start_s = time.perf_counter()
        base_from_sensor = make_level_pose(0, 0, self.settings.sensor_height)
        world_from_isovist = remove_tilt(world_from_base @ base_from_sensor)
        depth = self.scene.isovist(self.grid, world_from_isovist)
        self._outputs.publish(
            IsovistFrame(
                stamp_ns, self.settings.odom_frame, world_from_isovist, world_from_base, depth
            )
        )
        self.monitor.record_output(time.perf_counter() - start_s)


class WalkPoseSource:
    """Walks a route forward and back, and publishes TF and a plan as a robot would."""

    def __init__(self, node: MeshIsovist) -> None:
        self._node, self._settings = node, node.settings
        self._path = _build_walk(node.scene, node.settings)
        self._tf_publisher = node.advertise(TFMessage, "/tf", TF_QOS)
        self._plan_publisher = node.advertise(Path, "plan")
        self._start_ns: int | None = None
        self._plan_stamp_ns = 0

    def poll_pose(self) -> tuple[int, Pose]:
        """Return the current time in ns and `world_from_base`."""
        stamp_ns = self._node.get_clock().now().nanoseconds
        self._node.monitor.record_input(stamp_ns / SECOND_NS)
        self._start_ns = self._start_ns or stamp_ns
        lap_length = max(self._path.length, 1e-9)
        arc_length = self._settings.speed * (stamp_ns - self._start_ns) / SECOND_NS % lap_length
        header = messages.make_header(stamp_ns, self._settings.odom_frame)
        world_from_base = self._path.interpolate_pose(arc_length)
        transform = messages.make_transform(header, self._settings.base_frame, world_from_base)
        self._tf_publisher.publish(TFMessage(transforms=[transform]))
        if self._path.length and abs(stamp_ns - self._plan_stamp_ns) >= SECOND_NS:
            distances = self._settings.speed * np.linspace(0, PLAN_DURATION_S, 61)
            poses = self._path.interpolate_poses((arc_length + distances) % lap_length)
            self._plan_publisher.publish(messages.make_path(header, poses))
            self._plan_stamp_ns = stamp_ns
        return stamp_ns, world_from_base


class RobotPoseSource:
    """Follows the base's pose on TF or `odom`."""

    def __init__(self, node: MeshIsovist) -> None:
        self._node, self._settings = node, node.settings
        self._transforms = PoseBuffer()
        self._latest_stamp_ns: int | None = None
        self._polled_stamp_ns: int | None = None
        node.subscribe_tf(self._on_tf)
        node.subscribe(Odometry, "odom", self._on_odometry, ODOMETRY_QOS)

    def poll_pose(self) -> tuple[int, Pose] | None:
        """Return the latest stamp in ns and `world_from_base`, or None if they are not new."""
        stamp_ns, monitor, settings = self._latest_stamp_ns, self._node.monitor, self._settings
        if stamp_ns is None or stamp_ns == self._polled_stamp_ns:
            return None
        self._polled_stamp_ns = stamp_ns
        monitor.record_input(self._node.get_time())
        try:
            world_from_base = self._transforms.lookup(settings.odom_frame, settings.base_frame)
        except PoseError as error:
            monitor.error = f"{error}. Check 'odom_frame' and 'base_frame'"
            return None
        monitor.error = ""
        return stamp_ns, world_from_base

    def _on_tf(self, message: TFMessage, is_static: bool) -> None:
        if is_static:
            self._transforms.add_tf(message, is_static)
            return
        for item in message.transforms:
            self._add_pose(
                item, to_pose_vector(item.transform.translation, item.transform.rotation)
            )

    def _on_odometry(self, message: Odometry, _arrival_s: float) -> None:
        pose = message.pose.pose
        self._add_pose(message, to_pose_vector(pose.position, pose.orientation))

    def _add_pose(self, message: Odometry | TransformStamped, vector: tuple[float, ...]) -> None:
        transforms, rejected_count = self._transforms, self._transforms.rejected_count
        stamp_ns = to_nanoseconds(message.header.stamp)
        child_id = normalize_frame_id(message.child_frame_id)
        transforms.add(message.header.frame_id, child_id, vector, stamp_ns)
        ancestor_ids = transforms.list_ancestors(self._settings.base_frame)
        moving_id = next(filter(transforms.is_dynamic, ancestor_ids), None)
        if child_id == moving_id and transforms.rejected_count == rejected_count:
            self._latest_stamp_ns = stamp_ns


def _build_walk(scene: Scene, settings: MeshSettings) -> PosePath:
    if settings.pose:
        return PosePath(np.array([settings.pose[:3]]), np.array(settings.pose[3:]))
    sampler = RouteSampler(find_walkable_streets(scene), scene.name)
    (route,) = sampler.sample_routes(np.random.default_rng(settings.seed), [WALK_LENGTH_M])
    round_trip = np.vstack([route, route[-2::-1]])
    path = PosePath(round_trip, np.zeros(len(round_trip)))
    return path.fill_unset_headings(robot_heading=np.pi)  # so that no part counts as reversing
