"""Isovist measures at many viewpoints of a scene."""
