# Defines Msgpack::headers. The name of msgpack-cxx's own package differs between its versions.
include(FindPackageHandleStandardArgs)
find_path(Msgpack_INCLUDE_DIR msgpack/pack.hpp)
find_package_handle_standard_args(Msgpack REQUIRED_VARS Msgpack_INCLUDE_DIR)

if(Msgpack_FOUND AND NOT TARGET Msgpack::headers)
  add_library(Msgpack::headers INTERFACE IMPORTED)
  target_include_directories(Msgpack::headers INTERFACE "${Msgpack_INCLUDE_DIR}")
endif()
