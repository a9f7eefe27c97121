# Everything behind the embedding API. Unit tests and fuzzers link it directly.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/src/api/")
add_library(weightport_core STATIC ${core_sources})
target_include_directories(weightport_core PUBLIC include src)
target_link_libraries(weightport_core
  PUBLIC weightport::sdk fmt::fmt-header-only Threads::Threads
  PRIVATE Boost::headers Deflate::Deflate LibTorch::scalars ZLIB::ZLIB ${CMAKE_DL_LIBS})
target_compile_definitions(weightport_core PRIVATE BOOST_DLL_USE_STD_FS)
set_property(SOURCE src/base/installation.cpp
             PROPERTY COMPILE_DEFINITIONS WEIGHTPORT_VERSION="${PROJECT_VERSION}")
