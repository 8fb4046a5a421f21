enable_testing()
add_custom_target(unit_tests)
add_custom_target(fuzzers)

if(SPACE_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
elseif(SPACE_SANITIZE_THREADS)
  # GCC warns of the fences in Boost.Asio, which this does not model.
  set(sanitizers -fsanitize=thread -Wno-tsan)
endif()

# Two precompiled headers serve every target: one for the product, one for its tests.
set(common_headers <algorithm> <chrono> <condition_variable> <expected> <filesystem> <functional> <map>
    <memory> <mutex> <optional> <set> <span> <string> <thread> <vector> <boost/describe.hpp> <boost/json.hpp>)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
foreach(kind product test)
  add_library(pch_${kind} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/empty.cpp)
  target_compile_options(pch_${kind} PRIVATE ${sanitizers})
  target_precompile_headers(pch_${kind} PRIVATE ${common_headers})
endforeach()
target_precompile_headers(pch_test PRIVATE <gmock/gmock.h> <gtest/gtest.h>)

# space_host_target(TARGET product|test): the flags that all host code shares.
function(space_host_target target kind)
  target_compile_options(${target} PRIVATE ${sanitizers})
  target_link_options(${target} PRIVATE ${sanitizers})
  target_precompile_headers(${target} REUSE_FROM pch_${kind})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SPACE_UNITY} UNITY_BUILD_BATCH_SIZE 8)
endfunction()

# space_library(NAME [LINK lib...] [TEST_LINK lib...] [EXCEPT regex])
# Makes space_NAME from this folder's sources, NAME_test from its *_test.cpp files, and a program from each
# *_fuzz.cpp.
function(space_library name)
  cmake_parse_arguments(arg "" "EXCEPT" "LINK;TEST_LINK" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "(/main|_fuzz)\\.cpp$")
  if(arg_EXCEPT)
    list(FILTER sources EXCLUDE REGEX "${arg_EXCEPT}")
  endif()
  set(tests ${sources})
  list(FILTER sources EXCLUDE REGEX "_test\\.cpp$")
  list(FILTER tests INCLUDE REGEX "_test\\.cpp$")

  add_library(space_${name} STATIC ${sources})
  target_link_libraries(space_${name} PUBLIC ${arg_LINK})
  space_host_target(space_${name} product)

  if(tests)
    add_executable(${name}_test EXCLUDE_FROM_ALL ${tests})
    target_link_libraries(${name}_test PRIVATE space_${name} ${arg_TEST_LINK} gmock_main gmock gtest)
    space_host_target(${name}_test test)
    add_dependencies(unit_tests ${name}_test)
    add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  endif()

  # These link only under the preset `fuzz`: see scripts/fuzz.
  file(GLOB_RECURSE fuzz_sources CONFIGURE_DEPENDS *_fuzz.cpp)
  foreach(source ${fuzz_sources})
    cmake_path(GET source STEM fuzzer)
    add_executable(${fuzzer} EXCLUDE_FROM_ALL ${source})
    target_link_libraries(${fuzzer} PRIVATE space_${name})
    target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer)
    space_host_target(${fuzzer} product)
    add_dependencies(fuzzers ${fuzzer})
  endforeach()
endfunction()

# space_embed(TARGET FUNCTION FILE [dependency...]): defines `std::string_view space::embedded::FUNCTION()`,
# which gives the file's bytes. This keeps `space` one file.
function(space_embed target function file)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/embedded_${function}.cpp)
  set(template ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  add_custom_command(OUTPUT ${source} DEPENDS ${file} ${template} ${ARGN}
    COMMAND ${CMAKE_COMMAND} -Dfunction=${function} -Dfile=${file} -Dsource=${source} -P ${template})
  target_sources(${target} PRIVATE ${source})
endfunction()
