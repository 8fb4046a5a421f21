# Its CMake package asks for a web server, which the core library does not need.
find_library(PROMETHEUS_CORE prometheus-cpp-core REQUIRED)
space_library(node LINK ${PROMETHEUS_CORE} space_base space_protocol space_vmm space_storage space_gateway
              space_templates)
