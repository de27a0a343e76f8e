# Each way to use the library from another project: the one in ../install.
set(here ${CMAKE_CURRENT_BINARY_DIR})

# Configures that project with the options that follow, and builds `target`. `COMMAND` then runs.
function(add_outside_test name target)
  cmake_parse_arguments(PARSE_ARGV 2 test "" "AFTER;COMMAND" "")
  string(MAKE_C_IDENTIFIER ${name} folder)
  if(test_COMMAND)
    set(run --test-command ${test_COMMAND})
  endif()
  add_test(NAME ${name} COMMAND ${CMAKE_CTEST_COMMAND}
    --build-and-test ${PROJECT_SOURCE_DIR}/tests/install ${here}/${folder}
    --build-generator ${CMAKE_GENERATOR} --build-target ${target}
    --build-options ${test_UNPARSED_ARGUMENTS} ${run})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT FUSEWISE_VERIFY=1 FIXTURES_REQUIRED "${test_AFTER}")
endfunction()

set(installed -DCMAKE_PREFIX_PATH=${here}/installed)
add_test(NAME install
         COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${here}/installed)
set_tests_properties(install PROPERTIES FIXTURES_SETUP installed)
add_outside_test(find_package outside ${installed} AFTER installed COMMAND outside)

find_program(CLANG_PROGRAM NAMES clang++-19 clang++)
add_outside_test(find_package:clang outside ${installed} -DCMAKE_CXX_COMPILER=${CLANG_PROGRAM}
                 AFTER installed COMMAND outside)
if(NOT CLANG_PROGRAM)
  set_tests_properties(find_package:clang PROPERTIES DISABLED ON)
endif()

if(CUDAToolkit_NVCC_EXECUTABLE)
  add_outside_test(find_package:nvcc shared_stream ${installed}
                   -DCMAKE_CUDA_COMPILER=${CUDAToolkit_NVCC_EXECUTABLE} AFTER installed)
  set_tests_properties(find_package:nvcc PROPERTIES FIXTURES_SETUP shared_stream)
  add_test(NAME gpu:shared_stream COMMAND ${here}/find_package_nvcc/shared_stream)
  set_tests_properties(gpu:shared_stream PROPERTIES
    FIXTURES_REQUIRED shared_stream SKIP_REGULAR_EXPRESSION "No GPU is present")
endif()

if(PROJECT_IS_TOP_LEVEL)
  add_test(NAME cpack COMMAND ${CMAKE_CPACK_COMMAND} --config ${PROJECT_BINARY_DIR}/CPackConfig.cmake
                              -D CPACK_PACKAGE_FILE_NAME=archive)
  add_test(NAME unpack COMMAND ${CMAKE_COMMAND} -E tar xf archive.tar.gz)
  set_tests_properties(cpack PROPERTIES FIXTURES_SETUP packed)
  set_tests_properties(unpack PROPERTIES FIXTURES_REQUIRED packed FIXTURES_SETUP unpacked)
  add_outside_test(find_package:archive outside -DCMAKE_PREFIX_PATH=${here}/archive
                   AFTER unpacked COMMAND outside)
endif()

# Only the user's object file: a second build of the library would take minutes.
add_outside_test(add_subdirectory outside_object -DFUSEWISE_SOURCE=${PROJECT_SOURCE_DIR})
add_outside_test(add_subdirectory:cpu outside_object -DFUSEWISE_SOURCE=${PROJECT_SOURCE_DIR}
                 -DFUSEWISE_CUDA=OFF)

add_test(NAME exports COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:fusewise>
  -DHEADERS=${PROJECT_SOURCE_DIR}/include/fusewise -P ${CMAKE_CURRENT_SOURCE_DIR}/Exports.cmake)
