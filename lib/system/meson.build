service_sources += files('files/config.c', 'files/file.c')
