include(GoogleTest)
find_package(GTest REQUIRED)
find_library(MPFR_LIBRARY mpfr REQUIRED)

# Tests spend their time inside the library, so they are built for a quick compile.
add_compile_options(-O0)
add_custom_target(tests)
if(CUDAToolkit_FOUND)
  add_compile_definitions(FUSEWISE_HAS_CUDA)
endif()

file(GLOB support_sources CONFIGURE_DEPENDS oracle/*.cpp support/*.cpp)
list(FILTER support_sources EXCLUDE REGEX /main.cpp$)
add_library(test_support STATIC ${support_sources})
target_compile_options(test_support PRIVATE -O1)  # The oracles loop over millions of elements.
target_compile_options(test_support PUBLIC -Wno-unused-result)  # Of expressions that must throw.
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test_support PUBLIC GTest::gmock ${MPFR_LIBRARY})

# The programs share the precompiled header of test_main. That of test_support is for -O1.
add_library(test_main OBJECT support/main.cpp)
target_link_libraries(test_main PUBLIC test_support)
foreach(library test_main test_support)
  target_precompile_headers(${library} PRIVATE
    <gmock/gmock.h> <cmath> <filesystem> <fstream> <fusewise/fusewise.hpp> <random> <thread>)
endforeach()

# Makes each test of `program` known to `ctest -C single`. The default run leaves them out, since
# a process for each would compile the same kernels again and again.
function(add_single_tests program)
  gtest_discover_tests(${program} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
  get_directory_property(scripts TEST_INCLUDE_FILES)
  list(POP_BACK scripts discovery)
  set(gate ${CMAKE_CURRENT_BINARY_DIR}/${program}_single.cmake)
  file(WRITE ${gate} "if(CTEST_CONFIGURATION_TYPE MATCHES single)\n"
                     "  include([[${discovery}]])\nendif()\n")
  set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${scripts} ${gate})
endfunction()

# One program of all the sources in `folder`, linked to the libraries that follow. Sources named
# cuda_* need the toolkit.
function(add_test_program name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT CUDAToolkit_FOUND)
    list(FILTER sources EXCLUDE REGEX "/cuda_[^/]*$")
  endif()
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE test_main ${ARGN})
  target_precompile_headers(${name} REUSE_FROM test_main)
  add_dependencies(tests ${name})
  add_single_tests(${name})
endfunction()

# Tests that need a GPU have "cuda" in their names. ctest reports them as skipped without one.
# A filter may follow.
function(add_gpu_test name program)
  set(filters ${ARGN} *cuda*)
  list(GET filters 0 filter)
  add_test(NAME ${name} COMMAND ${program} --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests")
endfunction()

add_subdirectory(reference)
add_test_program(fusewise_tests . test_reference fusewise)
add_test(NAME cpu COMMAND fusewise_tests --gtest_brief=1 --gtest_filter=-*cuda*)
set_tests_properties(cpu PROPERTIES COST 180)  # In seconds. The longest tests start first.
add_gpu_test(gpu fusewise_tests *cuda*-Exhaustion.*)
add_gpu_test(gpu:exhaustion fusewise_tests Exhaustion.*cuda*)
set_tests_properties(gpu:exhaustion PROPERTIES RUN_SERIAL ON)  # It fills the GPU.

# Results must not depend on the instruction set or the threads. Suites named Huge* run only once.
set(settings FUSEWISE_THREADS=1)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  list(APPEND settings FUSEWISE_CPU=x86-64-v3 FUSEWISE_CPU=x86-64)
endif()
foreach(setting IN LISTS settings)
  add_test(NAME cpu:${setting}
           COMMAND fusewise_tests --gtest_brief=1 --gtest_filter=-*cuda*:*Huge*)
  set_tests_properties(cpu:${setting} PROPERTIES COST 130 ENVIRONMENT ${setting})
endforeach()

# These see the library's private headers, and need no GPU.
add_test_program(fusewise_unit_tests unit fusewise_objects)
add_test(NAME unit COMMAND fusewise_unit_tests --gtest_brief=1)

# These link to NVIDIA's libraries, so they are programs of their own.
if(CUDAToolkit_FOUND)
  add_test_program(fusewise_toolkit_tests toolkit fusewise_objects CUDA::cudart_static CUDA::nvrtc)
  add_test(NAME nvrtc COMMAND fusewise_toolkit_tests --gtest_brief=1 --gtest_filter=-*cuda*)
  set_tests_properties(nvrtc PROPERTIES COST 100)
  add_gpu_test(gpu:toolkit fusewise_toolkit_tests)

  find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
  find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(CUDNN_LIBRARY AND CUDNN_INCLUDE_DIR)
    include_directories(SYSTEM ${CUDNN_INCLUDE_DIR})
    add_test_program(fusewise_cudnn_tests cudnn fusewise CUDA::cudart_static ${CUDNN_LIBRARY})
    add_gpu_test(gpu:cudnn fusewise_cudnn_tests)
  endif()
endif()

add_subdirectory(manual)
add_subdirectory(package)

add_dependencies(tests fusewise_demo fusewise_train)
add_test(NAME train:cpu+gpu COMMAND fusewise_train)
set_tests_properties(train:cpu+gpu PROPERTIES
  PASS_REGULAR_EXPRESSION "to 0\\.0" FAIL_REGULAR_EXPRESSION "differ")
add_test(NAME demo COMMAND fusewise_demo)
set_tests_properties(demo PROPERTIES
  ENVIRONMENT FUSEWISE_VERIFY=1 PASS_REGULAR_EXPRESSION "[0-9]+% of memory bandwidth")
