pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)
space_library(storage LINK space_base PkgConfig::ZSTD PkgConfig::CURL)
