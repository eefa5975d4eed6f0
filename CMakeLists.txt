cmake_minimum_required(VERSION 3.16)
project(isovist_wm_ros)

option(INTERFACES_ONLY "Build the messages alone, for a checkout that pip installs" OFF)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(nav_msgs REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

file(GLOB interfaces CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" msg/*.msg srv/*.srv)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces}
  DEPENDENCIES geometry_msgs nav_msgs std_msgs)
ament_export_dependencies(rosidl_default_runtime)

if(NOT INTERFACES_ONLY)
  # The generated messages own the Python package and its __init__.py, and before Lyrical
  # ament_python_install_package refuses to share it. So our modules are installed beside them.
  ament_get_python_install_dir(python_dir)
  set(package_dir "${python_dir}/${PROJECT_NAME}")
  file(GLOB modules CONFIGURE_DEPENDS ${PROJECT_NAME}/*)
  list(FILTER modules EXCLUDE REGEX "/(__init__\\.py|__pycache__|msg|srv|[^/]*\\.so)$")
  foreach(module IN LISTS modules)
    if(IS_DIRECTORY "${module}")
      install(DIRECTORY "${module}" DESTINATION "${package_dir}"
        PATTERN "*.pyc" EXCLUDE PATTERN "*.nbi" EXCLUDE PATTERN "*.nbc" EXCLUDE)
    else()
      install(FILES "${module}" DESTINATION "${package_dir}")
    endif()
  endforeach()
  install(DIRECTORY models DESTINATION "${package_dir}")
  install(DIRECTORY msg/ DESTINATION "${package_dir}/definitions")
  install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME})

  foreach(node bag_player lidar_isovist mesh_isovist predictor)
    install(PROGRAMS tools/run_node DESTINATION lib/${PROJECT_NAME} RENAME ${node})
  endforeach()
endif()

ament_package()
