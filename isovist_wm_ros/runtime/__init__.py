"""The predictor without ROS, which the node, the demo and replay evaluation all drive."""
