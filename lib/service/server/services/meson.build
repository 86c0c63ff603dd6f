service_sources += files('metrics.c', 'part.c', 'registry.c', 'sizing.c')
