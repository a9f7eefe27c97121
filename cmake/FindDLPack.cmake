# Sets DLPack_INCLUDE_DIR. DLPack is one header, which not every distribution gives a CMake package.
include(FindPackageHandleStandardArgs)
find_path(DLPack_INCLUDE_DIR dlpack/dlpack.h)
find_package_handle_standard_args(DLPack REQUIRED_VARS DLPack_INCLUDE_DIR)
