space_library(cluster LINK space_control space_http)
