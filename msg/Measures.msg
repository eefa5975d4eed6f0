# Scalar measures of the shape of one isovist, such as its volume and its fraction of open sky.

std_msgs/Header header  # the isovist's
string[] names
float64[] values        # one for each name, in meters and radians
