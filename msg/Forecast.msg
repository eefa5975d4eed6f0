# The isovists predicted along the robot's path. An estimate, never a safety guarantee.

std_msgs/Header header        # the source scan's stamp, and the odometry frame
Grid grid
geometry_msgs/Pose pose       # the isovist frame at the source scan
geometry_msgs/Pose base_pose  # the robot's base at the source scan
string action                 # source of the path: "plan", "cmd_vel", "recent_motion" or "request"
ForecastStep[] steps
