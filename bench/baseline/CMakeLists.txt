# It links none of the server's libraries.
add_executable(space-baseline main.cpp bare_shell.cpp bare_vm.cpp)
target_link_libraries(space-baseline PRIVATE ${BOOST_JSON})
add_dependencies(space space-baseline)
