include(${PROJECT_SOURCE_DIR}/cmake/StaticLLVM.cmake)
find_package(BLAS REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(TBB REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS
     core/*.cpp ir/*.cpp ops/*.cpp graph/*.cpp plan/*.cpp cpu/*.cpp api/*.cpp io/*.cpp)
add_library(fusewise SHARED ${sources})
add_library(fusewise::fusewise ALIAS fusewise)

target_compile_features(fusewise PUBLIC cxx_std_20)
target_include_directories(fusewise
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(fusewise PRIVATE
  BLAS::BLAS fmt::fmt nlohmann_json::nlohmann_json TBB::tbb fusewise_llvm ${CMAKE_DL_LIBS})

# LLVM stays hidden, so that the library can share a process with other copies of it.
target_link_options(fusewise PRIVATE
  LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:--as-needed LINKER:--no-undefined
  LINKER:-Bsymbolic-functions)
set_target_properties(fusewise PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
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
  file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.cpp)
  file(GLOB cuda_kernels CONFIGURE_DEPENDS cuda/kernels/*.cuh)
  target_sources(fusewise PRIVATE ${cuda_sources})
  target_include_directories(fusewise SYSTEM PRIVATE ${cuda_headers})
  target_compile_definitions(fusewise PRIVATE FUSEWISE_HAS_CUDA
    FUSEWISE_CUDA_LIBRARY_DIR="${cuda_libraries}")
  fusewise_embed(fusewise ${cuda_kernels})
endif()
