find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(TBB REQUIRED)

set(FUSEWISE_EIGEN_ARCH native CACHE STRING "The -march of the benchmark's Eigen code")

add_executable(fusewise_bench
  cpu.cpp eigen.cpp footprint.cpp latency.cpp main.cpp measure.cpp planning.cpp scaling.cpp
  workloads.cpp)
target_link_libraries(fusewise_bench PRIVATE fusewise Eigen3::Eigen fmt::fmt TBB::tbb)

# GCC 12 finds uninitialised values in its own AVX-512 headers.
set_source_files_properties(eigen.cpp PROPERTIES COMPILE_OPTIONS
  "-O3;-march=${FUSEWISE_EIGEN_ARCH};-ffp-contract=fast;$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized;-Wno-uninitialized>")

if(CUDAToolkit_FOUND)
  target_sources(fusewise_bench PRIVATE gpu.cpp)
  target_compile_definitions(fusewise_bench PRIVATE FUSEWISE_HAS_CUDA)
  target_link_libraries(fusewise_bench PRIVATE CUDA::cudart_static)

  find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
  find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(CUDNN_LIBRARY AND CUDNN_INCLUDE_DIR)
    target_sources(fusewise_bench PRIVATE cudnn.cpp)
    target_compile_definitions(fusewise_bench PRIVATE FUSEWISE_HAS_CUDNN)
    target_include_directories(fusewise_bench SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
    target_link_libraries(fusewise_bench PRIVATE ${CUDNN_LIBRARY})
  endif()
endif()
