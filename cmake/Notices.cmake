# Installs the notices of the libraries that a binary of ours holds or bundles, as the Debian
# packages that it was built from state them.
function(fusewise_install_notices destination component)
  set(packages llvm-19-dev libfmt-dev libhwy-dev libtbb-dev libzstd-dev libxxhash-dev
      nlohmann-json3-dev)
  foreach(package IN LISTS packages)
    file(REAL_PATH /usr/share/doc/${package}/copyright notice)
    install(FILES ${notice} RENAME ${package} DESTINATION ${destination} COMPONENT ${component}
            OPTIONAL)
  endforeach()
  # Those notices refer to these for the full texts.
  install(DIRECTORY /usr/share/common-licenses DESTINATION ${destination} COMPONENT ${component}
          OPTIONAL FILES_MATCHING REGEX "/(Apache-2.0|L?GPL-[0-9.]+)$")
endfunction()
