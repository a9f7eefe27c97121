# One folder and one library a family: each folder's sources become the plugin of the same name.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */*.cpp)
list(TRANSFORM sources REPLACE "/.*" "" OUTPUT_VARIABLE families)
list(REMOVE_DUPLICATES families)

add_custom_target(weightport_plugins)
foreach(family IN LISTS families)
  set(own_sources ${sources})
  list(FILTER own_sources INCLUDE REGEX "^${family}/")
  weightport_add_plugin(${family} ${own_sources})
  target_include_directories(${family} PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  add_dependencies(weightport_plugins ${family})
endforeach()
