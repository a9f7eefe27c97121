# Defines Highway::headers. Highway's own package would also link its library, which the kernels do not use.
include(FindPackageHandleStandardArgs)
find_path(Highway_INCLUDE_DIR hwy/highway.h)
find_package_handle_standard_args(Highway REQUIRED_VARS Highway_INCLUDE_DIR)

if(Highway_FOUND AND NOT TARGET Highway::headers)
  add_library(Highway::headers INTERFACE IMPORTED)
  set_target_properties(Highway::headers PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${Highway_INCLUDE_DIR}")
endif()
