# A mobile robot of 0.6 m by 0.5 m, among people. Measure the body and the braking of your own.

/**/lidar_isovist:
  ros__parameters:
    self_box: [-0.3, -0.25, 0.0, 0.3, 0.25, 0.6]

/**/predictor:
  ros__parameters:
    horizons: [1.5]
    map.size: 40.0
    map.resolution: 0.1
    map.robot_height: 0.8
    map.step_height: 0.08
    planning.max_speed: 1.5
    planning.robot_radius: 0.4
    planning.deceleration: 1.0
    planning.reaction_time: 0.5
    planning.gain_range: 10.0
