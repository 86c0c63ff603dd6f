service_sources += files('clearing.c', 'devices.c', 'means.c', 'part.c')
