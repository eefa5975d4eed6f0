"""The dataset format, and dataset generation from scenes and recordings."""
