add_executable(fusewise_demo demo.cpp)
target_link_libraries(fusewise_demo PRIVATE fusewise::fusewise)
add_subdirectory(gpt2)
