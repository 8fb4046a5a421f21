space_library(machines LINK space_snapshots)
