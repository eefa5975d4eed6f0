"""A recording's results as files for other tools: an MCAP bag, a map_server pair, a point cloud."""

TAG = "isovist-wm export"  # in the header of every file, so that a later export may replace it
