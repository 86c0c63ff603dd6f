service_sources += files('cleanup.c', 'part.c', 'uenvs.c')
