weightport_add_test(c_api_test FOLDER c_api LINK weightport::host nlohmann_json::nlohmann_json)
weightport_add_test(threads_test FOLDER threads LINK weightport::host)
add_dependencies(c_api_test dinov2)
add_dependencies(threads_test dinov2)

# LibTorch itself is not built with the sanitizers.
if(NOT WEIGHTPORT_SANITIZE)
  weightport_add_test(torch_test FOLDER libtorch LINK weightport::host LibTorch::cpu)
endif()
