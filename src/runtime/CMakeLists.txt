space_library(runtime LINK space_storage space_launcher space_http)
