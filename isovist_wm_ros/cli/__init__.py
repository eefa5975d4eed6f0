"""The `isovist-wm` command."""
