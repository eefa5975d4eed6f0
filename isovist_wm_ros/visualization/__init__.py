"""Colormaps, plots, animations and HTML reports."""
