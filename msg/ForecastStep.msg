# The isovist predicted at one future pose. +inf is no surface within range; there is no NaN.

float64 horizon               # [s] after the forecast's stamp; NaN for a path, which has no timing
geometry_msgs/Pose pose       # the isovist frame
geometry_msgs/Pose base_pose  # the robot's base
float32[] depth               # [m] radial range
float32[] lower               # [m] lower and upper bound a 90% interval for each cell
float32[] upper
