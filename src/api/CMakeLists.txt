find_package(ZLIB REQUIRED)
space_library(api LINK space_control space_http ZLIB::ZLIB)
space_embed(space_api openapi_document ${PROJECT_SOURCE_DIR}/api/openapi.json)
