service_sources += files('patience.c', 'thinning.c')
