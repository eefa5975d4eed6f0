# Nav2 parameters that use the predictor's outputs. Merge them into your own parameter file, and
# replace /points with the LiDAR's topic. See docs/planning.md.

controller_server:
  ros__parameters:
    speed_limit_topic: /speed_limit

local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom
      rolling_window: true
      width: 8
      height: 8
      track_unknown_space: false  # an unknown cell can mask a lethal one under the footprint
      plugins: [lidar_layer, isovist_layer, inflation_layer]
      lidar_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        observation_sources: lidar
        lidar:
          topic: /points
          data_type: PointCloud2
          marking: true
          clearing: true
          min_obstacle_height: 0.15
          max_obstacle_height: 2.0
          obstacle_max_range: 4.0
          raytrace_max_range: 5.0
          expected_update_rate: 0.5  # seconds
      # Each update clears along the LiDAR's rays and then marks the latest bev/obstacles again, so
      # a drop-off stays and a person leaves no trail.
      isovist_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        combination_method: 1  # maximum
        min_obstacle_height: -1000.0  # heights are z in odom, and the predictor has filtered them
        max_obstacle_height: 1000.0
        observation_sources: obstacles rays
        obstacles:
          topic: /bev/obstacles
          data_type: PointCloud2
          sensor_frame: base_link  # otherwise ranges start at the origin of odom
          marking: true
          clearing: false
          min_obstacle_height: -1000.0
          max_obstacle_height: 1000.0
          obstacle_max_range: 4.0
          expected_update_rate: 0.5  # seconds; stops the controller if the predictor dies
        rays:
          topic: /points
          data_type: PointCloud2
          marking: false
          clearing: true
          min_obstacle_height: -1000.0
          max_obstacle_height: 1000.0
          raytrace_max_range: 5.0
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer

# For driving without a prior map. With one, keep your own global costmap.
global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: odom
      rolling_window: true  # a static layer would resize any other costmap at each update
      width: 80
      height: 80
      resolution: 0.2
      track_unknown_space: false
      trinary_costmap: false  # otherwise every cost under 100 is free
      plugins: [cost_layer, inflation_layer]
      cost_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_topic: /bev/cost
        map_subscribe_transient_local: true
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer

collision_monitor:
  ros__parameters:
    base_frame_id: base_link
    odom_frame_id: odom
    source_timeout: 0.5
    polygons: [footprint_approach]
    footprint_approach:
      type: polygon
      action_type: approach
      footprint_topic: /local_costmap/published_footprint
      time_before_collision: 1.2
    observation_sources: [lidar, forecast]
    lidar:
      type: pointcloud
      topic: /points
      min_height: 0.15
      max_height: 2.0
    forecast:
      type: pointcloud
      topic: /forecast/obstacles
      min_height: -1.0  # in the base frame, which tilts on a slope
      max_height: 2.0
