service_sources += files('input.c', 'output.c')
