# Defines LibTorch::scalars (headers alone: c10::Half and c10::BFloat16) and LibTorch::cpu (ATen).
# Torch's own package is not used: it adds global compiler flags, and looks for CUDA and Protobuf.
include(FindPackageHandleStandardArgs)
find_path(LibTorch_INCLUDE_DIR c10/util/BFloat16.h)
find_library(LibTorch_CPU_LIBRARY torch_cpu)
find_library(LibTorch_C10_LIBRARY c10)
find_package_handle_standard_args(LibTorch
  REQUIRED_VARS LibTorch_INCLUDE_DIR LibTorch_CPU_LIBRARY LibTorch_C10_LIBRARY)

if(LibTorch_FOUND AND NOT TARGET LibTorch::scalars)
  add_library(LibTorch::scalars INTERFACE IMPORTED)
  target_include_directories(LibTorch::scalars INTERFACE "${LibTorch_INCLUDE_DIR}")

  add_library(LibTorch::cpu INTERFACE IMPORTED)
  target_include_directories(LibTorch::cpu INTERFACE "${LibTorch_INCLUDE_DIR}/torch/csrc/api/include")
  target_link_libraries(LibTorch::cpu INTERFACE
    LibTorch::scalars "${LibTorch_CPU_LIBRARY}" "${LibTorch_C10_LIBRARY}")
endif()
