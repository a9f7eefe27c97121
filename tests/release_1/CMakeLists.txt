# What users wrote for release 1, built as they would build it today. The tests themselves are pytest's.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
set(WEIGHTPORT_PLUGIN_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

weightport_add_plugin(release_1_notenet plugins/notenet.cpp)
add_executable(release_1_cpp examples/convert.cpp)
add_executable(release_1_c examples/convert.c)

# These two stand for binaries that are not rebuilt, so they see release 1's headers alone.
add_executable(release_1_built_c examples/convert.c)
target_include_directories(release_1_built_c BEFORE PRIVATE examples/frozen)
add_library(release_1_context MODULE plugins/context.c)
target_include_directories(release_1_context PRIVATE ../plugins/version_1)
target_include_directories(release_1_context SYSTEM PRIVATE "${DLPack_INCLUDE_DIR}")
set_target_properties(release_1_context PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

foreach(program release_1_cpp release_1_c release_1_built_c)
  target_link_libraries(${program} PRIVATE weightport::host)
endforeach()
