service_sources += files('cleanup.c', 'containers.c', 'part.c', 'software.c')
