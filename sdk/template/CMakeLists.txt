cmake_minimum_required(VERSION 3.20)
project(@NAME@ LANGUAGES CXX)

find_package(weightport 1 REQUIRED)

weightport_add_plugin(@NAME@_plugin plugin.cpp)
set_target_properties(@NAME@_plugin PROPERTIES OUTPUT_NAME "@NAME@")

enable_testing()
weightport_add_plugin_test(@NAME@_test @NAME@_plugin plugin_test.cpp)
