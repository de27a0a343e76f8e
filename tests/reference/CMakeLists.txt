add_library(test_reference STATIC accuracy.cpp operands.cpp)
target_compile_options(test_reference PRIVATE -O1)
target_include_directories(test_reference PUBLIC ..)
target_link_libraries(test_reference PUBLIC fusewise ${MPFR_LIBRARY})
