pkg_check_modules(GATEWAY REQUIRED IMPORTED_TARGET ldns libcares libnghttp2)
space_library(gateway LINK space_http space_launcher PkgConfig::GATEWAY)

# jailed/ reads a guest's bytes, and host/ runs in the server. They share policy/, and speak only over link.h.
function(forbid_includes folder others)
  add_test(NAME gateway_${folder}_includes
           COMMAND grep -rnE "#include .gateway/(${others})/" ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
  set_tests_properties(gateway_${folder}_includes PROPERTIES PASS_REGULAR_EXPRESSION "^\n?$")
endfunction()
forbid_includes(policy "jailed|host")
forbid_includes(jailed host)
forbid_includes(host jailed)
