space_library(cli LINK space_server)
target_compile_definitions(space_cli PRIVATE SPACE_VERSION="${PROJECT_VERSION}")

add_executable(space main.cpp)
target_link_libraries(space PRIVATE space_cli)
space_host_target(space product)
add_dependencies(space layers)
