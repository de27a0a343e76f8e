find_package(fmt REQUIRED)
find_package(TBB REQUIRED)

add_executable(fusewise_accuracy EXCLUDE_FROM_ALL main.cpp exhaustive.cpp page.cpp)
target_link_libraries(fusewise_accuracy PRIVATE test_reference fmt::fmt TBB::tbb)

# With a GPU, the reference for all 2^32 inputs comes from CUDA's double-precision library.
if(CUDAToolkit_FOUND)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/gpu_reference.cu)
  add_custom_command(OUTPUT gpu_reference.o
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 --expt-relaxed-constexpr
            -I${PROJECT_SOURCE_DIR}/tests -c ${source} -o gpu_reference.o
    DEPENDS ${source} block.hpp ${PROJECT_SOURCE_DIR}/tests/reference/formulas.hpp)
  target_sources(fusewise_accuracy PRIVATE gpu_reference.o)
  target_link_libraries(fusewise_accuracy PRIVATE CUDA::cudart_static)
  target_compile_definitions(fusewise_accuracy PRIVATE ACCURACY_HAS_CUDA)
endif()
