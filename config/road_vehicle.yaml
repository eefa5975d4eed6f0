# A shuttle of 4.4 m by 1.8 m with base_link at its center. Measure the body and the braking of
# your own.

/**/lidar_isovist:
  ros__parameters:
    self_box: [-2.3, -1.0, 0.0, 2.3, 1.0, 2.1]

/**/predictor:
  ros__parameters:
    horizons: [1.0, 3.0]
    map.size: 120.0
    map.resolution: 0.3
    map.robot_height: 2.4
    map.interpolation_range: 30.0
    planning.max_speed: 8.0
    planning.creep_speed: 1.5
    planning.robot_radius: 1.1  # the footprint is a circle: this is half the width, with a margin
    planning.front_overhang: 1.2
    planning.deceleration: 3.0
    planning.reaction_time: 0.6
    planning.gain_range: 50.0
