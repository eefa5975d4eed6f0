"""Simulated LiDARs, platform motion, clutter and traffic."""
