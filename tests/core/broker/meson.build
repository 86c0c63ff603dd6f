engine_tests += {'broker': files('engine.c')}
service_tests += {'brokering': files('../control/brokering.c') + control_fixture}
