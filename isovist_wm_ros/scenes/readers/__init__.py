"""Readers of map, mesh and simulator world formats."""
