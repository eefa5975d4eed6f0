# The result for one candidate path.

Forecast forecast   # has no steps if the request has `views: 0`
# The next two fields come from observed geometry only, never from the forecast.
float32 clearance   # [m] minimum distance to an obstacle in the robot's height band; +inf if none
float32 unobserved  # the fraction of the path's length, 0 to 1, in space not yet observed
# [m] along the path to the first contact of the robot's footprint with an observed obstacle, or with
# a track at its predicted position; +inf if none. The robot starts now, at its current speed.
float32 collision_distance
float32 information_gain  # [m^2] the unobserved area that is expected to come into view
