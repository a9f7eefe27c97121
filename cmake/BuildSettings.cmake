set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The build tree has the shape of an installation, so the host finds its plugins and helper programs
# beside its own library in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(WEIGHTPORT_HELPER_DIRECTORY "${PROJECT_BINARY_DIR}/lib/weightport")
set(WEIGHTPORT_PLUGIN_DIRECTORY "${WEIGHTPORT_HELPER_DIRECTORY}/plugins")

# Designated initialisers leave fields at their defaults on purpose.
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
                    -Wno-missing-field-initializers)
# GCC 12 reports overlaps in std::string's own operator+ that cannot happen (GCC bug 105329).
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${WEIGHTPORT_WARNINGS_AS_ERRORS})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set_property(CACHE CMAKE_BUILD_TYPE PROPERTY VALUE Release)
endif()
# The loops that matter are vectorised by hand, so -O3 would only make the build slower and larger.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

if(WEIGHTPORT_BUILD_FUZZERS)
  set(WEIGHTPORT_SANITIZE fuzzer-no-link,address,undefined)
endif()
if(WEIGHTPORT_SANITIZE)
  add_compile_options(-fsanitize=${WEIGHTPORT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${WEIGHTPORT_SANITIZE})
endif()
