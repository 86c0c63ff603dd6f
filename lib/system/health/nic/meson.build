service_sources += files('inventory.c', 'port.c', 'source.c', 'surroundings.c')
