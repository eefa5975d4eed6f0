"""The nodes' output topics without ROS. A node publishes them, and an export writes them."""
