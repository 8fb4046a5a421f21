space_library(keys LINK space_storage)
