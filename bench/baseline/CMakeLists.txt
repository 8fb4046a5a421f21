# It links none of the server's libraries.
add_executable(space-baseline main.cpp bare_vm.cpp)
add_dependencies(space space-baseline)
