space_library(server LINK space_api)
