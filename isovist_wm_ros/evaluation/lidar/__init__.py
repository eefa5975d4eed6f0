"""Evaluation on recorded LiDAR scans."""
