engine_sources += files('names.c')
