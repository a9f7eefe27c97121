cmake_minimum_required(VERSION 3.20)
project(weightport_examples LANGUAGES C CXX)

find_package(weightport 1.0 REQUIRED)

add_executable(convert_cpp convert.cpp)
target_link_libraries(convert_cpp PRIVATE weightport::host)

add_executable(convert_c convert.c)
target_link_libraries(convert_c PRIVATE weightport::host)
