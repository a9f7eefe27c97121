# A stranger's project that takes weightport from the git URL in REPOSITORY.
cmake_minimum_required(VERSION 3.25)
project(fetching LANGUAGES C CXX)

# Names that such a project may well have taken already.
add_custom_target(llama)
file(WRITE "${PROJECT_BINARY_DIR}/modules/Dependencies.cmake" "message(FATAL_ERROR \"not weightport's\")")
list(APPEND CMAKE_MODULE_PATH "${PROJECT_BINARY_DIR}/modules")

# Each source is compiled in a folder that stands to it as ./build does, so that ccache has seen it before.
cmake_path(SET source NORMALIZE "${PROJECT_BINARY_DIR}/../fetched")
include(FetchContent)
FetchContent_Declare(weightport GIT_REPOSITORY "${REPOSITORY}" GIT_TAG main
                     SOURCE_DIR "${source}" BINARY_DIR "${source}/build" PATCH_COMMAND mkdir -p build)
block()
  list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env -C "${source}/build")
  FetchContent_MakeAvailable(weightport)
endblock()

add_executable(convert_cpp "${source}/docs/examples/convert.cpp")
target_link_libraries(convert_cpp PRIVATE weightport::host)
