weightport_add_test(base_test FOLDER base LINK weightport_core)
