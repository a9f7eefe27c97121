# find_package(weightport) gives weightport::host, weightport::sdk and weightport_add_plugin().
include("${CMAKE_CURRENT_LIST_DIR}/weightportTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/WeightportPlugin.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/WeightportSdkLibrary.cmake")

# The SDK passes the standard library's types, so its archive serves only a compiler that lays them out alike.
# Any other builds the SDK from its sources, once. -DWEIGHTPORT_SDK_ARCHIVE_FITS=OFF asks for that.
function(weightport_define_sdk sources)
  add_library(weightport::sdk INTERFACE IMPORTED)
  target_link_libraries(weightport::sdk INTERFACE weightport::sdk_headers)
  if(NOT CMAKE_CXX_COMPILER_LOADED)
    return()
  endif()

  include(CheckCXXSourceCompiles)
  check_cxx_source_compiles("
    #include <cstddef>
    #if !@sdk_libstdcxx@ || _GLIBCXX_RELEASE < @sdk_libstdcxx@ || !_GLIBCXX_USE_CXX11_ABI || defined(_GLIBCXX_DEBUG)
    #error
    #endif
    int main() {}" WEIGHTPORT_SDK_ARCHIVE_FITS)
  set(library weightport::sdk_library)
  if(NOT WEIGHTPORT_SDK_ARCHIVE_FITS)
    set(library weightport_sdk_from_sources)
  endif()
  if(NOT TARGET ${library})
    weightport_add_sdk_library(${library} "${sources}" EXCLUDE_FROM_ALL)
    # A folder at a time, since most of a source's compile time goes on nlohmann/json.
    set_target_properties(${library} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    target_compile_options(${library} PRIVATE -w)
    get_target_property(files ${library} SOURCES)
    foreach(file IN LISTS files)
      string(REGEX REPLACE ".*/([^/]+)/[^/]+$" "\\1" folder "${file}")
      set_source_files_properties("${file}" PROPERTIES UNITY_GROUP ${folder})
    endforeach()
  endif()
  target_link_libraries(weightport::sdk INTERFACE $<$<LINK_LANGUAGE:CXX>:${library}>)
endfunction()

if(NOT TARGET weightport::sdk)
  weightport_define_sdk("${CMAKE_CURRENT_LIST_DIR}/../../weightport/sdk/src")
endif()
