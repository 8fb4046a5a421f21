cmake_minimum_required(VERSION 3.25)
project(spaceport VERSION 0.1.0 LANGUAGES CXX)

include(cmake/toolchain.cmake)
include(cmake/targets.cmake)

# Each folder depends only on those before it.
foreach(folder base http protocol guest launcher vmm storage keys gateway templates node control cluster api cli)
  add_subdirectory(src/${folder})
endforeach()
add_subdirectory(bench/baseline)
add_subdirectory(tests/conformance)
