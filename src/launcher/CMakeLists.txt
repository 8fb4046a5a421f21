pkg_check_modules(LAUNCHER_LIBRARIES REQUIRED IMPORTED_TARGET libnftables libnl-route-3.0 libseccomp)
space_library(launcher LINK space_base PkgConfig::LAUNCHER_LIBRARIES)
space_embed(space_launcher gvisor_shim ${PROJECT_BINARY_DIR}/space-shim space-shim)
