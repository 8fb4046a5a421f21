find_package(SQLite3 REQUIRED)
pkg_check_modules(libpq REQUIRED IMPORTED_TARGET libpq>=14)
space_library(db LINK space_base SQLite::SQLite3 PkgConfig::libpq)
