"""One module for each subcommand, named after it.

A module defines `run_command`, whose docstring is the help text, and optionally `CONTEXT_SETTINGS`
for Typer. It imports NumPy, pydantic and torch only inside functions, so that `--help` is fast.
"""
