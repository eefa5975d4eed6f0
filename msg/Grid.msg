# The directions of an isovist's cells. Arrays on a grid are row-major: row 0 is the highest, and
# column 0 starts at azimuth +pi. Azimuth decreases to the right, so the center column faces forward.

uint32 rows
uint32 cols
float64 max_range    # [m]
float64[] row_edges  # [rad] rows + 1 descending elevations; empty for uniform rows over the sphere
