pkg_check_modules(GATEWAY REQUIRED IMPORTED_TARGET ldns libcares libnghttp2)
space_library(gateway LINK space_http space_launcher PkgConfig::GATEWAY)

# These link only under the preset `fuzz`: see scripts/fuzz.
add_custom_target(fuzzers)
foreach(name dns flow opening scrubber)
  add_executable(${name}_fuzz EXCLUDE_FROM_ALL ${name}_fuzz.cpp)
  target_link_libraries(${name}_fuzz PRIVATE space_gateway)
  target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
  space_host_target(${name}_fuzz product)
  add_dependencies(fuzzers ${name}_fuzz)
endforeach()
