space_library(protocol LINK space_base)
