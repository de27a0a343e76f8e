add_executable(fusewise_gpt2 decoder.cpp main.cpp weights.cpp)
target_link_libraries(fusewise_gpt2 PRIVATE fusewise::fusewise)

# The static runtime opens the driver only when it is called, so the program runs without one.
if(CUDAToolkit_FOUND)
  target_sources(fusewise_gpt2 PRIVATE cuda_graph.cpp)
  target_compile_definitions(fusewise_gpt2 PRIVATE GPT2_HAS_CUDA)
  target_link_libraries(fusewise_gpt2 PRIVATE CUDA::cudart_static)
endif()
