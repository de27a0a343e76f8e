# Fails unless all that LIBRARY exports is in namespace fusewise and declared in the folder HEADERS.
cmake_minimum_required(VERSION 3.22)

set(declarations "")
file(GLOB_RECURSE headers ${HEADERS}/*)
foreach(header IN LISTS headers)
  file(READ ${header} text)
  string(REGEX REPLACE "//[^\n]*" "" text "${text}")
  string(APPEND declarations "${text}")
endforeach()

execute_process(COMMAND ${NM} --dynamic --defined-only --demangle ${LIBRARY}
                OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "\\[abi:[a-z0-9]*\\]" "" table "${table}")
string(REGEX MATCHALL "[^\n]+" symbols "${table}")
if(NOT table MATCHES "fusewise::eval")
  message(FATAL_ERROR "The API is missing from:\n${table}")
endif()

foreach(symbol IN LISTS symbols)
  # After the address and the kind: "vtable for", or a template's result, and then the name.
  if(NOT symbol MATCHES "^[0-9a-f]+ . ([a-z ]+ for |fusewise::[A-Za-z]+ |std::vector<fusewise::[^(]+ > )?fusewise::([A-Za-z0-9_:]+)")
    message(SEND_ERROR "Exported from outside the namespace: ${symbol}")
    continue()
  endif()
  string(REPLACE "::" ";" names ${CMAKE_MATCH_2})
  foreach(name IN LISTS names)
    if(NOT declarations MATCHES "[ (:]${name}[ (,<;\n]")
      message(SEND_ERROR "Exported, but in no public header: ${symbol}")
    endif()
  endforeach()
endforeach()
