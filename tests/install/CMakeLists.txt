# A user's project. It finds the installed package, or includes the sources in FUSEWISE_SOURCE.
cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES CXX)

if(FUSEWISE_SOURCE)
  find_package(CUDAToolkit)
  add_subdirectory(${FUSEWISE_SOURCE} fusewise)
  get_target_property(definitions fusewise COMPILE_DEFINITIONS)
  if(NOT FUSEWISE_CUDA AND FUSEWISE_HAS_CUDA IN_LIST definitions)
    message(FATAL_ERROR "FUSEWISE_CUDA is off, but the library has the CUDA back end.")
  endif()
else()
  find_package(fusewise 0.1 REQUIRED)
endif()

# The headers are held to a careful user's warnings, which system headers would escape.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_library(outside_object OBJECT outside.cpp)
target_link_libraries(outside_object PUBLIC fusewise::fusewise)
target_compile_options(outside_object PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Werror)
# So that it can be compiled without building the library.
set_target_properties(outside_object PROPERTIES OPTIMIZE_DEPENDENCIES ON)

add_executable(outside)
target_link_libraries(outside PRIVATE outside_object)

if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_executable(shared_stream shared_stream.cu)
  target_link_libraries(shared_stream PRIVATE fusewise::fusewise)
  # CMake knows this flag as CUDA_STANDARD 20 only from version 3.25.2.
  target_compile_options(shared_stream PRIVATE -std=c++20)
endif()
