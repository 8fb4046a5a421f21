space_library(keys LINK space_storage space_db)
target_compile_definitions(keys_test PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
