include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/fusewise)
write_basic_package_version_file(fusewise-config-version.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS fusewise EXPORT fusewise)
install(DIRECTORY include/fusewise TYPE INCLUDE)
install(EXPORT fusewise NAMESPACE fusewise:: FILE fusewise-config.cmake
        DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/fusewise-config-version.cmake DESTINATION ${package_folder})
