"""Construction of a city scene from tagged map features."""
