add_library(weightport_sdk_headers INTERFACE)
add_library(weightport::sdk_headers ALIAS weightport_sdk_headers)
target_include_directories(weightport_sdk_headers INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_include_directories(weightport_sdk_headers SYSTEM INTERFACE $<BUILD_INTERFACE:${DLPack_INCLUDE_DIR}>)
target_link_libraries(weightport_sdk_headers INTERFACE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_compile_features(weightport_sdk_headers INTERFACE cxx_std_20)


include(cmake/WeightportSdkLibrary.cmake)
weightport_add_sdk_library(weightport_sdk_library "${CMAKE_CURRENT_SOURCE_DIR}/src")

# A plugin in C takes the headers alone.
add_library(weightport_sdk INTERFACE)
add_library(weightport::sdk ALIAS weightport_sdk)
target_link_libraries(weightport_sdk INTERFACE weightport_sdk_headers $<$<LINK_LANGUAGE:CXX>:weightport_sdk_library>)

include(cmake/WeightportPlugin.cmake)
