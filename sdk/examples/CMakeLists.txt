# Builds by itself against an installation, given CMAKE_PREFIX_PATH, and as a part of weightport's tests.
cmake_minimum_required(VERSION 3.20)
project(weightport_plugin_examples LANGUAGES C CXX)

if(NOT TARGET weightport::sdk)
  find_package(weightport 1 REQUIRED)
endif()

set(WEIGHTPORT_PLUGIN_DIRECTORY "${PROJECT_BINARY_DIR}/plugins")
weightport_add_plugin(notenet notenet.json)
weightport_add_plugin(probe probe.c)

# These have the names of other plugins, so they go into a folder of their own.
set(WEIGHTPORT_PLUGIN_DIRECTORY "${PROJECT_BINARY_DIR}/in_cpp")
weightport_add_plugin(notenet_in_cpp notenet.cpp)

# An installation has one of the bundled families here too.
if(EXISTS "${PROJECT_SOURCE_DIR}/whisper")
  weightport_add_plugin(whisper whisper/whisper.cpp)
  target_include_directories(whisper PRIVATE "${PROJECT_SOURCE_DIR}")
endif()

enable_testing()
weightport_add_plugin_test(notenet_test notenet notenet_test.cpp)
