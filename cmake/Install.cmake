# Installs the command, the static library and its header, and the files for find_package(opcast).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/opcast)
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/opcastConfig.cmake.in opcastConfig.cmake
  INSTALL_DESTINATION ${package_directory}
  PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(opcastConfigVersion.cmake COMPATIBILITY SameMinorVersion)

install(TARGETS opcast COMPONENT command)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
install(TARGETS opcast_core)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/opcast TYPE INCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/opcastConfig.cmake
              ${PROJECT_BINARY_DIR}/opcastConfigVersion.cmake
        DESTINATION ${package_directory})
