find_package(GTest REQUIRED)
include(GoogleTest)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

add_custom_target(unit_tests)

# weightport_add_test(NAME FOLDER folder LINK targets...): a program from every source in the folder.
function(weightport_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "FOLDER" "LINK")
  file(GLOB sources CONFIGURE_DEPENDS "${arg_FOLDER}/*.cpp")
  add_executable(${name} ${sources})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  target_link_libraries(${name} PRIVATE ${arg_LINK} GTest::gmock GTest::gtest_main)
  # Optimising test code takes far longer than it saves.
  target_compile_options(${name} PRIVATE -O0)
  add_dependencies(unit_tests ${name})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit)
endfunction()

add_subdirectory(host)
add_subdirectory(sdk)
add_subdirectory(plugins)
add_subdirectory(embedding)
add_subdirectory(e2e)
add_subdirectory(release_1)
add_subdirectory(fuzz)
