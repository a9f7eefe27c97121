find_package(CURL 7.81 REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(weightport_fetch ${sources})
set_target_properties(weightport_fetch PROPERTIES
  OUTPUT_NAME weightport-fetch
  RUNTIME_OUTPUT_DIRECTORY "${WEIGHTPORT_HELPER_DIRECTORY}")
target_include_directories(weightport_fetch PRIVATE ../src)
target_link_libraries(weightport_fetch
  PRIVATE Boost::headers CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads)
