"""Evaluation on ideal isovists of scenes and datasets."""
