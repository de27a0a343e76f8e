include(${PROJECT_SOURCE_DIR}/cmake/StaticLLVM.cmake)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(TBB REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
set(cuda_sources ${sources})
list(FILTER sources EXCLUDE REGEX ^cuda/)
list(REMOVE_ITEM cuda_sources ${sources})

# The unit tests link to these objects, since the shared library hides all but the public names.
add_library(fusewise_objects OBJECT ${sources})
target_include_directories(fusewise_objects
  PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(fusewise_objects PUBLIC
  fmt::fmt hwy::hwy_contrib nlohmann_json::nlohmann_json TBB::tbb fusewise_llvm ${CMAKE_DL_LIBS})
target_precompile_headers(fusewise_objects PRIVATE
  <algorithm> <atomic> <complex> <fmt/format.h> <fmt/ranges.h> <functional> <map> <memory>
  <memory_resource> <mutex> <numeric> <optional> <set> <span> <unordered_map> <variant> <vector>)
# A sort's inner loops are not generated, so they are vectorised whatever the type of build.
set_source_files_properties(cpu/sort/sort_schedule.cpp PROPERTIES
  COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
set_target_properties(fusewise_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

add_library(fusewise SHARED)
add_library(fusewise::fusewise ALIAS fusewise)
target_compile_features(fusewise PUBLIC cxx_std_20)
target_include_directories(fusewise
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(fusewise PRIVATE fusewise_objects)

# LLVM stays hidden, so that the library can share a process with other copies of it.
target_link_options(fusewise PRIVATE
  LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:--as-needed LINKER:--no-undefined
  LINKER:-Bsymbolic-functions)
set_target_properties(fusewise PROPERTIES
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# Only the toolkit's headers are used: the driver and NVRTC are opened at run time.
unset(cuda_headers)
if(CUDAToolkit_FOUND)
  set(cuda_headers ${CUDAToolkit_INCLUDE_DIRS})
  set(cuda_libraries ${CUDAToolkit_LIBRARY_DIR})
elseif(FUSEWISE_CUDA AND SKBUILD)
  # From NVIDIA's wheels, which pyproject.toml asks for.
  find_path(cuda_headers cublasLt.h PATH_SUFFIXES nvidia/cu13/include REQUIRED NO_CACHE)
  set(cuda_libraries /usr/local/cuda/lib64)
endif()
if(cuda_headers)
  include(${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
  file(GLOB_RECURSE cuda_kernels CONFIGURE_DEPENDS cuda/*.cuh)
  target_sources(fusewise_objects PRIVATE ${cuda_sources})
  target_include_directories(fusewise_objects SYSTEM PUBLIC ${cuda_headers})
  target_compile_definitions(fusewise_objects PRIVATE FUSEWISE_HAS_CUDA
    FUSEWISE_CUDA_LIBRARY_DIR="${cuda_libraries}")
  fusewise_embed(fusewise_objects ${cuda_kernels})
endif()
