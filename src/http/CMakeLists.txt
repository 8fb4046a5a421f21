find_library(BOOST_URL libboost_url.a REQUIRED)
space_library(http LINK space_base ${BOOST_URL} OpenSSL::SSL)
