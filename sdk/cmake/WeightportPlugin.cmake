# weightport_add_plugin(NAME sources...)
#
# Adds the target NAME, which builds NAME.so from C or C++ sources. The library exports
# weightport_plugin_entry alone, so that two plugins never share a symbol. It is written to
# WEIGHTPORT_PLUGIN_DIRECTORY if that is set, and otherwise to plugins/ in the project's build folder.
function(weightport_add_plugin name)
  set(directory "${PROJECT_BINARY_DIR}/plugins")
  if(WEIGHTPORT_PLUGIN_DIRECTORY)
    set(directory "${WEIGHTPORT_PLUGIN_DIRECTORY}")
  endif()
  # Hidden visibility is not enough: the standard library's templates ask to be exported.
  set(exports "${CMAKE_CURRENT_BINARY_DIR}/weightport_plugin.map")
  file(CONFIGURE OUTPUT "${exports}" CONTENT "{ global: weightport_plugin_entry; local: *; };\n")

  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE weightport::sdk)
  set_target_properties(${name} PROPERTIES
    PREFIX ""
    LIBRARY_OUTPUT_DIRECTORY "$<1:${directory}>"
    C_VISIBILITY_PRESET hidden
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)
  target_link_options(${name} PRIVATE "LINKER:--version-script=${exports}" "LINKER:--gc-sections")
  # Clang leaves a sanitizer's symbols for the program to supply.
  if(NOT "${CMAKE_C_FLAGS} ${CMAKE_CXX_FLAGS}" MATCHES "-fsanitize")
    target_link_options(${name} PRIVATE "LINKER:--no-undefined")
  endif()
endfunction()

# weightport_add_plugin_test(NAME PLUGIN sources...)
#
# Adds the program NAME, which may include <weightport/test_kit.hpp>, as a test that runs in the current
# source folder. The macro WEIGHTPORT_PLUGIN_FILE is the path of the library that the target PLUGIN builds.
function(weightport_add_plugin_test name plugin)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE weightport::sdk ${CMAKE_DL_LIBS})
  target_compile_definitions(${name} PRIVATE WEIGHTPORT_PLUGIN_FILE="$<TARGET_FILE:${plugin}>")
  add_dependencies(${name} ${plugin})
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
endfunction()
