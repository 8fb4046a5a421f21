find_package(ZLIB REQUIRED)
space_library(api LINK space_control space_http ZLIB::ZLIB)
space_embed(space_api openapi_document ${PROJECT_SOURCE_DIR}/api/openapi.json)
space_embed(space_api e2b_prepare_script ${PROJECT_SOURCE_DIR}/images/e2b/prepare.sh)
