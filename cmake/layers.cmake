# Makes the target `layers`, which fails if a file includes one of a later folder. It runs itself as a script.
if(NOT CMAKE_SCRIPT_MODE_FILE)
  file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*.cpp ${PROJECT_SOURCE_DIR}/src/*.h)
  add_custom_command(OUTPUT layers.checked DEPENDS ${all_sources} ${CMAKE_CURRENT_LIST_FILE} VERBATIM
    COMMAND ${CMAKE_COMMAND} "-Dlayers=${layers}" -Dsrc=${PROJECT_SOURCE_DIR}/src -P ${CMAKE_CURRENT_LIST_FILE}
    COMMAND ${CMAKE_COMMAND} -E touch layers.checked)
  add_custom_target(layers DEPENDS layers.checked)
  return()
endif()

function(forbid folder others)
  execute_process(COMMAND grep -rnE "^#include \"(${others})/" ${folder} WORKING_DIRECTORY ${src} OUTPUT_VARIABLE found)
  if(found)
    message(SEND_ERROR "src/${folder} must not include these:\n${found}")
  endif()
endfunction()

while(layers)
  list(POP_FRONT layers folder)
  list(JOIN layers "|" later)
  if(later)
    forbid(${folder} "${later}")
  endif()
endwhile()

# jailed/ reads a guest's bytes, and host/ runs in the server. They share policy/, and speak only over link.h.
forbid(gateway/policy "gateway/jailed|gateway/host")
forbid(gateway/jailed "gateway/host|db|keys|tenants")
forbid(gateway/host "gateway/jailed")
