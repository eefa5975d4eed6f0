"""Datasets and the trainer."""
