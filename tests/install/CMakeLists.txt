# A user's project, built against the installed package.
cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES CXX)

find_package(fusewise 0.1 REQUIRED)
add_executable(outside outside.cpp)
target_link_libraries(outside PRIVATE fusewise::fusewise)
