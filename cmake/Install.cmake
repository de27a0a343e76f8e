include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
include(${CMAKE_CURRENT_LIST_DIR}/Notices.cmake)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/fusewise)
write_basic_package_version_file(fusewise-config-version.cmake COMPATIBILITY SameMajorVersion)

set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(fusewise PRIVATE LINKER:--version-script=${exports})
set_property(TARGET fusewise APPEND PROPERTY LINK_DEPENDS ${exports})

install(TARGETS fusewise EXPORT fusewise)
install(DIRECTORY include/fusewise TYPE INCLUDE)
install(EXPORT fusewise NAMESPACE fusewise:: FILE fusewise-config.cmake
        DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/fusewise-config-version.cmake DESTINATION ${package_folder})
fusewise_install_notices(${CMAKE_INSTALL_DATADIR}/doc/fusewise/licenses Unspecified)

# `cpack` makes an archive of the same files. A project that includes this one has its own.
if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  set(CPACK_SOURCE_IGNORE_FILES /\\.git/ /build/ /dist/)
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
