# Needs root and real VMs, so it is not among the unit tests.
add_executable(vmm_conformance EXCLUDE_FROM_ALL
  harness.cpp main.cpp busy_memory_test.cpp exact_memory_test.cpp firecracker_test.cpp gvisor_test.cpp host_test.cpp
  lifecycle_test.cpp limits_test.cpp spare_test.cpp)
target_link_libraries(vmm_conformance PRIVATE space_runtime space_protocol space_templates gmock gtest)
space_host_target(vmm_conformance test)

add_executable(firecracker_requests EXCLUDE_FROM_ALL firecracker_requests.cpp)
target_link_libraries(firecracker_requests PRIVATE space_runtime)
space_host_target(firecracker_requests product)
