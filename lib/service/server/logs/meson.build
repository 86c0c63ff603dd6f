service_sources += files('part.c', 'record.c', 'source.c')
