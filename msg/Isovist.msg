# The distance to the nearest surface in every direction from one position.

std_msgs/Header header        # the scan's stamp and the odometry frame
Grid grid
geometry_msgs/Pose pose       # the isovist frame: at the sensor, level, with the robot's heading
geometry_msgs/Pose base_pose  # the robot's base
uint32 epoch                  # low 16 bits: count of time or odometry jumps; high 16: random per run
float32[] depth               # [m] radial range; +inf: no surface within range; NaN: not observed
uint8[] visible               # 1 inside the field of view; empty if that covers every direction

# With several LiDARs, depth is their fusion, and these are the scans that were measured.
geometry_msgs/Pose[] view_poses  # the level frame at each sensor with a new scan; empty for one LiDAR
float32[] view_depths            # [m] one depth image for each of view_poses, concatenated
