find_package(CLI11 2.1 REQUIRED)

# `plugins new` carries the template project inside the program, so it works wherever the program does.
set(template_folder "${PROJECT_SOURCE_DIR}/sdk/template")
file(GLOB_RECURSE template_files RELATIVE "${template_folder}" CONFIGURE_DEPENDS "${template_folder}/*")
set(template_entries "")
foreach(name IN LISTS template_files)
  file(READ "${template_folder}/${name}" contents)
  string(APPEND template_entries "{\"${name}\", R\"template(${contents})template\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${template_folder}/${name}")
endforeach()
file(CONFIGURE OUTPUT template_files.inc CONTENT "@template_entries@" @ONLY)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(weightport_cli ${sources})
set_target_properties(weightport_cli PROPERTIES OUTPUT_NAME weightport)
target_include_directories(weightport_cli PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
# Of the core it takes base/ alone: text and child processes.
target_link_libraries(weightport_cli PRIVATE weightport::host weightport_core CLI11::CLI11)
