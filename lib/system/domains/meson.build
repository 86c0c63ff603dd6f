service_sources += files('hub.c', 'namespace.c', 'place.c', 'seat.c', 'tools.c')
