service_sources += files('dialling.c', 'part.c')
