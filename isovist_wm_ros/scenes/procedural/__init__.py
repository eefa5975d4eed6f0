"""Seeded procedural towns and interiors."""
