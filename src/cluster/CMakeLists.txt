space_library(cluster LINK space_custody space_backup)
