# The moving objects at one scan.

std_msgs/Header header  # the scan's stamp and the odometry frame
Track[] tracks
