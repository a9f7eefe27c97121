# Builds by itself against an installation, given CMAKE_PREFIX_PATH, and as a part of weightport's tests.
cmake_minimum_required(VERSION 3.20)
project(weightport_plugin_examples LANGUAGES C CXX)

if(NOT TARGET weightport::sdk)
  find_package(weightport 1 REQUIRED)
endif()

set(WEIGHTPORT_PLUGIN_DIRECTORY "${PROJECT_BINARY_DIR}/plugins")
weightport_add_plugin(notenet notenet.cpp)
weightport_add_plugin(probe probe.c)

enable_testing()
weightport_add_plugin_test(notenet_test notenet notenet_test.cpp)
