service_sources += files('outlet.c', 'trunk.c')
