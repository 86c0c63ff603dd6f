service_sources += files('part.c', 'ports.c')
