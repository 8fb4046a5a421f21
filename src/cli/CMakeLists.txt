find_package(LibArchive REQUIRED)
space_library(cli LINK space_http space_templates space_vmm LibArchive::LibArchive)
target_compile_definitions(space_cli PRIVATE SPACE_VERSION="${PROJECT_VERSION}")

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/serve.cpp)
  add_executable(space main.cpp)
  target_link_libraries(space PRIVATE space_cli)
  space_host_target(space product)
endif()
