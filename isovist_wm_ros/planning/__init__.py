"""Paths, motion prediction, graph search, and the outputs for a planner or a controller."""
