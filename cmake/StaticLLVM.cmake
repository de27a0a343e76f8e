# Defines fusewise_llvm: the static libraries of LLVM's JIT and of its code generator for this host.
find_program(FUSEWISE_LLVM_CONFIG REQUIRED
  NAMES llvm-config-19 llvm-config-20 llvm-config-21 llvm-config-18 llvm-config
  DOC "llvm-config of LLVM 18 or later")

function(fusewise_ask_llvm result)
  execute_process(COMMAND ${FUSEWISE_LLVM_CONFIG} --link-static ${ARGN}
    OUTPUT_VARIABLE answer COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${result} ${answer} PARENT_SCOPE)
endfunction()

fusewise_ask_llvm(llvm_version --version)
if(llvm_version VERSION_LESS 18)
  message(FATAL_ERROR "fusewise needs LLVM 18 or later; ${FUSEWISE_LLVM_CONFIG} is ${llvm_version}.")
endif()
fusewise_ask_llvm(llvm_headers --includedir)
fusewise_ask_llvm(llvm_libraries --libfiles orcjit irreader native)
fusewise_ask_llvm(llvm_system_libraries --system-libs)

add_library(fusewise_llvm INTERFACE IMPORTED)
target_include_directories(fusewise_llvm INTERFACE ${llvm_headers})
target_link_libraries(fusewise_llvm INTERFACE ${llvm_libraries} ${llvm_system_libraries})
