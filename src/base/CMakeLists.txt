find_package(spdlog REQUIRED)
space_library(base LINK ${BOOST_JSON} Threads::Threads OpenSSL::Crypto)
target_link_libraries(space_base PRIVATE spdlog::spdlog)
