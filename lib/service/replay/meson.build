service_sources += files('clock.c', 'input.c', 'output.c')
