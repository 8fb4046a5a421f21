find_package(spdlog REQUIRED)
find_package(LibArchive REQUIRED)
space_library(base LINK ${BOOST_JSON} Threads::Threads OpenSSL::Crypto LibArchive::LibArchive)
target_link_libraries(space_base PRIVATE spdlog::spdlog)
