weightport_add_test(sdk_test FOLDER . LINK weightport_core ${CMAKE_DL_LIBS})

add_subdirectory("${PROJECT_SOURCE_DIR}/sdk/examples" examples)
add_dependencies(sdk_test notenet probe)
target_compile_definitions(sdk_test PRIVATE
  SOURCE_FOLDER="${PROJECT_SOURCE_DIR}" EXAMPLE_PLUGINS="$<TARGET_FILE_DIR:notenet>")

# The template's sources as they stand. The packaging tests build what `plugins new` makes of them.
set(WEIGHTPORT_PLUGIN_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/template")
weightport_add_plugin(template_plugin "${PROJECT_SOURCE_DIR}/sdk/template/plugin.cpp")
weightport_add_plugin_test(template_test template_plugin "${PROJECT_SOURCE_DIR}/sdk/template/plugin_test.cpp")
set_tests_properties(template_test PROPERTIES WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/sdk/template")

# Optimising these takes far longer than it saves.
foreach(target IN ITEMS notenet notenet_test template_plugin template_test)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
