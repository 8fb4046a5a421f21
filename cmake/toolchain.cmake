option(SPACE_SANITIZE "Build host code with AddressSanitizer and UBSan" OFF)
option(SPACE_SANITIZE_THREADS "Build host code with ThreadSanitizer" OFF)
# Most of a file's cost is the templates that its neighbours need too. Private names must differ within a folder.
option(SPACE_UNITY "Compile several files of a folder at once" ON)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_compile_options(
  -Wall -Wextra -Wshadow
  # Errors with the compiler that CI has. A newer one's new warnings must not stop a user's build.
  $<$<VERSION_LESS:$<CXX_COMPILER_VERSION>,13>:-Werror>
  # Designated initialisers leave members at their defaults on purpose.
  -Wno-missing-field-initializers
  # GCC 12 reports these falsely inside std::string and std::optional when it optimises.
  -Wno-restrict -Wno-maybe-uninitialized -Wno-array-bounds -Wno-stringop-overflow -Wno-stringop-overread
  # It takes the files of a batch for headers.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>
  -fstack-protector-strong -ffunction-sections -fdata-sections -D_GLIBCXX_ASSERTIONS)
add_link_options(-fuse-ld=mold -Wl,--gc-sections,-z,relro,-z,now,--as-needed)
include_directories(${PROJECT_SOURCE_DIR}/src)

# Paths are made relative, so that a second checkout reuses the first one's objects.
find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE})
  add_compile_options(-fpch-preprocess)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(GTest REQUIRED)
find_library(BOOST_JSON libboost_json.a REQUIRED)
