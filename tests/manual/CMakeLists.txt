# The C++ examples of the README and docs/, as one program.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
add_custom_command(OUTPUT examples.cpp
  COMMAND ${CMAKE_COMMAND} "-DPAGES=${pages}" -DOUTPUT=examples.cpp
          -P ${CMAKE_CURRENT_SOURCE_DIR}/Extract.cmake
  DEPENDS Extract.cmake ${pages} VERBATIM)

add_executable(fusewise_manual_tests examples.cpp)
target_link_libraries(fusewise_manual_tests PRIVATE test_main fusewise)
target_compile_options(fusewise_manual_tests PRIVATE -Wno-shadow -Wno-unused)
add_dependencies(tests fusewise_manual_tests)
add_single_tests(fusewise_manual_tests)

add_test(NAME manual COMMAND fusewise_manual_tests --gtest_brief=1 --gtest_filter=-*cuda*)
add_gpu_test(gpu:manual fusewise_manual_tests)
