find_package(SQLite3 REQUIRED)
space_library(control LINK space_node space_keys SQLite::SQLite3)
