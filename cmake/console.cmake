# space_embed_console(TARGET): bundles console/ with the system's esbuild and xterm.js, which need no Node.js.
function(space_embed_console target)
  find_program(ESBUILD esbuild)
  find_path(XTERM_FOLDER package.json PATHS /usr/share/nodejs/xterm NO_DEFAULT_PATH)
  find_file(XTERM_STYLE xterm.css PATHS ${XTERM_FOLDER} PATH_SUFFIXES css lib NO_DEFAULT_PATH)
  if(NOT ESBUILD OR NOT XTERM_FOLDER OR NOT XTERM_STYLE)
    message(FATAL_ERROR "The web console needs the packages esbuild and node-xterm: run 'sudo scripts/setup'. "
                        "Without apt, set ESBUILD to that program and XTERM_FOLDER to xterm.js 5's package.")
  endif()

  set(folder ${PROJECT_SOURCE_DIR}/console)
  set(bundle ${CMAKE_CURRENT_BINARY_DIR}/console-bundle)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/src/*)
  add_custom_command(OUTPUT ${bundle}/main.js ${bundle}/main.css VERBATIM
    DEPENDS ${sources} ${folder}/tsconfig.json ${XTERM_FOLDER}/package.json
    COMMAND ${ESBUILD} ${folder}/src/main.ts --bundle --minify --target=es2022 --log-level=warning
            --alias:xterm=${XTERM_FOLDER} --alias:xterm-style=${XTERM_STYLE} --outdir=${bundle})
  space_embed(${target} console_script ${bundle}/main.js)
  space_embed(${target} console_style ${bundle}/main.css)
  space_embed(${target} console_page ${folder}/index.html)
  space_embed(${target} console_icon ${folder}/icon.svg)
endfunction()
