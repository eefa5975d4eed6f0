"""Constants that define what stored weights and latent maps mean.

Checkpoints and maps record them, so changing one needs a new format version with a migration.
"""

HALF_RANGE_M = 15.0  # a range r is normalized to r / (r + HALF_RANGE_M)
LEARNED_CANDIDATE_COUNT = 2  # ranges that the decoder regresses, for surfaces that no frame saw
ATTENTION_HEAD_COUNT = 4
RAY_STEP_COUNT = 32  # samples along each ray through the completed map

MAP_CELL_SIZE_M = 1.5
MAP_TILE_CELLS = 64
MAP_LEVEL_HEIGHT_M = 1.0
MAP_WINDOW_CELLS = 64  # side of the part of the map that the network completes at once
MAP_WRITE_RADIUS_M = 70.0
MAP_FEATURE_COUNT = 8  # learned features in each cell of the latent map and of the completed map
MAP_MAX_WEIGHT = 8.0  # of a cell; at this cap, older observations decay exponentially

# A candidate with a scale above BROAD_SCALE has heavy-tailed errors. Its interval gets at least
# BROAD_SPREAD, even if exact walls have calibrated `Design.spread` to less.
BROAD_SCALE = 0.01
BROAD_SPREAD = 1.5
# `Design.spread` is calibrated on short moves. A long move gets this much per meter, up to a limit.
SPREAD_PER_METER = 0.05
MAX_DISTANCE_SPREAD = 3.0


def get_constants(prefix: str = "") -> dict[str, float]:
    """Return the constants above whose lowercase name starts with `prefix`, by that name."""
    constants = {name.lower(): value for name, value in globals().items() if name.isupper()}
    return {name: value for name, value in constants.items() if name.startswith(prefix)}
