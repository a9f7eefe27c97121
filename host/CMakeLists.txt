# Everything behind the embedding API. Unit tests and fuzzers link it directly.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/src/api/")
add_library(weightport_core STATIC ${core_sources})
target_include_directories(weightport_core PUBLIC include src)
target_link_libraries(weightport_core
  PUBLIC weightport::sdk Boost::headers fmt::fmt-header-only Threads::Threads
  PRIVATE Deflate::Deflate Highway::headers LibTorch::scalars Msgpack::headers ZLIB::ZLIB Zstd::Zstd
          ${CMAKE_DL_LIBS})
target_compile_definitions(weightport_core PRIVATE BOOST_DLL_USE_STD_FS)
set_property(SOURCE src/base/installation.cpp
             PROPERTY COMPILE_DEFINITIONS WEIGHTPORT_VERSION="${PROJECT_VERSION}")
# The compiler vectorises these loops; short of AVX-512, only if it may compute a value that a branch discards.
# A fused multiply-add must not change their rounding.
set_property(SOURCE src/kernels/kernels.cpp src/engine/cast.cpp src/arithmetic/affine.cpp
                    src/arithmetic/contractions.cpp src/arithmetic/elementwise.cpp
             PROPERTY COMPILE_OPTIONS -O3 -fno-trapping-math -fno-math-errno -ffp-contract=off)
# Highway marks even NEON's constructors with this extension, so std::array needs it too. No kernel uses it.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set_property(SOURCE src/kernels/kernels.cpp APPEND PROPERTY COMPILE_OPTIONS -march=armv8-a+crypto)
endif()

# The library is loaded when it is first needed, from beside the helper programs.
if(Ggml_FOUND)
  set_property(SOURCE src/arithmetic/ggml.cpp PROPERTY COMPILE_DEFINITIONS WEIGHTPORT_HAS_GGML)
  set_property(SOURCE src/arithmetic/ggml.cpp PROPERTY COMPILE_OPTIONS -isystem "${Ggml_INCLUDE_DIR}")
  configure_file("${Ggml_LIBRARY}" "${WEIGHTPORT_HELPER_DIRECTORY}/weightport-ggml.so" COPYONLY
                 FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
endif()

file(GLOB api_sources CONFIGURE_DEPENDS src/api/*.cpp)
add_library(weightport_host SHARED ${api_sources})
add_library(weightport::host ALIAS weightport_host)
set_target_properties(weightport_host PROPERTIES OUTPUT_NAME weightport SOVERSION 1)
target_include_directories(weightport_host PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(weightport_host PRIVATE weightport_core)
target_compile_features(weightport_host PUBLIC cxx_std_20)
target_link_options(weightport_host PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
# conda's linker looks for a library's own dependencies under its sysroot alone.
cmake_path(GET Deflate_LIBRARY PARENT_PATH dependency_folder)
target_link_options(weightport_host INTERFACE "$<BUILD_INTERFACE:LINKER:-rpath-link=${dependency_folder}>")

if(WEIGHTPORT_BUILD_COMPUTE)
  add_subdirectory(compute)
endif()
if(WEIGHTPORT_BUILD_FETCH)
  add_subdirectory(fetch)
endif()
if(WEIGHTPORT_BUILD_CLI)
  add_subdirectory(cli)
endif()
if(WEIGHTPORT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
