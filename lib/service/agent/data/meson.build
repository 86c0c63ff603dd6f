service_sources += files('attempts.c', 'part.c', 'stagers.c')
