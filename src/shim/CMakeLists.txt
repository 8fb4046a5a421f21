# The same sources with the host's flags, for the unit tests alone.
space_library(shim LINK space_protocol)
set_target_properties(space_shim PROPERTIES EXCLUDE_FROM_ALL ON)

# Static, as the agent is: it starts in a millisecond, and its jail needs no library.
get_target_property(shim_sources space_shim SOURCES)
add_library(shim_static OBJECT ${shim_sources})
target_link_libraries(shim_static PUBLIC static_basics)
set_target_properties(shim_static PROPERTIES UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF)
add_executable(space-shim main.cpp)
target_link_libraries(space-shim PRIVATE shim_static)
