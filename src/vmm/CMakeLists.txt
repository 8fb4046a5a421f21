space_library(vmm LINK space_launcher space_http)
