# weightport_add_sdk_library(NAME FOLDER): the SDK's compiled part, from the sources in FOLDER.
function(weightport_add_sdk_library name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${folder}/*.cpp")
  add_library(${name} STATIC ${ARGN} ${sources})
  target_include_directories(${name} PRIVATE "${folder}")
  target_link_libraries(${name} PRIVATE weightport::sdk_headers ${CMAKE_DL_LIBS})
  # So that a plugin keeps only the functions that it calls.
  target_compile_options(${name} PRIVATE -ffunction-sections -fdata-sections)
  set_target_properties(${name} PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)
endfunction()
