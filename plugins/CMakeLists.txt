# One folder and one library a family: each folder's sources, or its recipe, become the plugin of the same name.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */*.cpp */*.json)
list(TRANSFORM sources REPLACE "/.*" "" OUTPUT_VARIABLE families)
list(REMOVE_DUPLICATES families)
list(REMOVE_ITEM families language_models)

# What the families of language models share. A plugin keeps only the functions that it calls.
set(shared_sources ${sources})
list(FILTER shared_sources INCLUDE REGEX "^language_models/")
add_library(weightport_language_models STATIC ${shared_sources})
target_include_directories(weightport_language_models PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(weightport_language_models PUBLIC weightport::sdk)
# A fused multiply-add would make a file's rotary factors depend on the CPU.
target_compile_options(weightport_language_models PRIVATE -ffunction-sections -fdata-sections -ffp-contract=off)
set_target_properties(weightport_language_models PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)

add_custom_target(weightport_plugins)
foreach(family IN LISTS families)
  set(own_sources ${sources})
  list(FILTER own_sources INCLUDE REGEX "^${family}/(.*\\.cpp|${family}\\.json)$")
  # A project that fetches this one may have a target named llama or whisper of its own.
  set(target weightport_plugin_${family})
  weightport_add_plugin(${target} ${own_sources})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${family})
  target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  list(GET own_sources 0 first_source)
  file(STRINGS "${first_source}" uses_shared REGEX "^#include \"language_models/")
  if(uses_shared)
    target_link_libraries(${target} PRIVATE weightport_language_models)
  endif()
  add_dependencies(weightport_plugins ${target})
  if(PROJECT_IS_TOP_LEVEL)
    add_custom_target(${family} DEPENDS ${target})
  endif()
endforeach()
