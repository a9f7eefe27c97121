weightport_add_test(sdk_test FOLDER . LINK weightport_core ${CMAKE_DL_LIBS})

add_subdirectory("${PROJECT_SOURCE_DIR}/sdk/examples" examples)
set(WEIGHTPORT_PLUGIN_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/plugins")
weightport_add_plugin(shared_blocks recipes/shared_blocks.json)
weightport_add_plugin(faulty_outline recipes/faulty_outline.json)
add_dependencies(sdk_test notenet notenet_in_cpp probe shared_blocks faulty_outline)
target_compile_definitions(sdk_test PRIVATE
  SOURCE_FOLDER="${PROJECT_SOURCE_DIR}" EXAMPLE_PLUGINS="$<TARGET_FILE_DIR:notenet>"
  NOTENET_IN_CPP="$<TARGET_FILE:notenet_in_cpp>" TEST_PLUGINS="$<TARGET_FILE_DIR:shared_blocks>")

# The template's sources as they stand. The packaging tests build what `plugins new` makes of them.
set(WEIGHTPORT_PLUGIN_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/template")
weightport_add_plugin(template_plugin "${PROJECT_SOURCE_DIR}/sdk/template/plugin.cpp")
weightport_add_plugin_test(template_test template_plugin "${PROJECT_SOURCE_DIR}/sdk/template/plugin_test.cpp")
set_tests_properties(template_test PROPERTIES WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/sdk/template")

# Optimising these takes far longer than it saves.
foreach(target IN ITEMS notenet_in_cpp notenet_test template_plugin template_test)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
