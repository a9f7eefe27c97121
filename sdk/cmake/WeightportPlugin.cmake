# Writes a source that holds the recipe and the files that it names in "shared". An edit of any of them makes
# the build run this again.
function(weightport_write_recipe_source recipe source)
  get_filename_component(recipe "${recipe}" ABSOLUTE)
  get_filename_component(folder "${recipe}" DIRECTORY)
  # What the library calls itself if the recipe is too broken to say.
  get_filename_component(stem "${recipe}" NAME_WE)
  string(MAKE_C_IDENTIFIER "faulty_${stem}" stem)
  string(TOLOWER "${stem}" names)
  set(files "${recipe}")

  file(READ "${recipe}" text)
  # The library itself reports a fault, with its place.
  string(JSON count ERROR_VARIABLE fault LENGTH "${text}" shared)
  if(NOT fault AND count GREATER 0)
    math(EXPR last "${count} - 1")
    foreach(index RANGE ${last})
      string(JSON name GET "${text}" shared ${index})
      get_filename_component(file "${name}" ABSOLUTE BASE_DIR "${folder}")
      list(APPEND names "${name}")
      list(APPEND files "${file}")
    endforeach()
  endif()

  set(arrays "")
  set(entries "")
  set(index 0)
  foreach(name file IN ZIP_LISTS names files)
    file(READ "${file}" bytes HEX)
    string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${bytes}")
    string(APPEND arrays "static constexpr char text_${index}[] = {${bytes} 0};\n")
    string(APPEND entries "{R\"name(${name})name\", {text_${index}, sizeof text_${index} - 1}}, ")
    math(EXPR index "${index} + 1")
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  file(CONFIGURE OUTPUT "${source}" @ONLY CONTENT [[
#include <weightport/sdk/detail/recipe.hpp>

@arrays@
extern "C" const weightport_plugin* weightport_plugin_entry(uint32_t) {
  static constexpr weightport::sdk::detail::RecipeFile files[] = {@entries@};
  return weightport::sdk::detail::recipe_entry(files);
}
]])
endfunction()

# weightport_add_plugin(NAME sources...)
# weightport_add_plugin(NAME recipe.json)
#
# Adds the target NAME, which builds NAME.so from C or C++ sources, or from a recipe. The library exports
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

  set(sources ${ARGN})
  if(ARGC EQUAL 2 AND ARGV1 MATCHES "\\.json$")
    if(NOT CMAKE_CXX_COMPILER_LOADED)
      message(FATAL_ERROR "${name}: to build a recipe, add CXX to the project's languages")
    endif()
    set(sources "${CMAKE_CURRENT_BINARY_DIR}/${name}_recipe.cpp")
    weightport_write_recipe_source("${ARGV1}" "${sources}")
  elseif("${ARGN};" MATCHES "\\.json;")
    message(FATAL_ERROR "${name}: a library is one plugin, so give either one recipe or sources")
  endif()

  add_library(${name} MODULE ${sources})
  target_link_libraries(${name} PRIVATE weightport::sdk)
  set_target_properties(${name} PROPERTIES
    PREFIX ""
    LIBRARY_OUTPUT_DIRECTORY "$<1:${directory}>"
    C_VISIBILITY_PRESET hidden
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)
  target_link_options(${name} PRIVATE "LINKER:--version-script=${exports}" "LINKER:--gc-sections")
  # Clang leaves a sanitizer's symbols for the program to supply.
  get_target_property(link_options ${name} LINK_OPTIONS)
  if(NOT "${CMAKE_C_FLAGS} ${CMAKE_CXX_FLAGS} ${link_options}" MATCHES "-fsanitize")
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
