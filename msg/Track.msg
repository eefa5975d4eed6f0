# One moving object: an upright box with a velocity.

uint32 id                       # constant while the object is tracked
geometry_msgs/Point position    # [m] the center of the box
geometry_msgs/Vector3 velocity  # [m/s]
geometry_msgs/Vector3 size      # [m] length, width and height
float64 yaw                     # [rad] the direction of the length
float64[36] covariance          # row-major 6x6, of position then velocity
