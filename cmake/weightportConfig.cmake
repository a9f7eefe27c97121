# find_package(weightport) gives weightport::host, weightport::sdk and weightport_add_plugin().
include("${CMAKE_CURRENT_LIST_DIR}/weightportTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/WeightportPlugin.cmake")
