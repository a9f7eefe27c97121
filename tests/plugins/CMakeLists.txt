# Built against its own copy of the header, which must never change, and nothing else of the SDK.
add_library(version_1_plugin MODULE version_1/plugin.c)
target_include_directories(version_1_plugin PRIVATE version_1)
target_include_directories(version_1_plugin SYSTEM PRIVATE "${DLPack_INCLUDE_DIR}")
set_target_properties(version_1_plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

weightport_add_test(plugins_test FOLDER . LINK weightport::host weightport::sdk)
add_dependencies(plugins_test weightport_plugins version_1_plugin)
target_compile_definitions(plugins_test PRIVATE
  SOURCE_FOLDER="${PROJECT_SOURCE_DIR}"
  BUNDLED_PLUGINS="${WEIGHTPORT_PLUGIN_DIRECTORY}"
  VERSION_1_PLUGIN="$<TARGET_FILE:version_1_plugin>")
