# The libraries that the end-to-end tests load into the program. The tests themselves are pytest's.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/support")

add_library(e2e_faults MODULE support/faults.c)
set_target_properties(e2e_faults PROPERTIES C_VISIBILITY_PRESET default)
add_library(e2e_toy MODULE support/toy.cpp)
add_library(e2e_unresolved MODULE support/unresolved.c)

set(libraries e2e_faults e2e_toy e2e_unresolved)
foreach(library IN LISTS libraries)
  target_link_libraries(${library} PRIVATE weightport::sdk ${CMAKE_DL_LIBS})
endforeach()
add_custom_target(e2e_support)
add_dependencies(e2e_support ${libraries})
