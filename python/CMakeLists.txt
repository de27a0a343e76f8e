find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# dlpack.h is in this package, which is not imported since that would load its libraries.
execute_process(COMMAND ${Python_EXECUTABLE} -c
  "import importlib.metadata as m; print(m.distribution('apache-tvm-ffi').locate_file('tvm_ffi'))"
  OUTPUT_VARIABLE tvm_ffi OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

# The build folder holds an importable package: the module, its stub, and links to the sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/fusewise)
file(MAKE_DIRECTORY ${package})
file(GLOB package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/fusewise
     fusewise/*.py fusewise/py.typed fusewise/torch)
foreach(name IN LISTS package_files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/fusewise/${name} ${package}/${name} SYMBOLIC)
endforeach()
# Its entry point, as an installation would record it.
file(COPY fusewise.dist-info DESTINATION ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP ${sources})
target_compile_options(nanobind-static PRIVATE -Wno-shadow)
# g++ takes the value in nanobind's caster of an absent enum for uninitialised.
target_compile_options(_core PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
target_include_directories(_core SYSTEM PRIVATE ${tvm_ffi}/include)
target_link_libraries(_core PRIVATE fusewise)
target_precompile_headers(_core PRIVATE <nanobind/nanobind.h> <fusewise/fusewise.hpp>)
target_compile_definitions(_core PRIVATE FUSEWISE_VERSION="${PROJECT_VERSION}")
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN)

nanobind_add_stub(fusewise_python INCLUDE_PRIVATE MODULE fusewise._core OUTPUT ${package}/_core.pyi
  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} DEPENDS _core)

if(FUSEWISE_TESTS)
  add_test(NAME python COMMAND ${Python_EXECUTABLE} -m pytest -k "not cuda")
  add_test(NAME python:gpu COMMAND ${Python_EXECUTABLE} -m pytest -k cuda)
  set_tests_properties(python python:gpu PROPERTIES
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} ENVIRONMENT PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR})
  set_tests_properties(python PROPERTIES COST 110)
  # A skip overrides the exit code, so pytest's last line must count no failures or errors.
  set_tests_properties(python:gpu PROPERTIES SKIP_REGULAR_EXPRESSION
    "No GPU is present.*\n=+ ([0-9]+ (passed|skipped|deselected|warnings?),? )+in ")
endif()

if(SKBUILD)
  # One file, since a wheel has no links. NVRTC and cuBLAS are opened by name, so this path finds
  # the copies in NVIDIA's wheels.
  set_property(TARGET fusewise PROPERTY SOVERSION)
  set_property(TARGET fusewise PROPERTY INSTALL_RPATH $ORIGIN/../nvidia/cu13/lib)
  install(TARGETS _core fusewise LIBRARY DESTINATION fusewise COMPONENT python)
  install(FILES ${package}/_core.pyi DESTINATION fusewise COMPONENT python)

  set(notices ${SKBUILD_METADATA_DIR}/licenses)
  fusewise_install_notices(${notices} python)
  file(GLOB nanobind_notice ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${nanobind_notice} RENAME nanobind DESTINATION ${notices} COMPONENT python)
  file(GLOB dlpack_notice ${tvm_ffi}/../apache_tvm_ffi-*.dist-info/licenses/LICENSE)
  install(FILES ${dlpack_notice} RENAME dlpack DESTINATION ${notices} COMPONENT python)
  install(FILES ${nanobind_ROOT}/../ext/robin_map/include/tsl/robin_map.h
          DESTINATION ${notices} COMPONENT python)  # Its notice heads the file.
endif()
