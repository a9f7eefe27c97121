add_executable(weightport_compute main.cpp)
set_target_properties(weightport_compute PROPERTIES
  OUTPUT_NAME weightport-compute RUNTIME_OUTPUT_DIRECTORY "${WEIGHTPORT_HELPER_DIRECTORY}")
target_link_libraries(weightport_compute PRIVATE LibTorch::cpu)
