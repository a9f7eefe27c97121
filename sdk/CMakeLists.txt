add_library(weightport_sdk INTERFACE)
add_library(weightport::sdk ALIAS weightport_sdk)
target_include_directories(weightport_sdk INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_include_directories(weightport_sdk SYSTEM INTERFACE $<BUILD_INTERFACE:${DLPack_INCLUDE_DIR}>)
target_link_libraries(weightport_sdk INTERFACE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_compile_features(weightport_sdk INTERFACE cxx_std_20)

include(cmake/WeightportPlugin.cmake)
