# One folder and one library a family: each folder's sources, or its recipe, become the plugin of the same name.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */*.cpp */*.json)
list(TRANSFORM sources REPLACE "/.*" "" OUTPUT_VARIABLE families)
list(REMOVE_DUPLICATES families)

# These folders hold what several families share. A plugin keeps only the functions that it calls.
set(libraries generators language_models)
list(REMOVE_ITEM families ${libraries})

foreach(library IN LISTS libraries)
  set(own_sources ${sources})
  list(FILTER own_sources INCLUDE REGEX "^${library}/")
  set(target weightport_${library})
  add_library(${target} STATIC ${own_sources})
  target_include_directories(${target} PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
  target_link_libraries(${target} PUBLIC weightport::sdk)
  # A fused multiply-add would make a file's rotary factors depend on the CPU.
  target_compile_options(${target} PRIVATE -ffunction-sections -fdata-sections -ffp-contract=off)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)
endforeach()

add_custom_target(weightport_plugins)
foreach(family IN LISTS families)
  set(own_sources ${sources})
  list(FILTER own_sources INCLUDE REGEX "^${family}/(.*\\.cpp|${family}\\.json)$")
  # A project that fetches this one may have a target named llama or whisper of its own.
  set(target weightport_plugin_${family})
  weightport_add_plugin(${target} ${own_sources})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${family})
  target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  file(GLOB own_files "${family}/*.cpp" "${family}/*.hpp")
  foreach(library IN LISTS libraries)
    foreach(file IN LISTS own_files)
      file(STRINGS "${file}" uses_library REGEX "^#include \"${library}/")
      if(uses_library)
        target_link_libraries(${target} PRIVATE weightport_${library})
        break()
      endif()
    endforeach()
  endforeach()
  add_dependencies(weightport_plugins ${target})
  if(PROJECT_IS_TOP_LEVEL)
    add_custom_target(${family} DEPENDS ${target})
  endif()
endforeach()

# Boost.Regex is slow to compile, and a library of its own before 1.76.
set_source_files_properties(lora/patterns.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(weightport_plugin_lora PRIVATE Boost::headers)
if(Boost_VERSION VERSION_LESS 1.76)
  find_package(Boost CONFIG REQUIRED COMPONENTS regex)
  target_link_libraries(weightport_plugin_lora PRIVATE Boost::regex)
endif()
