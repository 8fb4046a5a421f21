# The same sources with the host's flags, for the unit tests alone.
space_library(guest LINK space_protocol archive)
set_target_properties(space_guest PROPERTIES EXCLUDE_FROM_ALL ON)

# The agent is static, so that it needs nothing from an image, and optimised whatever the preset.
find_library(STATIC_ARCHIVE libarchive.a REQUIRED)
get_target_property(agent_sources space_guest SOURCES)
list(FILTER agent_sources INCLUDE REGEX "\\.cpp$")
foreach(name files json result socket stream tasks text)
  list(APPEND agent_sources ../base/${name}.cpp)
endforeach()
add_library(guest_static OBJECT ${agent_sources} ../protocol/channel.cpp)
set_target_properties(guest_static PROPERTIES UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(guest_static PUBLIC -O2 -g0)

add_executable(space-guest main.cpp)
target_link_libraries(space-guest PRIVATE guest_static ${BOOST_JSON} ${STATIC_ARCHIVE})
target_link_options(space-guest PRIVATE -static -s)
