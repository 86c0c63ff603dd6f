service_sources += files('claim.c', 'facts.c')
