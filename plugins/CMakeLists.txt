# One folder and one library a family: each folder's sources, or its recipe, become the plugin of the same name.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */*.cpp */*.json)
list(TRANSFORM sources REPLACE "/.*" "" OUTPUT_VARIABLE families)
list(REMOVE_DUPLICATES families)

add_custom_target(weightport_plugins)
foreach(family IN LISTS families)
  set(own_sources ${sources})
  list(FILTER own_sources INCLUDE REGEX "^${family}/(.*\\.cpp|${family}\\.json)$")
  # A project that fetches this one may have a target named llama or whisper of its own.
  set(target weightport_plugin_${family})
  weightport_add_plugin(${target} ${own_sources})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${family})
  target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  add_dependencies(weightport_plugins ${target})
  if(PROJECT_IS_TOP_LEVEL)
    add_custom_target(${family} DEPENDS ${target})
  endif()
endforeach()
