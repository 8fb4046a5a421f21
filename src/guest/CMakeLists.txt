# The same sources with the host's flags, for the unit tests alone.
space_library(guest LINK space_protocol EXCEPT "/preload/")
set_target_properties(space_guest PROPERTIES EXCLUDE_FROM_ALL ON)

# The agent carries this, and guests' programs load it. It takes its symbols from whichever libc they have.
add_library(trust_library MODULE preload/library.cpp)
target_compile_options(trust_library PRIVATE -O2 -g0 -fno-exceptions -fno-rtti -fvisibility=hidden
                       -U_GLIBCXX_ASSERTIONS -U_FORTIFY_SOURCE)
target_link_options(trust_library PRIVATE -nostdlib -s)
set_target_properties(trust_library PROPERTIES PREFIX "" OUTPUT_NAME trust)
space_embed(space_guest trust_library ${CMAKE_CURRENT_BINARY_DIR}/trust.so trust_library)

# The agent is static, so that it needs nothing from an image, and optimised whatever the preset.
find_library(STATIC_ARCHIVE libarchive.a REQUIRED)
get_target_property(agent_sources space_guest SOURCES)
list(FILTER agent_sources INCLUDE REGEX "\\.cpp$")
foreach(name archive files json result socket stream tasks text)
  list(APPEND agent_sources ../base/${name}.cpp)
endforeach()
add_library(guest_static OBJECT ${agent_sources} ../protocol/channel.cpp)
set_target_properties(guest_static PROPERTIES UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(guest_static PUBLIC -O2 -g0)

add_executable(space-guest main.cpp)
target_link_libraries(space-guest PRIVATE guest_static ${BOOST_JSON} ${STATIC_ARCHIVE})
target_link_options(space-guest PRIVATE -static -s)
