# An installation can be moved: bin/, lib/ and lib/weightport/ find each other by relative paths.
include(CMakePackageConfigHelpers)

# INSTALL_RPATH_USE_LINK_PATH passes over libraries inside the project, where ./dev puts them.
set(folders_inside "")
foreach(library IN ITEMS "${Deflate_LIBRARY}" "${Zstd_LIBRARY}" "${LibTorch_CPU_LIBRARY}")
  cmake_path(IS_PREFIX CMAKE_SOURCE_DIR "${library}" is_inside)
  if(is_inside)
    cmake_path(GET library PARENT_PATH folder)
    list(APPEND folders_inside "${folder}")
  endif()
endforeach()

# weightport_install(TARGET DESTINATION [install(TARGETS) arguments]): does nothing for a part left out.
function(weightport_install target destination)
  if(NOT TARGET ${target})
    return()
  endif()
  file(RELATIVE_PATH way_to_lib "/${destination}" /lib)
  # Libraries from outside the system's folders, such as a conda environment's, are used where they are.
  set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${way_to_lib}" ${folders_inside})
  # CMake would pad a build's own search path with empty entries, which mean the working directory.
  set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS ${target} ${ARGN} DESTINATION ${destination})
endfunction()

weightport_install(weightport_host lib EXPORT weightport)
weightport_install(weightport_cli bin)
weightport_install(weightport_compute lib/weightport)
weightport_install(weightport_fetch lib/weightport)
install(PROGRAMS "${WEIGHTPORT_HELPER_DIRECTORY}/weightport-ggml.so" DESTINATION lib/weightport OPTIONAL)

weightport_targets_in(plugin_targets "${PROJECT_SOURCE_DIR}/plugins")
foreach(target IN LISTS plugin_targets)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "MODULE_LIBRARY")
    install(TARGETS ${target} DESTINATION lib/weightport/plugins)
  endif()
endforeach()

# A project that fetches this one names only weightport::host, which is of little use without its plugins.
if(NOT PROJECT_IS_TOP_LEVEL)
  foreach(target IN LISTS plugin_targets ITEMS weightport_compute weightport_fetch)
    if(TARGET ${target})
      add_dependencies(weightport_host ${target})
    endif()
  endforeach()
endif()

install(DIRECTORY host/include/ sdk/include/ DESTINATION include)
configure_file(cmake/weightport.pc.in weightport.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/weightport.pc" DESTINATION lib/pkgconfig)

install(FILES LICENSE README.md CHANGELOG.md DESTINATION share/doc/weightport)
install(DIRECTORY docs/ DESTINATION share/doc/weightport FILES_MATCHING PATTERN "*.md" PATTERN examples EXCLUDE)
install(SCRIPT cmake/RelinkManual.cmake)
install(FILES docs/examples/convert.c docs/examples/convert.cpp docs/examples/convert.py
        DESTINATION share/doc/weightport/examples)
install(DIRECTORY sdk/examples DESTINATION share/doc/weightport)
install(DIRECTORY plugins/whisper DESTINATION share/doc/weightport/examples)

# The SDK brings the two header-only libraries that it includes, so that a plugin's author installs nothing
# else. They have a folder of their own, where they cannot overwrite or shadow the system's.
set(sdk_dependencies include/weightport/sdk-dependencies)
get_target_property(json_folders nlohmann_json::nlohmann_json INTERFACE_INCLUDE_DIRECTORIES)
find_path(json_folder nlohmann/json.hpp HINTS ${json_folders} NO_CACHE REQUIRED)
install(DIRECTORY "${json_folder}/nlohmann" "${DLPack_INCLUDE_DIR}/dlpack" DESTINATION ${sdk_dependencies})
install(TARGETS weightport_sdk_headers EXPORT weightport INCLUDES DESTINATION ${sdk_dependencies})
install(TARGETS weightport_sdk_library EXPORT weightport DESTINATION lib/weightport/sdk)
install(DIRECTORY sdk/src DESTINATION lib/weightport/sdk)

target_include_directories(weightport_host INTERFACE $<INSTALL_INTERFACE:include>)
target_include_directories(weightport_sdk_headers INTERFACE $<INSTALL_INTERFACE:include>)
set_target_properties(weightport_host PROPERTIES EXPORT_NAME host)
set_target_properties(weightport_sdk_headers PROPERTIES EXPORT_NAME sdk_headers)
set_target_properties(weightport_sdk_library PROPERTIES EXPORT_NAME sdk_library)
install(EXPORT weightport NAMESPACE weightport:: FILE weightportTargets.cmake DESTINATION lib/cmake/weightport)

write_basic_package_version_file(weightportConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
# The compiled SDK needs this libstdc++ or a later one. It is 0 for another standard library.
set(sdk_libstdcxx 0)
file(WRITE "${PROJECT_BINARY_DIR}/libstdcxx.cpp" "#include <cstddef>\nrelease=_GLIBCXX_RELEASE,_GLIBCXX_USE_CXX11_ABI\n")
separate_arguments(cxx_flags NATIVE_COMMAND "${CMAKE_CXX_FLAGS}")
execute_process(COMMAND "${CMAKE_CXX_COMPILER}" ${cxx_flags} -E -P "${PROJECT_BINARY_DIR}/libstdcxx.cpp"
                OUTPUT_VARIABLE preprocessed)
if(preprocessed MATCHES "release=([0-9]+) *, *1")
  set(sdk_libstdcxx ${CMAKE_MATCH_1})
endif()
configure_file(cmake/weightportConfig.cmake weightportConfig.cmake @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/weightportConfig.cmake" "${PROJECT_BINARY_DIR}/weightportConfigVersion.cmake"
        DESTINATION lib/cmake/weightport)
install(DIRECTORY sdk/cmake/ DESTINATION lib/cmake/weightport)
