find_library(BOOST_URL libboost_url.a REQUIRED)
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)
space_library(http LINK space_base ${BOOST_URL} OpenSSL::SSL PkgConfig::CURL)
