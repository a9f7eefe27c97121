# Everything that ./dev needs on the conda route.
name: weightport
channels:
  - conda-forge
dependencies:
  # GCC 12 and glibc 2.28 decide the oldest system that the packages run on.
  - gcc_linux-64=12
  - gxx_linux-64=12
  - sysroot_linux-64=2.28
  - cmake>=3.25
  - ninja
  - ccache>=4.12
  - patchelf
  - time
  - libboost-devel
  - nlohmann_json
  - cli11
  - gtest
  - gmock
  - fmt
  - dlpack
  - msgpack-cxx
  - zlib
  - libdeflate
  - zstd
  - libhwy
  - libcurl
  - openssl
  - libtorch=2.8.*=cpu_generic*
  - pytorch=2.8.*=cpu_generic*
  - torchvision=0.23.*=cpu*
  - python=3.13
  - pip
  - nanobind>=2.9,<3
  - scikit-build-core
  - wheel
  - numpy
  - pytest
