pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
space_library(storage LINK space_http PkgConfig::ZSTD)
