cmake_minimum_required(VERSION 3.25)
project(weightport VERSION 1.0.0 LANGUAGES C CXX
        DESCRIPTION "Converts model weights between frameworks, exactly and at the speed of a file copy")

option(WEIGHTPORT_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(WEIGHTPORT_WARNINGS_AS_ERRORS "Fail the build on a warning" OFF)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(BuildSettings)
include(Dependencies)

add_subdirectory(sdk)
add_subdirectory(host)
add_subdirectory(plugins)

if(WEIGHTPORT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
