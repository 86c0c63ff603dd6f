service_sources += files('namespace.c', 'place.c')
