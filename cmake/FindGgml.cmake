# Sets Ggml_INCLUDE_DIR and Ggml_LIBRARY, which is libggml-base. ggml's own package would ask for BLAS and Vulkan too.
include(FindPackageHandleStandardArgs)
find_path(Ggml_INCLUDE_DIR ggml.h)
find_library(Ggml_LIBRARY ggml-base)
find_package_handle_standard_args(Ggml REQUIRED_VARS Ggml_LIBRARY Ggml_INCLUDE_DIR)
