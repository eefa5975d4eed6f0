"""Evaluation protocols with their metrics, baselines and reports."""
