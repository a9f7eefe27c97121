weightport_add_test(base_test FOLDER base LINK weightport_core)
weightport_add_test(plan_test FOLDER plan LINK weightport_core)
weightport_add_test(engine_test FOLDER engine LINK weightport_core)
weightport_add_test(api_test FOLDER api LINK weightport::host nlohmann_json::nlohmann_json)
