service_sources += files('part.c', 'reports.c')
